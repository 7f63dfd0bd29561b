//! `sync::Pool`.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex};

use loomlet::sync::{Pool, Pooled};
use loomlet::testing::explore;
use loomlet::{Error, for_each_concurrent, scope, shield, sleep, spawn, time, timeout, yield_now};

use crate::common::{
    Drops, HOUR, MILLI, SECOND, misuse, panic_message, runtime, settle, simulated,
};

/// A pool whose resources are numbered from zero, as they are made.
fn numbers(max: usize) -> Pool<u32> {
    let next = AtomicU32::new(0);
    Pool::new(max, move || Ok(next.fetch_add(1, SeqCst)))
}

fn boom() -> ! {
    std::panic::resume_unwind(Box::new("boom"))
}

#[test]
fn resources_are_made_on_demand_reused_and_replaced_when_discarded() {
    let pool = numbers(3);
    assert_eq!([*pool.get().unwrap(), *pool.get().unwrap()], [0, 1]);
    assert_eq!((pool.idle(), pool.in_use()), (2, 0));
    let (first, second) = (pool.get().unwrap(), pool.get().unwrap());
    assert_eq!((*first + *second, pool.idle(), pool.in_use()), (1, 0, 2));
    Pooled::discard(first);
    assert_eq!(*pool.get().unwrap(), 2);
    assert!(misuse(|| numbers(0)).contains("pool of 0"));
}

#[test]
fn waiters_are_served_in_order_and_one_that_gives_up_takes_nothing() {
    simulated(|| {
        let (pool, order) = (&numbers(1), &Mutex::new(Vec::new()));
        scope(|s| -> Result<(), Error> {
            let held = pool.get()?;
            for (n, patience) in [HOUR, SECOND, HOUR, HOUR].into_iter().enumerate() {
                s.fork(move || {
                    let resource = timeout(patience, || pool.get());
                    order.lock().unwrap().extend(resource.map(|resource| (n, *resource)));
                    Ok(())
                });
                settle();
            }
            sleep(2 * SECOND)?;
            assert_eq!(pool.queue_length(), 3);
            drop(held);
            let _again = pool.get()?;
            assert_eq!(*order.lock().unwrap(), [(0, 0), (2, 0), (3, 0)]);
            Ok(())
        })
        .unwrap();
    });
}

#[test]
fn resources_are_made_side_by_side_and_a_failure_to_make_one_costs_no_capacity() {
    simulated(|| {
        let tries = AtomicU32::new(0);
        let pool = Pool::new(4, move || {
            sleep(SECOND)?;
            match tries.fetch_add(1, SeqCst) {
                0 => Err("refused".into()),
                1 => boom(),
                _ => Ok(()),
            }
        });
        assert!(timeout(MILLI, || pool.get()).unwrap_err().is_timeout());
        assert_eq!(pool.get().unwrap_err().to_string(), "refused");
        assert_eq!(panic_message(|| pool.get()), "boom");
        let start = time::now();
        for_each_concurrent(0..4, 4, |_| pool.get().map(drop)).unwrap();
        assert_eq!((time::now() - start, pool.idle()), (SECOND, 4));
    });
}

#[test]
fn a_resource_that_fails_its_check_is_replaced_and_a_cancelled_check_costs_only_one() {
    simulated(|| {
        let pool = numbers(3).check(|number| sleep(SECOND).is_ok() && *number != 2);
        drop([pool.get(), pool.get(), pool.get()]);
        assert_eq!(*pool.get().unwrap(), 1);
        assert!(timeout(MILLI, || pool.get()).unwrap_err().is_timeout());
        assert_eq!((pool.idle(), pool.in_use()), (1, 0));
    });
}

