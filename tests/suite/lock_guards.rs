//! Guards, reading twice, and what a lock is left as when a wait for it panics.

use std::cell::Cell;
use std::sync::Arc;

use loomlet::sync::{
    Condvar, MappedMutexGuard, MappedRwLockReadGuard, MappedRwLockWriteGuard, Mutex, MutexGuard,
    OnceCell, RateLimiter, RwLock, RwLockReadGuard, RwLockWriteGuard, Semaphore,
};
use loomlet::thread::hold_carrier;
use loomlet::{JoinHandle, channel, sleep, spawn, time, timeout};

use crate::common::{
    HOUR, SECOND, in_child, misuse, panic_message, runtime, settle, simulated, until,
};

/// Starts `f` on what is shared, and lets it run until it waits.
fn waiting<S: Send + Sync + 'static, T: Send + 'static>(
    shared: &Arc<S>,
    f: impl FnOnce(&S) -> T + Send + 'static,
) -> JoinHandle<T> {
    let shared = shared.clone();
    let thread = spawn(move || f(&shared));
    settle();
    thread
}

const _: () = {
    const fn shared<T: Sync>() {}
    const fn unwind_safe<T: std::panic::UnwindSafe + std::panic::RefUnwindSafe>() {}
    shared::<(Mutex<Cell<u8>>, MutexGuard<'_, u8>, MappedMutexGuard<'_, u8>)>();
    shared::<(RwLockReadGuard<'_, u8>, RwLockWriteGuard<'_, u8>)>();
    shared::<(MappedRwLockReadGuard<'_, u8>, MappedRwLockWriteGuard<'_, u8>)>();
    unwind_safe::<(channel::Sender<Cell<u8>>, channel::Receiver<Cell<u8>>)>();
    unwind_safe::<(Semaphore, RateLimiter, Condvar, loomlet::sync::CountDownLatch)>();

    fn _is_covariant<'a>(guard: RwLockReadGuard<'a, &'static str>) -> RwLockReadGuard<'a, &'a str> {
        guard
    }
};

#[test]
fn a_mapped_guard_holds_the_lock_and_a_failed_map_gives_the_guard_back() {
    let (mutex, lock) = (Mutex::new((1, vec![2])), RwLock::new((1, vec![2])));
    let whole = MutexGuard::try_map(mutex.lock(), |pair| pair.1.get_mut(9)).unwrap_err();
    let mut item =
        MappedMutexGuard::map(MutexGuard::map(whole, |pair| &mut pair.1), |it| &mut it[0]);
    *item += 1;
    assert_eq!(format!("{item} {mutex:?}"), "3 Mutex { data: <locked> }");
    drop(item);
    assert_eq!(format!("{mutex:?}"), "Mutex { data: (1, [3]) }");

    *RwLockWriteGuard::map(lock.write(), |pair| &mut pair.0) = 5;
    let (whole, _) =
        RwLockReadGuard::try_map_or_err(lock.read(), |_| Err::<&u8, _>(())).unwrap_err();
    let first = RwLockReadGuard::map(whole, |pair| &pair.0);
    assert!(*first == 5 && lock.try_write().is_none());
    drop(first);
    panic_message(|| RwLockWriteGuard::map(lock.write(), |pair| &mut pair.1[9]));
    assert!(lock.try_write().is_some());

    MutexGuard::leak(mutex.lock()).0 = 7;
    assert!(mutex.is_locked() && mutex.into_inner().0 == 7);
}

#[test]
fn unlocked_lets_others_in_and_locks_again_even_after_a_panic() {
    simulated(|| {
        let locks = Arc::new((Mutex::new(0), RwLock::new(0)));
        let (mut count, mut reading) = (locks.0.lock(), locks.1.read());
        let other = waiting(&locks, |(mutex, lock)| _ = (*mutex.lock() += 1, *lock.write() += 1));
        MutexGuard::unlocked(&mut count, || {
            RwLockReadGuard::unlocked(&mut reading, || other.join())
        })
        .unwrap();
        assert_eq!((*count, *reading), (1, 1));
        let unwind = || std::panic::resume_unwind(Box::new(()));
        panic_message(|| MutexGuard::unlocked(&mut count, unwind));
        assert!(locks.0.is_locked() && locks.1.try_write().is_none());
    });
}

#[test]
fn locking_again_beside_another_guard_of_the_same_thread_aborts() {
    let Some(exit) = in_child("relock", &[], || {
        let mutex = Mutex::new(());
        let mut first = mutex.lock();
        panic_message(|| MutexGuard::unlocked(&mut first, || mutex.lock()));
    }) else {
        return;
    };
    assert!(!exit.succeeded && exit.stderr.contains("already holds"), "{exit:?}");
}

#[test]
fn a_downgrade_lets_in_the_readers_before_the_first_writer() {
    simulated(|| {
        let lock = Arc::new(RwLock::new(0));
        let mut writing = lock.write();
        let early = waiting(&lock, |lock| *lock.read());
        let writer = waiting(&lock, |lock| *lock.write() += 1);
        let late = waiting(&lock, |lock| *lock.read());
        *writing = 1;
        let reading = RwLockWriteGuard::downgrade(writing);
        assert_eq!(early.join().unwrap(), 1);
        assert!(*lock.read() == 1 && !writer.is_finished());
        drop(reading);
        assert_eq!(late.join().unwrap(), 2);
    });
}

