//! Variables with a value for each thread.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::mpsc::{Sender, channel};

use loomlet::thread::Builder;
use loomlet::{inheritable_per_thread, per_thread, scope, sleep, spawn};

use crate::common::*;
use crate::scopes::Outcome;

per_thread! {
    /// Attributes, visibilities and `const` initialisers are accepted.
    pub(crate) static COUNT: Cell<u32> = const { Cell::new(0) };
    static TWIN: Cell<u32> = const { Cell::new(0) };
    static NAMES: RefCell<Vec<Rc<str>>> = RefCell::new(vec!["first".into()]);
}
per_thread!(static HELD: Cell<Option<Token>> = Cell::new(None));
inheritable_per_thread!(static LABEL: Cell<char> = Cell::new('-'));

#[test]
fn each_thread_has_its_own_value_across_waits() {
    simulated(|| {
        COUNT.set(9);
        let count_to = |id| {
            spawn(move || {
                let first = COUNT.replace(id);
                COUNT.with(|count| sleep(id * SECOND).map(|()| (first, count.get(), TWIN.get())))
            })
        };
        let seen = [1, 2].map(count_to).map(|thread| thread.join().unwrap());
        assert_eq!((seen, COUNT.get()), ([Ok((0, 1, 0)), Ok((0, 2, 0))], 9));
    });
}

#[test]
fn a_thread_that_reuses_a_stack_starts_afresh() {
    let bump = || {
        assert_eq!(COUNT.replace(1), 0);
        Outcome::Ok(())
    };
    let forked = runtime(1).run(|| scope(|s| Ok((0..100).for_each(|_| _ = s.fork(bump)))));
    assert_eq!(forked, Ok(()));
}

#[test]
fn cells_have_their_conveniences() {
    COUNT.set(1);
    COUNT.set(2);
    COUNT.update(|count| count * 5);
    assert_eq!((COUNT.take(), COUNT.get()), (10, 0));
    NAMES.with_borrow_mut(|names| names.push("second".into()));
    assert_eq!(NAMES.with_borrow(|names| names.join(" ")), "first second");
    NAMES.set(vec!["third".into()]);
    assert_eq!(
        (NAMES.replace(vec!["fourth".into()]), NAMES.take().len()),
        (vec!["third".into()], 1)
    );
    assert!(misuse(|| NAMES.with_borrow(|_| NAMES.take())).contains("already borrowed"));
}

#[test]
fn set_skips_the_initialiser_and_an_initialiser_may_set() {
    per_thread! {
        static UNSET: Cell<u8> = panic!("set it first");
        static EAGER: Cell<u8> = (EAGER.set(1), Cell::new(2)).1;
    }
    assert_eq!(panic_message(|| UNSET.get()), "set it first");
    UNSET.set(7);
    assert_eq!((UNSET.get(), EAGER.get(), EAGER.get()), (7, 1, 1));
}

#[test]
fn values_are_dropped_before_a_join_returns() {
    let drops = Drops::default();
    let hold = |token| move || HELD.set(Some(token));
    spawn(hold(drops.token())).join().unwrap();
    assert_eq!(drops.count(), 1);
    std::thread::spawn(hold(drops.token())).join().unwrap();
    assert_eq!(drops.count(), 2);
    let fork_and_panic = || -> Outcome {
        hold(drops.token())();
        panic!("subtask")
    };
    panic_message(|| scope(|s| s.fork(fork_and_panic).outcome()));
    assert_eq!(drops.count(), 3);
}

#[test]
fn a_destructor_may_wait_and_use_other_variables_but_not_revive_its_own() {
    struct Farewell(Option<Sender<(u32, bool, String)>>, Drops);
    impl Drop for Farewell {
        fn drop(&mut self) {
            sleep(MILLI).unwrap();
            HELD.set(Some(self.1.token()));
            let Some(report) = self.0.take() else { return };
            let is_alive = LAST.try_with(|_| ()).is_ok();
            report.send((COUNT.get(), is_alive, misuse(|| LAST.with(|_| ())))).unwrap();
        }
    }
    per_thread!(static LAST: Cell<Option<Farewell>> = Cell::new(None));
    let ((send, receive), drops) = (channel(), Drops::default());
    let farewell = Farewell(Some(send), drops.clone());
    spawn(move || (COUNT.set(7), LAST.set(Some(farewell)))).join().unwrap();
    let (count, is_alive, message) = receive.try_recv().unwrap();
    assert_eq!((count, is_alive, drops.count()), (7, false, 1));
    assert!(message.contains("try_with"));
}

#[test]
fn an_inheritable_value_is_copied_when_a_thread_is_made() {
    LABEL.set('a');
    COUNT.set(1);
    let held = Builder::new().unstarted(|| (LABEL.replace('c'), COUNT.get())).unwrap();
    LABEL.set('b');
    assert_eq!((held.start().join().unwrap(), LABEL.get()), (('a', 0), 'b'));
    let grandchild = scope(|s| s.fork(|| Ok(spawn(|| LABEL.get()))).join());
    assert_eq!(grandchild.unwrap().join().unwrap(), 'b');
    let orphan = Builder::new().inherit_locals(false).spawn(|| LABEL.get());
    assert_eq!(orphan.unwrap().join().unwrap(), '-');
}
