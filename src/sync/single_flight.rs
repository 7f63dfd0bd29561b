//! Sharing one load among all the threads that want the same key.
//!
//! The first caller, the *leader*, runs the load while it holds the flight's write lock. The others
//! wait for a read lock. So they are released however the leader leaves, and a thread dump shows
//! whom they wait for. If they then find no result, they start over, and one of them leads.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Arc, OnceLock};

use super::rwlock::RwLock;
use crate::cancel::check_cancelled;
use crate::error::{Error, Rejection};
use crate::lowlevel::checkpoint;
use crate::shim::SpinLock;
use crate::thread;

/// Runs one load for each key at a time, and gives its result to every caller that asked meanwhile.
///
/// Put it behind a cache, so that a thousand misses for one key make one query. It is not a cache
/// itself: a key is forgotten as soon as its load ends.
///
/// ```
/// use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
/// use std::time::Duration;
/// use loomlet::{map_concurrent, sleep, sync::SingleFlight, testing::simulate};
///
/// simulate(0, || {
///     let (users, queries) = (SingleFlight::new(), AtomicU32::new(0));
///     let load = |id: u32| users.run(id, || {
///         queries.fetch_add(1, Relaxed);
///         sleep(Duration::from_millis(20))?;
///         Ok(format!("user {id}"))
///     });
///     assert_eq!(map_concurrent([7; 100], 100, load).unwrap(), ["user 7"; 100]);
///     assert_eq!(queries.into_inner(), 1);
/// });
/// ```
#[doc(alias("singleflight", "coalesce"))]
pub struct SingleFlight<K, V> {
    hasher: RandomState,
    flights: SpinLock<Flights<K, V>>,
}

/// A key's hash, and a number that grows with each flight. Flights are stored by this and not by
/// their keys, because hashing and comparing keys is user code, which must not run under the lock.
type FlightId = (u64, u64);

struct Flights<K, V> {
    by_id: BTreeMap<FlightId, Arc<Flight<K, V>>>,
    started: u64,
}

struct Flight<K, V> {
    key: K,
    leader: u64,
    loading: RwLock<()>,
    /// It stays empty if the leader panicked or was cancelled.
    result: OnceLock<Result<V, Error>>,
}

enum Role<'a, K, V> {
    Leader(Registration<'a, K, V>),
    Follower(Arc<Flight<K, V>>),
}

/// Keeps a flight in the map, where others can find it.
struct Registration<'a, K, V>(&'a SingleFlight<K, V>, FlightId);

impl<K, V> SingleFlight<K, V> {
    /// One with no load in progress.
    pub fn new() -> Self {
        let flights = Flights { by_id: BTreeMap::new(), started: 0 };
        Self { hasher: RandomState::new(), flights: SpinLock::new(flights) }
    }

    /// How many keys are being loaded.
    pub fn in_flight(&self) -> usize {
        self.flights.lock().by_id.len()
    }
}

impl<K: Hash + Eq, V: Clone> SingleFlight<K, V> {
    /// Runs `load` on this thread, unless a load of `key` is in progress. In that case it waits, and
    /// gives a clone of that load's result. Use an `Arc` for a value that is costly to clone.
    ///
    /// # Errors
    ///
    /// The load's error, which every waiting caller gets too.
    ///
    /// # Cancellation
    ///
    /// It affects only the caller. If the thread that is loading is cancelled and fails, or is
    /// [refused for its deadline](Rejection::DeadlineTooClose), one of the waiting callers runs its
    /// own `load` for the rest.
    ///
    /// # Panics
    ///
    /// If this call's `load` does; a waiting caller then takes over in the same way. Also if `load`
    /// asks for its own key on the same thread.
    #[track_caller]
    pub fn run(&self, key: K, load: impl FnOnce() -> Result<V, Error>) -> Result<V, Error> {
        let (hash, leader) = (self.hasher.hash_one(&key), thread::current_id());
        let own =
            Arc::new(Flight { key, leader, loading: RwLock::new(()), result: OnceLock::new() });
        let _loading = own.loading.write();
        let registration = loop {
            checkpoint()?;
            let flight = match self.lead_or_follow(hash, &own) {
                Role::Leader(registration) => break registration,
                Role::Follower(flight) => flight,
            };
            assert!(
                flight.leader != own.leader,
                "a SingleFlight's load asked for the key that it is loading; break the cycle"
            );
            drop(flight.loading.read_cancellable()?);
            if let Some(result) = flight.result.get() {
                return result.clone();
            }
        };
        let result = load();
        drop(registration);
        let has_followers = Arc::strong_count(&own) > 1;
        if has_followers && !result.as_ref().is_err_and(concerns_only_the_leader) {
            _ = own.result.set(result.clone());
        }
        result
    }

    /// Finds the flight with the key of `own`, or else registers `own`.
    fn lead_or_follow(&self, hash: u64, own: &Arc<Flight<K, V>>) -> Role<'_, K, V> {
        // A flight that starts while the lock is released has a higher number, so none is missed.
        let mut compared = 0;
        loop {
            let mut flights = self.flights.lock();
            let next = flights.by_id.range((hash, compared + 1)..=(hash, u64::MAX)).next();
            let Some((&(_, number), flight)) = next else {
                flights.started += 1;
                let id = (hash, flights.started);
                flights.by_id.insert(id, own.clone());
                return Role::Leader(Registration(self, id));
            };
            let flight = flight.clone();
            drop(flights);
            if flight.key == own.key {
                return Role::Follower(flight);
            }
            compared = number;
        }
    }
}

fn concerns_only_the_leader(error: &Error) -> bool {
    check_cancelled().is_err()
        || matches!(error.downcast_ref(), Some(Rejection::DeadlineTooClose { .. }))
}

impl<K, V> Drop for Registration<'_, K, V> {
    fn drop(&mut self) {
        // The leader still has a reference, so no key or value is dropped here.
        self.0.flights.lock().by_id.remove(&self.1);
    }
}

impl<K, V> Default for SingleFlight<K, V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K, V> fmt::Debug for SingleFlight<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SingleFlight").field("in_flight", &self.in_flight()).finish()
    }
}
