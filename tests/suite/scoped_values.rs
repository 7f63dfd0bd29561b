//! Who sees a binding, and for how long.

use std::sync::Arc;

use loomlet::lowlevel::Bindings;
use loomlet::{ScopedValue, scope, sleep, spawn, thread};

use crate::common::*;
use crate::scopes::{Outcome, after};

static USER: ScopedValue<u32> = ScopedValue::new();
static OTHER: ScopedValue<u32> = ScopedValue::new();

#[test]
fn an_unbound_value_says_so() {
    assert_eq!((USER.is_bound(), USER.try_get()), (false, None));
    for message in [misuse(|| USER.get()), misuse(|| USER.with(|_| ()))] {
        assert!(message.contains("ScopedValue<u32> is not bound") && message.contains("try_get"));
    }
}

#[test]
fn a_binding_shadows_only_its_key_and_ends_on_every_way_out() {
    let both = || (USER.try_get(), OTHER.try_get());
    USER.run(1, || {
        assert_eq!(OTHER.run(2, || USER.run(3, both)), (Some(3), Some(2)));
        assert_eq!(panic_message(|| USER.run(4, || panic!("{}", USER.get()))), "4");
        assert_eq!(both(), (Some(1), None));
    });
    assert_eq!(both(), (None, None));
}

#[test]
fn a_key_bound_to_none_is_bound() {
    static MAYBE: ScopedValue<Option<u8>> = ScopedValue::new();
    assert_eq!(MAYBE.run(None, || MAYBE.try_get()), Some(None));
}

#[test]
fn neighbours_keep_their_own_bindings_across_waits() {
    simulated(|| {
        let wait = |id| spawn(move || USER.run(id, || sleep(id * SECOND).map(|()| USER.get())));
        assert_eq!([1, 2].map(wait).map(|thread| thread.join().unwrap()), [Ok(1), Ok(2)]);
    });
}

#[test]
fn descendants_share_the_bound_object_and_rebind_only_for_themselves() {
    let address = || Outcome::Ok(USER.with(|user| std::ptr::from_ref(user).addr()));
    let result = USER.run(1, || {
        scope(|s| {
            assert_eq!(s.fork(|| Ok(USER.run(2, || USER.get()))).join()?, 2);
            let grandchild = s.fork(|| scope(|s| Ok(s.fork(address).join()?)));
            Ok((grandchild.join()? == address()?, USER.get()))
        })
    });
    assert_eq!(result, Ok((true, 1)));
}

#[test]
fn a_fork_keeps_the_binding_of_its_call_site_alive() {
    static HELD: ScopedValue<(u32, Token)> = ScopedValue::new();
    simulated(|| {
        let drops = Drops::default();
        let read = || after(SECOND, Ok(())).map(|()| (HELD.with(|held| held.0), drops.count()));
        let seen = scope(|s| Ok(HELD.run((7, drops.token()), || s.fork(read)).join()?));
        assert_eq!((seen, drops.count()), (Ok((7, 0)), 1));
    });
}

#[test]
fn spawn_inherits_nothing_unless_bindings_are_carried_over() {
    let (plain, carried) = USER.run(1, || {
        let bindings = Bindings::current();
        (spawn(|| USER.try_get()), spawn(move || bindings.run(|| USER.try_get())))
    });
    assert_eq!((plain.join().unwrap(), carried.join().unwrap()), (None, Some(1)));
}

#[test]
fn a_long_chain_of_bindings_is_read_and_freed_on_a_small_stack() {
    static KEYS: [ScopedValue<(usize, Arc<()>)>; 40] = [const { ScopedValue::new() }; 40];
    let chain = || {
        let alive = Arc::new(());
        let bindings = (0..40_000).fold(USER.run(7, Bindings::current), |outer, level| {
            outer.run(|| KEYS[level % 40].run((level, alive.clone()), Bindings::current))
        });
        bindings.run(|| {
            assert_eq!(USER.get(), 7);
            assert!(KEYS.iter().map(|key| key.get().0).eq(39_960..40_000));
        });
        drop(bindings);
        Arc::strong_count(&alive)
    };
    let small = thread::Builder::new().stack_size(64 << 10);
    assert_eq!(small.spawn(chain).unwrap().join().unwrap(), 1);
}
