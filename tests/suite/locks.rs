//! Mutexes, the read-write lock, condition variables, the latch and the once-cell.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::time::Duration;

use loomlet::sync::{Condvar, CountDownLatch, Mutex, OnceCell, ReentrantMutex, RwLock};
use loomlet::{
    Cancelled, Error, JoinHandle, check_cancelled, sleep, spawn, time, timeout, yield_now,
};

use crate::common::{HOUR, SECOND, misuse, runtime, settle, simulated};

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

#[test]
fn a_mutex_can_be_held_across_a_sleep_on_one_carrier_and_serves_in_order() {
    simulated(|| {
        let log = Arc::new(Mutex::new(Vec::new()));
        let write = |name| {
            waiting(&log, move |log| {
                let mut log = log.lock();
                sleep(SECOND).map(|()| log.push(name))
            })
        };
        assert_eq!([0, 1, 2, 3].map(write).map(|writer| writer.join().unwrap()), [Ok(()); 4]);
        assert_eq!(*log.lock(), [0, 1, 2, 3]);
    });
}

#[test]
fn a_waiter_is_served_after_at_most_one_more_turn_of_a_greedy_holder() {
    simulated(|| {
        let turns = Arc::new(Mutex::new(0));
        waiting(&turns, |turns| {
            (0..10).try_for_each(|_| {
                let mut turns = turns.lock();
                sleep(SECOND).map(|()| *turns += 1)
            })
        });
        assert!(*turns.lock() <= 2);
    });
}

#[test]
fn a_loop_that_never_waits_lets_a_waiter_in() {
    runtime(1).run(|| {
        let flag = Arc::new(Mutex::new(false));
        let (held, copy) = (flag.lock(), flag.clone());
        spawn(move || *copy.lock() = true);
        yield_now().unwrap();
        drop(held);
        assert!((0..1000).any(|_| *flag.lock()));
    });
}

#[test]
fn lock_outlasts_a_cancel_which_stays_set() {
    simulated(|| {
        let mutex = Arc::new(Mutex::new(0));
        let mut held = mutex.lock();
        let waiter = waiting(&mutex, |mutex| (*mutex.lock(), check_cancelled().is_err()));
        waiter.cancel();
        sleep(HOUR).unwrap();
        *held = 1;
        drop(held);
        assert_eq!(waiter.join().unwrap(), (1, true));
    });
}

#[test]
fn a_waiter_that_gives_up_does_not_hold_up_later_ones() {
    simulated(|| {
        let mutex = Arc::new(Mutex::new(()));
        assert!(timeout(Duration::ZERO, || mutex.lock_cancellable()).is_err());
        let held = mutex.lock();
        let timed = waiting(&mutex, |mutex| timeout(SECOND, || mutex.lock_cancellable().map(drop)));
        let [cancelled, patient] = [(); 2].map(|()| {
            waiting(&mutex, |mutex| timeout(Duration::MAX, || mutex.lock_cancellable().map(drop)))
        });
        assert!(timed.join().unwrap().unwrap_err().is_timeout());
        cancelled.cancel();
        assert!(cancelled.join().unwrap().is_err());
        drop(held);
        assert_eq!(patient.join().unwrap(), Ok(()));
        assert!(mutex.try_lock().is_some());
    });
}

#[test]
fn a_cancel_or_a_panic_unlocks_without_poison_but_a_forgotten_guard_does_not() {
    simulated(|| {
        let mutex = Arc::new(Mutex::new(0));
        let parked = waiting(&mutex, |mutex| {
            let mut count = mutex.lock();
            *count += 1;
            [sleep(HOUR), sleep(HOUR)].map(|slept| slept.is_err())
        });
        parked.cancel();
        assert_eq!(parked.join().unwrap(), [true; 2]);
        let failed = waiting(&mutex, |mutex| {
            let _held = mutex.lock();
            std::panic::resume_unwind(Box::new("holder"))
        });
        assert!(matches!(failed.join(), Err::<(), _>(Error::Panicked(_))));
        assert_eq!(*mutex.lock(), 1);

        waiting(&mutex, |mutex| std::mem::forget(mutex.lock())).join().unwrap();
        assert!(mutex.is_locked() && timeout(HOUR, || mutex.lock_cancellable()).is_err());
    });
}

#[test]
fn waiting_for_oneself_panics() {
    let (mutex, lock, cell) = (Mutex::new(()), RwLock::new(()), OnceCell::<u8>::new());
    let held = (mutex.lock(), lock.write());
    assert!(misuse(|| mutex.lock()).contains("already holds"));
    assert!(misuse(|| mutex.lock_cancellable()).contains("already holds"));
    assert!(misuse(|| lock.read()).contains("already holds"));
    assert!(mutex.try_lock().is_none());
    drop(held);
    assert!(misuse(|| (lock.read(), lock.write())).contains("read guard"));
    assert!(misuse(|| cell.get_or_init(|| *cell.get_or_init(|| 1))).contains("cycle"));
    assert!(mutex.try_lock().is_some() && lock.try_write().is_some());
}

