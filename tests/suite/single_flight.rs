//! `sync::SingleFlight`.

use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use loomlet::sync::SingleFlight;
use loomlet::{
    Error, Rejection, for_each_concurrent, map_concurrent, scope, sleep, time, timeout, yield_now,
};

use crate::common::{HOUR, MILLI, SECOND, misuse, panic_message, settle, simulated};

#[test]
fn callers_of_one_key_share_a_load_and_its_error_but_nothing_is_cached() {
    simulated(|| {
        let (flights, loads, start) = (SingleFlight::new(), AtomicU32::new(0), time::now());
        let load = |key: u32| {
            let result = flights.run(key, || {
                loads.fetch_add(1, SeqCst);
                sleep(SECOND)?;
                if key == 0 { Err(Error::new("no such key")) } else { Ok(key.to_string()) }
            });
            Ok::<_, Error>(result.unwrap_or_else(|error| error.to_string()))
        };
        for round in 1..=2 {
            let results = map_concurrent([0, 1, 2].repeat(5), 15, load).unwrap();
            assert_eq!(results, ["no such key", "1", "2"].repeat(5));
            assert_eq!((loads.load(SeqCst), time::now() - start), (3 * round, SECOND * round));
        }
    });
}

/// Runs `lead` as the first caller of a key, and checks that five followers then load it just once.
fn followers_outlive(lead: fn(&SingleFlight<u8, u32>)) {
    simulated(move || {
        let (flights, loads) = (&SingleFlight::new(), &AtomicU32::new(0));
        let load = || Ok(sleep(HOUR).map(|()| loads.fetch_add(1, SeqCst))?);
        let values = scope(|s| {
            s.fork(|| {
                lead(flights);
                Ok(())
            });
            settle();
            map_concurrent(0..5, 5, |_| flights.run(1, load))
        });
        assert_eq!((values.unwrap(), flights.in_flight()), (vec![0; 5], 0));
    });
}

#[test]
fn a_leader_that_is_cancelled_refused_for_its_deadline_or_panics_fails_nobody_else() {
    followers_outlive(|flights| {
        let disguised = || sleep(HOUR).map(|()| 9).map_err(|_| Error::new("connection lost"));
        assert!(timeout(SECOND, || flights.run(1, disguised)).is_err());
    });
    followers_outlive(|flights| {
        let refusal = Rejection::DeadlineTooClose { downstream: "users" };
        assert!(flights.run(1, || sleep(SECOND).map(|()| Err(refusal.into()))?).is_err());
    });
    followers_outlive(|flights| {
        let boom = || sleep(SECOND).map(|()| std::panic::resume_unwind(Box::new("boom")))?;
        assert_eq!(panic_message(|| flights.run(1, boom)), "boom");
    });
}

#[test]
fn a_follower_obeys_its_own_deadline_and_a_neighbours_panic_changes_nothing() {
    struct WaitsInDrop;
    impl Drop for WaitsInDrop {
        fn drop(&mut self) {
            sleep(2 * HOUR).unwrap();
        }
    }
    simulated(|| {
        let neighbour = loomlet::spawn(|| {
            let _waits = WaitsInDrop;
            std::panic::resume_unwind(Box::new("boom"))
        });
        let flights = SingleFlight::new();
        let call = |(value, limit): (u8, Duration)| {
            let result = timeout(limit, || flights.run((), || Ok(sleep(HOUR).map(|()| value)?)));
            Ok::<_, Error>(result.ok())
        };
        let callers = [(1, Duration::MAX), (2, MILLI), (3, Duration::MAX)];
        let results = map_concurrent(callers.into_iter().inspect(|_| settle()), 3, call);
        assert_eq!(results.unwrap(), [Some(1), None, Some(1)]);
        assert!(neighbour.join().is_err());
    });
}

/// All such keys have one hash, and all their code waits.
#[derive(Clone, Eq)]
struct Awkward(Arc<usize>);

impl PartialEq for Awkward {
    fn eq(&self, other: &Self) -> bool {
        _ = yield_now();
        self.0 == other.0
    }
}

impl Hash for Awkward {
    fn hash<H: Hasher>(&self, _: &mut H) {
        _ = yield_now();
    }
}

impl Drop for Awkward {
    fn drop(&mut self) {
        _ = yield_now();
    }
}

#[test]
fn no_key_is_loaded_twice_at_once_or_kept_afterwards_even_if_keys_collide_and_wait() {
    static FLIGHTS: LazyLock<SingleFlight<Awkward, Awkward>> = LazyLock::new(SingleFlight::new);
    fn churn() {
        let keys = [0, 1, 2].map(|n| (Awkward(Arc::new(n)), AtomicBool::new(false)));
        let call = |n: usize| -> Result<(), Error> {
            let (key, is_loading) = &keys[n % 3];
            let value = FLIGHTS.run(key.clone(), || {
                assert!(!is_loading.swap(true, SeqCst), "two loads at once");
                (0..fastrand::u8(..4)).try_for_each(|_| yield_now())?;
                is_loading.store(false, SeqCst);
                Ok(key.clone())
            })?;
            assert_eq!(value.0, key.0);
            Ok(())
        };
        timeout(60 * SECOND, || for_each_concurrent(0..300, 12, call)).unwrap();
        assert!(keys.iter().all(|(key, _)| Arc::strong_count(&key.0) == 1));
        assert_eq!(FLIGHTS.in_flight(), 0);
    }
    simulated(churn);
    churn();
}

#[test]
fn a_load_may_ask_for_another_key_but_not_for_its_own() {
    let flights = SingleFlight::new();
    assert_eq!(flights.run(1, || flights.run(2, || Ok(7))).unwrap(), 7);
    assert!(misuse(|| flights.run(1, || flights.run(1, || Ok(7)))).contains("break the cycle"));
    assert_eq!(flights.in_flight(), 0);
}
