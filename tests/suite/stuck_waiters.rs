//! A waiter whose carrier is stuck holds up nobody elsewhere, and keeps its place in the order.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use loomlet::sync::{Condvar, Mutex, RateLimiter, RwLock, Semaphore};
use loomlet::thread::{State, hold_carrier};
use loomlet::{JoinHandle, Runtime, TracePinned, sleep, spawn, timeout, yield_now};

use crate::common::{HOUR, MILLI, SECOND, until};

/// Long enough for a loaded machine. A test that takes this long has failed.
const DEADLINE: Duration = Duration::from_secs(20);

fn one_carrier() -> Runtime {
    let builder = Runtime::builder().parallelism(1).max_pool_size(1);
    builder.trace_pinned(TracePinned::Off).build().unwrap()
}

/// Starts `f` on what is shared, and returns once it is parked.
fn parked<S: Send + Sync + 'static, T: Send + 'static>(
    runtime: &Runtime,
    shared: &Arc<S>,
    f: impl FnOnce(&S) -> T + Send + 'static,
) -> JoinHandle<T> {
    let shared = shared.clone();
    let thread = runtime.spawn(move || f(&shared));
    until(|| !matches!(thread.thread().state(), State::New | State::Runnable));
    thread
}

/// Has a thread run `first` and then block its carrier, until the result is dropped.
fn stall_after(runtime: &Runtime, first: impl FnOnce() + Send + 'static) -> mpsc::Sender<()> {
    let ((started, has_started), (end, ended)) = (mpsc::channel(), mpsc::channel::<()>());
    runtime.spawn(move || {
        first();
        started.send(()).unwrap();
        _ = ended.recv();
    });
    has_started.recv().unwrap();
    end
}

fn stall(runtime: &Runtime) -> mpsc::Sender<()> {
    stall_after(runtime, || ())
}

fn join<T>(thread: JoinHandle<T>) -> T {
    timeout(DEADLINE, || thread.join()).expect("it was held up")
}

#[test]
fn a_free_lock_goes_past_a_stuck_waiter() {
    let (stuck, healthy, lock) = (one_carrier(), one_carrier(), Arc::new(Mutex::new(Vec::new())));
    let held = lock.lock();
    let first = parked(&stuck, &lock, |lock| lock.lock().push("stuck"));
    let second = parked(&healthy, &lock, |lock| lock.lock().push("healthy"));
    let stall = stall(&stuck);
    drop(held);
    join(second);
    drop(stall);
    join(first);
    assert_eq!(*lock.lock(), ["healthy", "stuck"]);
}

#[test]
fn readers_go_past_a_stuck_writer() {
    let (stuck, healthy, lock) = (one_carrier(), one_carrier(), Arc::new(RwLock::new(0)));
    let reading = lock.read();
    let writer = parked(&stuck, &lock, |lock| *lock.write() += 1);
    let reader = parked(&healthy, &lock, |lock| *lock.read());
    let stall = stall(&stuck);
    drop(reading);
    assert_eq!(join(reader), 0);
    drop(stall);
    join(writer);
    assert_eq!(*lock.try_read().unwrap(), 1);
}

#[test]
fn a_permit_granted_just_before_a_stall_is_taken_back_and_the_waiter_keeps_its_place() {
    let (stuck, healthy, permits) = (one_carrier(), one_carrier(), Arc::new(Semaphore::new(0)));
    let take = |permits: &Semaphore| permits.acquire().unwrap().forget();
    let [first, second, third] = [&stuck, &healthy, &healthy].map(|on| parked(on, &permits, take));
    let giver = permits.clone();
    let stall = stall_after(&stuck, move || giver.add_permits(1));
    join(second);
    drop(stall);
    until(|| permits.queue_length() == 2);
    permits.add_permits(1);
    join(first);
    assert_eq!(permits.queue_length(), 1);
    permits.add_permits(1);
    join(third);
    assert_eq!(permits.available_permits(), 0);
}