#[test]
fn a_dump_shows_threads_that_wait_for_each_others_locks() {
    simulated(|| {
        let locks = Arc::new((Mutex::new(()), RwLock::new(())));
        let one = waiting(&locks, |(mutex, lock)| {
            let _held = mutex.lock();
            sleep(SECOND).and_then(|()| lock.write_cancellable().map(drop))
        });
        let other = waiting(&locks, |(mutex, lock)| drop((lock.read(), mutex.lock())));
        let has_deadlock =
            || loomlet::diagnostics::dump().to_string().to_lowercase().contains("deadlock");
        assert!(!has_deadlock());
        sleep(HOUR).unwrap();
        assert!(has_deadlock());
        one.cancel();
        other.join().unwrap();
    });
}

#[test]
fn a_reentrant_mutex_is_free_after_as_many_unlocks_and_belongs_to_a_virtual_thread() {
    simulated(|| {
        let mutex = Arc::new(ReentrantMutex::new(Cell::new(0)));
        let (outer, inner) = (mutex.lock(), mutex.lock_cancellable().unwrap());
        let waiter = waiting(&mutex, |mutex| {
            (mutex.hold_count(), mutex.try_lock().is_some(), { mutex.lock().get() })
        });
        assert_eq!(mutex.hold_count(), 2);
        drop(outer);
        settle();
        inner.set(1);
        drop(inner);
        assert_eq!(waiter.join().unwrap(), (0, false, 1));
    });
}

#[test]
fn readers_share_and_take_turns_with_writers() {
    simulated(|| {
        let (lock, start) = (Arc::new(RwLock::new(())), time::now());
        let stay = move || sleep(SECOND).map(|()| (time::now() - start).as_secs()).unwrap();
        let threads = "rrwrrw".chars().map(|kind| {
            waiting(&lock, move |lock| match kind {
                'r' => (lock.read(), stay()).1,
                _ => (lock.write(), stay()).1,
            })
        });
        let threads = Vec::from_iter(threads);
        assert!(lock.try_read().is_none());
        let ends = threads.into_iter().map(|thread| thread.join().unwrap());
        assert_eq!(Vec::from_iter(ends), [1, 1, 2, 3, 3, 4]);
    });
}

#[test]
fn readers_behind_a_writer_get_in_when_it_gives_up() {
    simulated(|| {
        let lock = Arc::new(RwLock::new(()));
        let _reading = lock.read();
        let writer = waiting(&lock, |lock| lock.write_cancellable().map(drop));
        let reader = waiting(&lock, |lock| lock.read_cancellable().map(drop));
        assert!(!reader.is_finished());
        writer.cancel();
        assert_eq!(reader.join().unwrap(), Ok(()));
        assert!(lock.try_read().is_some());
    });
}

/// Runs `f` on six virtual threads over two carriers, and on two OS threads.
fn race(f: impl Fn(u64) + Send + Sync + 'static) {
    let f = Arc::new(f);
    let job = move |id| {
        let f = f.clone();
        move || f(id)
    };
    let outside = [6, 7].map(job.clone()).map(std::thread::spawn);
    runtime(2).run(move || [0, 1, 2, 3, 4, 5].map(job).map(spawn).map(|one| one.join().unwrap()));
    outside.into_iter().for_each(|thread| thread.join().unwrap());
}

#[test]
fn a_writer_is_alone_under_real_races_and_deadlines() {
    static LOCK: RwLock<AtomicI64> = RwLock::new(AtomicI64::new(0));
    race(|id| {
        for turn in id..3000 {
            let visit = |inside: &AtomicI64, weight: i64| {
                let others = inside.fetch_add(weight, SeqCst);
                assert!(if weight < 0 { others == 0 } else { others >= 0 });
                if turn % 7 == 0 {
                    _ = yield_now();
                }
                inside.fetch_sub(weight, SeqCst);
            };
            timeout(Duration::from_micros(turn % 50), || match turn % 4 {
                0 => visit(&LOCK.write(), -100),
                1 => visit(&LOCK.read(), 1),
                2 => _ = LOCK.write_cancellable().map(|inside| visit(&inside, -100)),
                _ => _ = LOCK.read_cancellable().map(|inside| visit(&inside, 1)),
            });
        }
    });
    assert!(LOCK.try_write().is_some());
}

