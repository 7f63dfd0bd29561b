//! std's thread-locals, which the threads of a carrier share.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::hint::black_box;

use loomlet::continuation::{RunError, Yielder};
use loomlet::testing::simulate;
use loomlet::{Continuation, scope, sleep, spawn, thread, yield_now};

use crate::common::*;

/// Runs `f` on some threads that share the caller's carrier, and gives each its number.
fn neighbours(count: u64, f: fn(u64)) {
    let threads: Vec<_> = (1..=count).map(|number| spawn(move || f(number))).collect();
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

mod initialisers {
    use super::*;

    thread_local! {
        static BODY: Cell<fn()> = const { Cell::new(|| ()) };
        static RUNS: Cell<u32> = const { Cell::new(0) };
        static VALUE: String = {
            RUNS.set(RUNS.get() + 1);
            BODY.get()();
            "made".to_owned()
        };
    }

    /// How often an initialiser that calls `body` runs, when three neighbours want its value.
    fn runs_of(body: fn()) -> u32 {
        runtime(1).run(|| {
            BODY.set(body);
            neighbours(3, |_| assert_eq!(VALUE.with(String::len), 4));
            RUNS.get()
        })
    }

    #[test]
    fn one_that_waits_or_yields_runs_once() {
        assert_eq!(runs_of(|| sleep(MILLI).unwrap()), 1);
        assert_eq!(runs_of(|| yield_now().unwrap()), 1);
        assert_eq!(runs_of(|| (0..1000).for_each(|_| loomlet::lowlevel::checkpoint().unwrap())), 1);
    }

    #[test]
    fn a_wait_in_a_continuation_that_one_runs_holds_the_carrier_too() {
        let run = || _ = Continuation::<(), (), ()>::new(|_, ()| sleep(MILLI).unwrap()).run(());
        assert_eq!(runs_of(run), 1);
    }

    /// Calls `f` from further down the stack. The steps are small, and some realign it.
    #[inline(never)]
    fn descend(steps: u32, f: fn()) {
        #[repr(align(64))]
        struct Aligned(#[expect(dead_code)] u8);
        #[inline(never)]
        fn realigning(steps: u32, f: fn()) {
            let aligned = Aligned(0);
            descend(steps, f);
            black_box(&aligned);
        }
        match steps {
            0 => f(),
            _ if steps.is_multiple_of(7) => realigning(steps - 1, f),
            _ => descend(steps - 1, f),
        }
        black_box(());
    }

    #[test]
    fn one_is_found_though_its_wait_has_been_reached_before_from_every_depth() {
        fn pause() {
            yield_now().unwrap();
        }
        let runs = runtime(1).run(|| {
            BODY.set(|| descend(9, pause));
            neighbours(3, |_| {
                (0..100).for_each(|steps| descend(steps, pause));
                VALUE.with(|_| ());
            });
            RUNS.get()
        });
        assert_eq!(runs, 1);
    }

    #[test]
    fn the_same_wait_outside_one_still_lets_neighbours_run() {
        fn nap() {
            sleep(SECOND).unwrap();
        }
        simulated(|| {
            BODY.set(nap);
            VALUE.with(|_| ());
            let start = loomlet::time::now();
            neighbours(3, |_| nap());
            assert_eq!(loomlet::time::now() - start, SECOND);
        });
    }

    #[test]
    fn one_that_waits_for_a_neighbour_fails_and_names_the_cause() {
        let join = || spawn(|| ()).join().unwrap();
        let fork = || scope(|s| s.fork(|| Ok::<_, loomlet::Cancelled>(())).join()).unwrap();
        for body in [join, fork] {
            let initialise = move || (BODY.set(body), VALUE.with(|_| ()));
            let message = panic_message(|| simulate(0, initialise));
            assert!(message.contains("initialiser of a `thread_local!`"), "{message}");
        }
    }

    #[test]
    fn a_continuation_cannot_yield_out_of_one() {
        thread_local!(static YIELDER: Cell<Option<Yielder>> = const { Cell::new(None) });
        fn suspend() {
            _ = YIELDER.take().unwrap().suspend(());
        }
        let from_an_inner = || _ = Continuation::<(), (), ()>::new(|_, ()| suspend()).run(());
        for body in [suspend, from_an_inner] {
            let message = std::thread::spawn(move || {
                BODY.set(body);
                let mut initialising = Continuation::new(|yielder, ()| {
                    YIELDER.set(Some(yielder));
                    VALUE.with(|_| ());
                });
                panic_message(|| initialising.run(()))
            });
            assert!(message.join().unwrap().contains("cannot yield inside the initialiser"));
        }
    }
}

mod destructors {
    use super::*;

    struct OnDrop(Option<Box<dyn FnOnce()>>);

    impl Drop for OnDrop {
        fn drop(&mut self) {
            self.0.take().unwrap()();
        }
    }

    thread_local!(static AT_END: Cell<Option<OnDrop>> = const { Cell::new(None) });

    #[test]
    fn one_cannot_resume_a_continuation_whose_borrowed_thread_local_is_gone() {
        thread_local!(static BORROWED: String = "borrowed".to_owned());
        let (sender, outcome) = std::sync::mpsc::channel();
        let thread = std::thread::spawn(move || {
            let mut reader = Continuation::new(|yielder: Yielder, ()| {
                _ = yielder.suspend(());
                BORROWED.with(|_| _ = yielder.suspend(()));
            });
            // Thread-locals are destroyed newest first, so these go in the worst order.
            reader.run(()).unwrap();
            AT_END.set(None);
            reader.run(()).unwrap();
            let resume = move || sender.send(reader.run(()).err()).unwrap();
            AT_END.set(Some(OnDrop(Some(Box::new(resume)))));
        });
        thread.join().unwrap();
        assert!(matches!(outcome.recv(), Ok(Some(RunError::ThreadEnding))));
    }

    #[cfg(target_env = "gnu")]
    #[test]
    fn no_neighbour_runs_while_one_waits_during_exit() {
        let exit = in_child("exit", &[], || {
            runtime(1).run(|| {
                let wait = || println!("waited: {:?}", sleep(MILLI));
                AT_END.set(Some(OnDrop(Some(Box::new(wait)))));
                spawn(|| (yield_now(), println!("the neighbour ran")));
                yield_now().unwrap();
                std::process::exit(0)
            })
        });
        let exit = exit.unwrap();
        assert!(
            exit.stdout.contains("waited: Ok") && !exit.stdout.contains("neighbour ran"),
            "{exit:?}"
        );
    }
}

#[cfg(debug_assertions)]
mod kept_across_a_wait {
    use super::*;

    /// What a simulation fails with when `count` neighbours run `f`.
    fn failure(count: u64, f: fn(u64)) -> String {
        panic_message(|| simulate(0, move || neighbours(count, f)))
    }

    fn nap() {
        sleep(MILLI).unwrap();
    }

    #[test]
    fn a_guard_is_reported_once_with_its_name_and_the_line_of_the_wait() {
        thread_local!(static CURRENT_USER: Cell<u64> = const { Cell::new(0) });
        const WAIT_LINE: u32 = line!() + 3;
        fn serve(user: u64) {
            let previous = CURRENT_USER.replace(100 * user);
            sleep(MILLI).unwrap();
            CURRENT_USER.set(previous);
        }
        let twice = || (0..2).for_each(|_| runtime(1).run(|| neighbours(3, serve)));
        let exit = in_child("guard", &[], twice).unwrap();
        assert!(exit.succeeded, "{exit:?}");
        assert_eq!(exit.stderr.matches("::CURRENT_USER` set or borrowed").count(), 1, "{exit:?}");
        assert!(exit.stderr.contains(&format!("thread_locals.rs:{WAIT_LINE}.")), "{exit:?}");
    }

    #[test]
    fn a_borrow_fails_every_simulation() {
        thread_local!(static BUFFER: RefCell<String> = RefCell::default());
        let write = |_| BUFFER.with_borrow_mut(|buffer| (nap(), buffer.push('x')).1);
        let read = |_| BUFFER.with_borrow(|_| nap());
        for (count, borrow) in [(1, write as fn(u64)), (1, read), (4, read)] {
            assert!(failure(count, borrow).contains("::BUFFER`"));
        }
    }

    #[test]
    fn flags_options_stacks_and_task_locals_are_found_on_first_use() {
        thread_local! {
            #[allow(clippy::missing_const_for_thread_local, reason = "the initialiser is what is tested")]
            static FLAG: Cell<bool> = Cell::new(black_box(false));
            static OPTION: Cell<Option<u64>> = const { Cell::new(None) };
            static STACK: RefCell<Vec<u64>> = RefCell::default();
        }
        tokio::task_local!(static TASK_LOCAL: u64);
        assert!(failure(2, |_| (FLAG.set(true), nap(), FLAG.set(false)).0).contains("FLAG"));
        let option = |id| (OPTION.set(Some(id)), nap(), OPTION.set(None)).0;
        assert!(failure(2, option).contains("OPTION"));
        let stack = |id| {
            STACK.with_borrow_mut(|stack| stack.push(id));
            nap();
            STACK.with_borrow_mut(Vec::pop);
        };
        assert!(failure(2, stack).contains("STACK"));
        assert!(failure(2, |id| TASK_LOCAL.sync_scope(id, nap)).contains("TASK_LOCAL"));
    }

    #[test]
    fn every_thread_of_a_simulation_is_checked_to_its_end() {
        thread_local!(static DEPTH: Cell<u8> = const { Cell::new(0) });
        let message = panic_message(|| simulate(0, || (DEPTH.set(1), nap(), DEPTH.set(0))));
        assert!(message.contains("DEPTH"), "{message}");

        let until_cancelled = || (DEPTH.set(1), sleep(HOUR), DEPTH.set(0));
        let message = panic_message(|| simulate(0, move || (spawn(until_cancelled), settle()).1));
        assert!(message.contains("DEPTH"), "{message}");
    }

    #[test]
    fn caches_counters_and_guards_between_waits_or_in_a_hold_are_left_alone() {
        thread_local! {
            static CACHE: RefCell<HashMap<u64, u64>> = RefCell::default();
            static COUNT: Cell<u64> = const { Cell::new(0) };
            static SCRATCH: RefCell<String> = RefCell::default();
            static HELD: Cell<u64> = const { Cell::new(0) };
        }
        tokio::task_local!(static NESTED: u64);
        simulated(|| {
            neighbours(5, |id| {
                for round in 0..30 {
                    let keys = (0..(id + round) % 4).map(|key| (id << 16 | round << 8 | key, 0));
                    keys.for_each(|(key, value)| {
                        _ = CACHE.with_borrow_mut(|it| it.insert(key, value))
                    });
                    COUNT.set(COUNT.get() + 1);
                    SCRATCH.with_borrow_mut(|it| {
                        (it.push_str(&"x".repeat(round as usize)), it.clear())
                    });
                    NESTED.sync_scope(round, || ());
                    thread::hold_carrier(|| (HELD.set(id), nap(), HELD.set(0)));
                    yield_now().unwrap();
                }
            });
        });
    }

    #[test]
    fn one_can_be_allowed_by_its_name_or_its_module() {
        mod gauges {
            thread_local!(pub static ACTIVE: std::cell::Cell<u8> = const { std::cell::Cell::new(0) });
        }
        thread_local!(static SPARE: Cell<u8> = const { Cell::new(0) });
        let keep_both = |_| {
            [&gauges::ACTIVE, &SPARE].iter().for_each(|it| it.set(1));
            nap();
            [&gauges::ACTIVE, &SPARE].iter().for_each(|it| it.set(0));
        };
        loomlet::diagnostics::allow_thread_local("PARE");
        loomlet::diagnostics::allow_thread_local(concat!(
            module_path!(),
            "::one_can_be_allowed_by_its_name_or_its_module::gauges"
        ));
        assert!(failure(1, keep_both).contains("::SPARE`"));
        loomlet::diagnostics::allow_thread_local("SPARE");
        simulate(0, move || neighbours(1, keep_both));
    }
}