#[test]
fn resources_expire_when_idle_or_old() {
    simulated(|| {
        let pool = numbers(2).idle_timeout(10 * SECOND).max_lifetime(30 * SECOND);
        let after = |seconds| sleep(seconds * SECOND).map(|()| *pool.get().unwrap()).unwrap();
        drop([pool.get(), pool.get()]);
        assert_eq!(([9, 9, 9].map(after), pool.idle()), ([1, 1, 1], 1));
        assert_eq!([3, 10].map(after), [2, 3]);

        // Time in use is not idle time.
        let held = pool.get().unwrap();
        sleep(20 * SECOND).unwrap();
        drop(held);
        pool.remove_expired();
        assert_eq!(pool.idle(), 1);
        sleep(10 * SECOND).unwrap();
        pool.remove_expired();
        assert_eq!(pool.idle(), 0);
    });
}

#[test]
fn the_age_of_a_resource_is_never_measured_on_another_simulations_clock() {
    static POOL: LazyLock<Pool<u32>> = LazyLock::new(|| numbers(1).idle_timeout(SECOND));
    for seed in 0..3 {
        let number = loomlet::testing::simulate(seed, move || {
            sleep((3 - seed as u32) * HOUR).unwrap();
            *POOL.get().unwrap()
        });
        assert_eq!(u64::from(number), seed);
    }
}

#[test]
fn a_resource_whose_user_panicked_is_not_taken_back_whatever_the_neighbours_do() {
    struct WaitsInDrop;
    impl Drop for WaitsInDrop {
        fn drop(&mut self) {
            sleep(HOUR).unwrap();
        }
    }
    simulated(|| {
        let pool = Pool::new(1, || Ok("clean"));
        let spoil = || {
            let mut resource = pool.get().unwrap();
            assert_eq!(std::mem::replace(&mut *resource, "half used"), "clean");
            boom()
        };
        assert_eq!(panic_message(spoil), "boom");
        let neighbour = spawn(|| {
            let _waits = WaitsInDrop;
            boom()
        });
        settle();
        assert!(std::thread::panicking());
        assert_eq!([panic_message(spoil), panic_message(spoil)], ["boom"; 2]);
        assert_eq!([0; 3].map(|_| *pool.get().unwrap()), ["clean"; 3]);
        assert!(neighbour.join().is_err());
        drop(pool.get());
        assert_eq!((pool.idle(), pool.in_use()), (1, 0));
    });
}

#[test]
fn a_loan_may_outlive_its_pool() {
    let drops = Drops::default();
    let made = drops.clone();
    let loan = Pool::new(1, move || Ok(made.token())).get().unwrap();
    spawn(move || drop(loan)).join().unwrap();
    assert_eq!(drops.count(), 1);
}

/// Counts itself while it lives, and waits as it is made and dropped.
struct Counted(Arc<AtomicU32>);

impl Drop for Counted {
    fn drop(&mut self) {
        _ = shield(yield_now);
        self.0.fetch_sub(1, SeqCst);
    }
}

#[test]
fn there_are_never_more_resources_than_the_maximum() {
    fn churn() {
        let moment = || fastrand::u32(..4) * MILLI / 100;
        let live = Arc::new(AtomicU32::new(0));
        let count = live.clone();
        let make = move || {
            assert!(count.fetch_add(1, SeqCst) < 3, "a fourth resource");
            let resource = Counted(count.clone());
            sleep(moment())?;
            Ok(resource)
        };
        let pool = Pool::new(3, make).idle_timeout(moment()).check(|_| fastrand::u8(..8) > 0);
        let borrow = || -> Result<(), Error> {
            let resource = pool.get()?;
            sleep(moment())?;
            match fastrand::u8(..8) {
                0 => Pooled::discard(resource),
                1 => pool.remove_expired(),
                _ => {}
            }
            Ok(())
        };
        let user = |_| Ok::<_, Error>(_ = timeout(moment() * 4, borrow));
        for_each_concurrent(0..200, fastrand::usize(1..8), user).unwrap();
        assert_eq!((pool.in_use(), pool.idle()), (0, live.load(SeqCst) as usize));
    }
    explore(0..40, churn);
    runtime(2).run(churn);
}