#[test]
fn timed_waits_that_race_with_notifications_lose_no_turn() {
    static TURN: Mutex<u64> = Mutex::new(0);
    static CHANGED: Condvar = Condvar::new();
    race(|id| {
        for round in 0..100 {
            let mut turn = TURN.lock();
            let limit = if round % 2 == 0 { Duration::from_micros(20 + round) } else { HOUR };
            while *turn % 8 != id {
                _ = timeout(limit, || CHANGED.wait(&mut turn));
            }
            *turn += 1;
            CHANGED.notify_all();
        }
    });
    assert_eq!(*TURN.lock(), 800);
}

type Monitor = Arc<(Mutex<Vec<u32>>, Condvar)>;

fn listener(monitor: &Monitor, name: u32) -> JoinHandle<Result<(), Cancelled>> {
    waiting(monitor, move |(log, condvar)| {
        let mut log = log.lock();
        condvar.wait(&mut log).map(|()| log.push(name))
    })
}

#[test]
fn a_notification_reaches_the_longest_waiter_or_all_and_is_not_kept() {
    simulated(|| {
        let monitor = Monitor::default();
        let (log, condvar) = &*monitor;
        condvar.notify_one();
        let _listeners = [1, 2, 3].map(|name| listener(&monitor, name));
        let mut held = log.lock();
        condvar.notify_one();
        settle();
        held.push(0);
        drop(held);
        settle();
        assert_eq!(*log.lock(), [0, 1]);
        condvar.notify_all();
        settle();
        assert_eq!(log.lock().len(), 4);
    });
}

#[test]
fn a_notification_that_meets_a_cancel_is_not_lost() {
    simulated(|| {
        let monitor = Monitor::default();
        let [early, late, _other] = [1, 2, 3].map(|name| listener(&monitor, name));
        let held = monitor.0.lock();
        early.cancel();
        settle();
        assert!(!early.is_finished(), "it returns only with the lock");
        monitor.1.notify_one();
        late.cancel();
        drop(held);
        assert!(early.join().unwrap().is_err() && late.join().unwrap().is_ok());
        assert_eq!(*monitor.0.lock(), [2]);
    });
}

#[test]
fn a_wait_gives_up_every_hold_and_has_them_back_after_a_timeout() {
    simulated(|| {
        let mutex = Arc::new(ReentrantMutex::new(AtomicBool::new(false)));
        let (_outer, mut inner) = (mutex.lock(), mutex.lock());
        waiting(&mutex, |mutex| mutex.lock().store(true, SeqCst));
        assert!(timeout(SECOND, || Condvar::new().wait(&mut inner)).is_err());
        assert!(inner.load(SeqCst));
        assert_eq!(mutex.hold_count(), 2);
    });
}

#[test]
fn a_latch_opens_for_good_at_zero() {
    simulated(|| {
        let latch = Arc::new(CountDownLatch::new(2));
        let waiters = [(); 3].map(|()| waiting(&latch, CountDownLatch::wait));
        latch.count_down();
        assert!(timeout(HOUR, || latch.wait()).is_err());
        assert!(latch.count() == 1 && !waiters[0].is_finished());
        (0..2).for_each(|_| latch.count_down());
        assert_eq!(waiters.map(|waiter| waiter.join().unwrap()), [Ok(()); 3]);
        assert_eq!((latch.count(), latch.wait()), (0, Ok(())));
        assert!(timeout(Duration::ZERO, || latch.wait()).is_err());
    });
}

#[test]
fn latches_and_cells_hold_under_real_races() {
    let rounds = Vec::from_iter((0..300).map(|_| (CountDownLatch::new(8), OnceCell::new())));
    let made = AtomicI64::new(0);
    race(move |_| {
        for (round, (latch, cell)) in (0..).zip(&rounds) {
            let make = || yield_now().map(|()| made.fetch_add(1, SeqCst)).unwrap();
            assert_eq!(*cell.get_or_init(make), round);
            latch.count_down();
            latch.wait().unwrap();
        }
    });
}

#[test]
fn a_cell_is_filled_by_the_first_initialiser_that_succeeds() {
    simulated(|| {
        let cell = Arc::new(OnceCell::new());
        let [failed, second, third] = [1, 2, 3].map(|value| {
            let init = move || sleep(HOUR).map(|()| value);
            waiting(&cell, move |cell| cell.get_or_try_init(init).copied())
        });
        assert!(timeout(SECOND, || cell.get_or_try_init(|| Ok::<_, Cancelled>(4))).is_err());
        failed.cancel();
        assert!(failed.join().unwrap().is_err() && cell.get().is_none());
        assert_eq!([second, third].map(|thread| thread.join().unwrap()), [Ok(2); 2]);
    });
}