#[test]
fn readers_can_read_again_behind_a_writer_but_readers_of_other_locks_cannot() {
    simulated(|| {
        let locks = Arc::new([(); 3].map(|()| RwLock::new(0)));
        let readers = [0, 1].map(|outer| {
            waiting(&locks, move |locks| {
                let _guards = (locks[outer].read(), locks[2].read(), locks[0].read());
                sleep(SECOND).unwrap();
                *locks[0].read()
                    + *locks[0].read_cancellable().unwrap()
                    + *locks[0].try_read().unwrap()
            })
        });
        drop(locks[0].read());
        waiting(&locks, |locks| *locks[0].write() = 1);
        let _other = locks[1].read();
        assert_eq!(*locks[0].read(), 1);
        assert_eq!(readers.map(|reader| reader.join().unwrap()), [0, 0]);
    });
}

#[test]
fn one_of_several_readers_cannot_wait_to_write() {
    simulated(|| {
        let lock = Arc::new(RwLock::new(()));
        let other = waiting(&lock, |lock| (lock.read(), sleep(HOUR)).1);
        assert!(misuse(|| (lock.read(), lock.write())).contains("read guard"));
        other.join().unwrap().unwrap();
    });
}

#[test]
fn a_held_wait_that_panics_leaves_the_queue() {
    runtime(1).run(|| {
        let lock = Arc::new(Mutex::new(()));
        let (shared, (release, released)) = (lock.clone(), channel::bounded::<()>(0));
        let holder = spawn(move || (shared.lock(), released.recv()).1);
        until(|| lock.is_locked());
        assert!(panic_message(|| hold_carrier(|| lock.lock())).contains("share a carrier"));
        let shared = lock.clone();
        let next = spawn(move || drop(shared.lock()));
        drop(release);
        timeout(20 * SECOND, || (holder.join(), next.join())).1.unwrap();
        assert!(lock.try_lock().is_some());
    });
}

/// In a simulation every held wait for another thread panics, and also fails the simulation.
#[test]
fn every_primitive_withdraws_from_a_wait_that_panics() {
    let (finished, has_finished) = std::sync::mpsc::channel();
    let body = move || {
        let refused = |wait: &mut dyn FnMut()| {
            assert!(panic_message(|| hold_carrier(wait)).contains("waits for another"));
        };
        let permits = Semaphore::new(0);
        refused(&mut || drop(permits.acquire()));
        permits.add_permits(1);
        assert_eq!((permits.queue_length(), permits.available_permits()), (0, 1));

        let (mutex, condvar) = (Mutex::new(()), Condvar::new());
        let mut guard = mutex.lock();
        refused(&mut || _ = condvar.wait(&mut guard));
        assert!(mutex.is_locked() && format!("{condvar:?}").contains("waiters: 0"));

        let ((sender, receiver), mut item) = (channel::bounded(0), Some(1));
        refused(&mut || _ = sender.send(0));
        refused(&mut || _ = channel::Select::new().send(&sender, &mut item, drop).wait());
        assert!(receiver.try_recv().is_err() && item == Some(1));
        refused(&mut || _ = receiver.recv());
        assert!(sender.try_send(2).is_err());
        finished.send(()).unwrap();
    };
    panic_message(|| loomlet::testing::simulate(0, body));
    has_finished.try_recv().unwrap();
}

#[test]
fn a_cell_can_be_set_changed_emptied_and_filled_with_any_error_type() {
    simulated(|| {
        let cell = Arc::new(OnceCell::new());
        assert_eq!(cell.get_or_try_init_uncancellable(|| Err("no")), Err("no"));
        let slow = waiting(&cell, |cell| *cell.get_or_init(|| sleep(SECOND).map_or(0, |()| 1)));
        assert_eq!((cell.set(2), slow.join().unwrap()), (Err(2), 1));
    });
    let mut cell = OnceCell::from(1);
    *cell.get_mut().unwrap() += 1;
    assert_eq!((cell.take(), cell.set(3), cell.get()), (Some(2), Ok(()), Some(&3)));
}

#[test]
fn a_late_limiter_grants_all_the_tokens_that_are_due_at_once() {
    simulated(|| {
        let (limiter, start) = (Arc::new(RateLimiter::new(100, 100 * SECOND)), time::now());
        limiter.acquire_many(100).unwrap();
        let waiters = [(); 50].map(|()| waiting(&limiter, RateLimiter::acquire));
        hold_carrier(|| sleep(60 * SECOND)).unwrap();
        // The first waiter's one turn serves the other 49, which leaves nobody queued.
        let mut waiters = waiters.into_iter();
        waiters.next().unwrap().join().unwrap().unwrap();
        assert!(limiter.try_acquire_many(10) && !limiter.try_acquire());
        assert!(waiters.all(|waiter| waiter.join().unwrap().is_ok()));
        assert_eq!((time::now() - start).as_secs(), 60);
    });
}