#[test]
fn a_stall_in_which_no_turn_came_changes_nothing() {
    let (stuck, healthy) = (one_carrier(), one_carrier());
    let [idle, witness] = [(); 2].map(|()| Arc::new(Semaphore::new(0)));
    let take = |permits: &Semaphore| permits.acquire().unwrap().forget();
    let [first, second] = [&stuck, &healthy].map(|on| parked(on, &idle, take));
    let [bypassed, passing] = [&stuck, &healthy].map(|on| parked(on, &witness, take));
    let stall = stall(&stuck);
    witness.add_permits(1);
    join(passing);
    assert_eq!(idle.queue_length(), 2);
    drop(stall);
    witness.add_permits(1);
    join(bypassed);
    idle.add_permits(1);
    join(first);
    idle.add_permits(1);
    join(second);
}

#[test]
fn a_token_goes_past_a_stuck_waiter() {
    let (stuck, healthy) = (one_carrier(), one_carrier());
    let limiter = Arc::new(RateLimiter::new(1000, HOUR));
    limiter.acquire_many(999).unwrap();
    let greedy = parked(&stuck, &limiter, |limiter| limiter.acquire_many(1000));
    let modest = parked(&healthy, &limiter, RateLimiter::acquire);
    let stall = stall(&stuck);
    assert_eq!(join(modest), Ok(()));
    greedy.cancel();
    drop(stall);
    assert!(join(greedy).is_err());
}

#[test]
fn a_notification_for_a_stuck_waiter_reaches_the_next_one_too() {
    let (stuck, healthy) = (one_carrier(), one_carrier());
    let monitor = Arc::new((Mutex::new(()), Condvar::new()));
    let [first, second] = [&stuck, &healthy]
        .map(|on| parked(on, &monitor, |(lock, condvar)| condvar.wait(&mut lock.lock())));
    let stall = stall(&stuck);
    monitor.1.notify_one();
    assert_eq!(join(second), Ok(()));
    drop(stall);
    assert_eq!(join(first), Ok(()));
}

#[test]
fn a_waiter_that_has_lost_many_turns_is_still_bypassed_by_a_longer_stall() {
    let (stuck, healthy, permits) = (one_carrier(), one_carrier(), Arc::new(Semaphore::new(0)));
    let take = |permits: &Semaphore| permits.acquire().unwrap().forget();
    let unlucky = parked(&stuck, &permits, take);
    for _ in 0..4 {
        let other = parked(&healthy, &permits, take);
        let stall = stall(&stuck);
        permits.add_permits(1);
        join(other);
        drop(stall);
        until(|| permits.queue_length() == 1);
    }
    permits.add_permits(1);
    join(unlucky);
}

#[test]
fn a_waiter_on_a_carrier_that_keeps_stalling_does_not_starve() {
    let (stuck, healthy, permits) = (one_carrier(), one_carrier(), Arc::new(Semaphore::new(1)));
    // The permit is never free: each of these takes it from the other.
    let rivals = [(); 2].map(|()| {
        parked(&healthy, &permits, |permits| {
            while permits.acquire().and_then(|_permit| sleep(5 * MILLI)).is_ok() {}
        })
    });
    let staller = stuck.spawn(|| {
        while yield_now().is_ok() {
            std::thread::sleep(40 * MILLI);
        }
    });
    let shared = permits.clone();
    let waiter = stuck.spawn(move || timeout(DEADLINE, || shared.acquire().map(drop)));
    assert_eq!(waiter.join().unwrap(), Ok(()));
    rivals.into_iter().chain([staller]).for_each(|thread| thread.cancel());
}

#[test]
fn a_held_wait_gets_what_its_own_neighbour_was_first_in_the_queue_for() {
    one_carrier().run(|| {
        let shared = Arc::new((Mutex::new(()), Semaphore::new(0)));
        let held = shared.0.lock();
        let (one, other) = (shared.clone(), shared.clone());
        let neighbours =
            [spawn(move || drop(one.0.lock())), spawn(move || other.1.acquire().map_or((), drop))];
        until(|| neighbours.iter().all(|it| it.thread().state() == State::Waiting));
        // The lock's waiter is overtaken, so the next release hands the lock to it.
        drop(held);
        let held = shared.0.lock();
        sleep(MILLI).unwrap();
        drop(held);
        shared.1.add_permits(1);
        hold_carrier(|| {
            timeout(20 * SECOND, || drop((shared.0.lock(), shared.1.acquire().unwrap())))
        });
        neighbours.into_iter().for_each(join);
    });
}
