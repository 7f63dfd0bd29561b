//! Starting, naming, joining, parking and cancelling threads.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use loomlet::thread::{self, Builder, State};
use loomlet::{CancelReason, Error, is_virtual, sleep, spawn, time, timeout, yield_now};

use crate::common::*;

#[test]
fn a_thread_knows_itself_and_that_it_is_virtual() {
    let handle = spawn(|| thread::park().map(|()| (thread::current(), is_virtual())));
    let outside = handle.thread();
    outside.unpark();
    assert_eq!(handle.join().unwrap(), Ok((outside.clone(), true)));
    assert!(outside.is_virtual());
    assert!(!is_virtual() && !thread::current().is_virtual());
    assert_eq!(thread::current().name(), std::thread::current().name());
}

#[test]
fn an_unstarted_thread_runs_nothing_until_it_is_started() {
    simulated(|| {
        let drops = Drops::default();
        let token = drops.token();
        let held = Builder::new().unstarted(move || drop(token)).unwrap();
        settle();
        assert_eq!((held.thread().state(), drops.count()), (State::New, 0));
        held.start().join().unwrap();
        assert_eq!(drops.count(), 1);
    });
}

#[test]
fn dropping_an_unstarted_thread_drops_its_closure_unrun() {
    simulated(|| {
        let (drops, ran) = (Drops::default(), Arc::new(AtomicBool::new(false)));
        let (token, flag) = (drops.token(), ran.clone());
        let held = Builder::new().unstarted(move || (flag.store(true, SeqCst), token)).unwrap();
        let thread = held.thread();
        drop(held);
        settle();
        assert_eq!((drops.count(), ran.load(SeqCst)), (1, false));
        assert_eq!(thread.state(), State::Terminated);
    });
}

#[test]
fn clones_of_a_builder_count_names_together() {
    let name = |builder: &Builder| {
        builder.spawn(|| thread::current().name().map(String::from)).unwrap().join().unwrap()
    };
    let counted = Builder::new().name_counted("w-", 5);
    assert_eq!(name(&Builder::new()), None);
    assert_eq!(name(&counted).unwrap(), "w-5");
    assert_eq!(name(&counted.clone()).unwrap(), "w-6");
    assert_eq!(name(&counted).unwrap(), "w-7");
    assert_eq!(name(&counted.name("fixed")).unwrap(), "fixed");
}

#[test]
fn ids_are_positive_constant_and_never_shared() {
    let id = || {
        let held = Builder::new().unstarted(|| thread::current().id()).unwrap();
        let (thread, before) = (held.thread(), held.thread().id());
        assert_eq!((held.start().join().unwrap(), thread.id()), (before, before));
        before
    };
    let makers = [(); 3].map(|()| spawn(move || (0..500).map(|_| id()).collect::<Vec<_>>()));
    let mut ids: HashSet<_> = makers.into_iter().flat_map(|maker| maker.join().unwrap()).collect();
    ids.extend([id(), thread::current().id()]);
    assert_eq!(ids.len(), 1502);
    assert!(!ids.contains(&0));
}

#[test]
fn a_timed_join_leaves_the_thread_running() {
    simulated(|| {
        let mut sleeper = spawn(|| sleep(HOUR));
        assert!(timeout(Duration::ZERO, || sleeper.wait()).unwrap_err().is_timeout());
        assert!(timeout(SECOND, || sleeper.wait()).unwrap_err().is_timeout());
        assert!(!sleeper.is_finished());
        assert_eq!(sleeper.join().unwrap(), Ok(()));
    });
}

#[test]
fn cancelling_a_joiner_leaves_the_thread_it_joins_alone() {
    simulated(|| {
        let woke = Arc::new(AtomicBool::new(false));
        let flag = woke.clone();
        let sleeper = spawn(move || flag.store(sleep(HOUR).is_ok(), SeqCst));
        let joiner = spawn(move || sleeper.join());
        settle();
        joiner.cancel();
        assert!(joiner.join().unwrap().unwrap_err().is_cancelled());
        sleep(2 * HOUR).unwrap();
        assert!(woke.load(SeqCst));
    });
}

#[test]
fn a_cancelled_thread_fails_every_wait_but_can_join_what_has_ended() {
    simulated(|| {
        let ended = spawn(|| 7);
        let held = Builder::new().unstarted(move || {
            settle();
            thread::current().unpark();
            let waits = [sleep(Duration::ZERO), thread::park(), yield_now(), sleep(HOUR)];
            assert_eq!(waits, [Err(CancelReason::Requested.into()); 4]);
            assert_eq!(loomlet::shield(thread::park), Ok(()), "the unpark was kept");
            ended.join().unwrap()
        });
        let held = held.unwrap();
        held.thread().cancel();
        assert_eq!(held.start().join().unwrap(), 7);
    });
}

#[test]
fn cancelling_an_ended_thread_keeps_its_result() {
    let mut handle = spawn(|| 7);
    handle.wait().unwrap();
    handle.cancel();
    assert_eq!(handle.join().unwrap(), 7);
}

#[test]
fn sleeps_overlap_on_one_carrier() {
    loomlet::testing::simulate(1, || {
        let start = time::now();
        let sleepers: Vec<_> = (0..2000).map(|_| spawn(|| sleep(200 * MILLI))).collect();
        sleepers.into_iter().for_each(|sleeper| sleeper.join().unwrap().unwrap());
        assert_eq!(time::now() - start, 200 * MILLI);
    });
}

#[test]
fn real_sleeps_never_end_early() {
    let check = || {
        for micros in [0, 1, 20, 150, 900, 2500] {
            let (start, nap) = (Instant::now(), Duration::from_micros(micros));
            loomlet::lowlevel::waker().wake();
            sleep(nap).unwrap();
            assert!(start.elapsed() >= nap);
        }
    };
    check();
    spawn(check).join().unwrap();
}

#[test]
fn a_neighbour_runs_only_once_a_thread_gives_way() {
    runtime(1).run(|| {
        let neighbour = spawn(|| ());
        (0..200_000).for_each(|_| loomlet::check_cancelled().unwrap());
        assert!(!neighbour.is_finished());
        yield_now().unwrap();
        assert!(neighbour.is_finished());
    });
}

#[test]
fn loops_of_calls_that_never_wait_let_neighbours_run() {
    runtime(1).run(|| {
        let (mut parked, token) = (spawn(thread::park), loomlet::CancelToken::new());
        let calls: [&mut dyn FnMut(); 5] = [
            &mut || _ = sleep(HOUR),
            &mut || _ = parked.wait(),
            &mut || _ = token.wait(),
            &mut || _ = thread::park(),
            &mut || _ = loomlet::sync::Semaphore::new(1).acquire(),
        ];
        for (index, call) in calls.into_iter().enumerate() {
            let neighbour = spawn(|| ());
            timeout(Duration::ZERO, || (0..1000).for_each(|_| call()));
            assert!(neighbour.is_finished(), "call {index} never gave way");
        }
    });
}

#[test]
fn threads_that_spin_on_yield_let_timers_fire() {
    runtime(1).run(|| {
        let rang = Arc::new(AtomicBool::new(false));
        let spinner = |rang: Arc<AtomicBool>| spawn(move || until(|| rang.load(SeqCst)));
        let spinners: Vec<_> = (0..500).map(|_| spinner(rang.clone())).collect();
        spawn(move || sleep(MILLI).map(|()| rang.store(true, SeqCst)));
        spinners.into_iter().for_each(|spinner| spinner.join().unwrap());
    });
}

#[test]
fn unparks_do_not_add_up_or_shorten_a_sleep() {
    simulated(|| {
        let start = time::now();
        let sleeper = spawn(move || {
            sleep(SECOND).unwrap();
            assert_eq!(time::now() - start, SECOND);
            thread::park().unwrap();
            thread::park_timeout(SECOND).unwrap();
            assert_eq!(time::now() - start, 2 * SECOND);
        });
        settle();
        sleeper.thread().unpark();
        sleeper.thread().unpark();
        sleeper.join().unwrap();
    });
}

#[test]
fn the_timer_of_an_earlier_park_does_not_end_a_later_one() {
    simulated(|| {
        let parker = spawn(|| thread::park_timeout(SECOND).and_then(|()| thread::park()));
        settle();
        parker.thread().unpark();
        sleep(HOUR).unwrap();
        assert_eq!(parker.thread().state(), State::Waiting);
    });
}

#[test]
fn an_unpark_that_races_a_timer_is_never_lost() {
    const ROUNDS: usize = 3000;
    let (sent, seen) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let parker = || {
        let me = thread::current();
        let unparker = || {
            for round in 1..=ROUNDS {
                (0..round % 300).for_each(|_| std::hint::spin_loop());
                sent.store(round, SeqCst);
                me.unpark();
                while seen.load(SeqCst) < round {
                    std::thread::park();
                }
            }
        };
        std::thread::scope(|os| {
            let unparker = os.spawn(unparker);
            for round in 1..=ROUNDS {
                thread::park_timeout(Duration::from_micros(round as u64 % 20)).unwrap();
                while sent.load(SeqCst) < round {
                    thread::park().unwrap();
                }
                seen.store(round, SeqCst);
                unparker.thread().unpark();
            }
        });
        (sent.swap(0, SeqCst), seen.swap(0, SeqCst))
    };
    assert_eq!(runtime(1).run(parker), (ROUNDS, ROUNDS));
    assert_eq!(parker(), (ROUNDS, ROUNDS));
}

#[test]
fn states_follow_a_threads_life() {
    simulated(|| {
        let handle = spawn(|| {
            assert_eq!(thread::current().state(), State::Runnable);
            thread::park().and_then(|()| sleep(SECOND))
        });
        let thread = handle.thread();
        assert_eq!(thread.state(), State::Runnable);
        settle();
        assert_eq!(thread.state(), State::Waiting);
        thread.unpark();
        settle();
        assert_eq!(thread.state(), State::TimedWaiting);
        handle.join().unwrap().unwrap();
        assert_eq!(thread.state(), State::Terminated);
    });
}

#[test]
fn an_os_thread_can_be_watched_and_cancelled() {
    let (send, receive) = std::sync::mpsc::channel();
    let os = std::thread::spawn(move || {
        send.send(thread::current()).unwrap();
        sleep(Duration::MAX)
    });
    let thread = receive.recv().unwrap();
    until(|| thread.state() == State::Waiting);
    thread.cancel();
    assert_eq!(os.join().unwrap(), Err(CancelReason::Requested.into()));
    assert_eq!(thread.state(), State::Terminated);
}

#[test]
fn a_panic_goes_to_the_joiner_or_else_to_the_hook() {
    unread_failures("");
    loomlet::testing::simulate(1, || {
        let Err(Error::Panicked(panic)) = spawn(|| panic!("joined thread")).join() else {
            panic!("the panic was lost")
        };
        assert_eq!(panic.message(), "joined thread");
        drop(spawn(|| panic!("detached thread")));
        let dropped_late = spawn(|| panic!("detached thread"));
        settle();
        assert_eq!(unread_failures("detached thread"), 1);
        drop(dropped_late);
    });
    assert_eq!((unread_failures("joined thread"), unread_failures("detached thread")), (0, 2));
}

#[test]
fn the_process_reports_a_lost_panic_and_exits_past_running_threads() {
    let exit = in_child("exit", &[], || {
        spawn(|| sleep(Duration::MAX));
        spawn(|| panic!("nobody listens")).wait().unwrap();
    });
    let Exit { succeeded, stderr, .. } = exit.unwrap();
    let report = stderr.lines().find(|line| line.contains("nobody read")).expect(&stderr);
    assert!(succeeded && report.contains("threads.rs") && report.contains("nobody listens"));
}

#[test]
fn a_destructor_may_wait_during_a_panic() {
    struct Waits;
    impl Drop for Waits {
        fn drop(&mut self) {
            sleep(SECOND).unwrap();
        }
    }
    simulated(|| {
        let lock = Arc::new(Mutex::new(0));
        let first = spawn(|| {
            let _waits = Waits;
            panic!("first")
        });
        settle();
        let shared = lock.clone();
        let second = spawn(move || {
            *shared.lock().unwrap() += 1;
            panic!("second")
        });
        assert_eq!(second.join().unwrap_err().to_string(), "panicked: second");
        assert_eq!(first.join().unwrap_err().to_string(), "panicked: first");
        assert_eq!(*lock.lock().unwrap(), 1);
    });
}

#[test]
fn cancelling_unwinds_nothing_and_poisons_no_lock() {
    simulated(|| {
        let lock = Arc::new(Mutex::new(()));
        let shared = lock.clone();
        let holder = spawn(move || {
            let _guard = shared.lock();
            [sleep(HOUR), sleep(HOUR)]
        });
        settle();
        holder.cancel();
        assert_eq!(holder.join().unwrap(), [Err(CancelReason::Requested.into()); 2]);
        assert!(lock.try_lock().is_ok());
    });
}

#[test]
fn a_started_thread_stays_on_its_carrier() {
    thread_local!(static HOME: Rc<()> = Rc::default());
    let wander = |index: usize| {
        let (home, carrier) = (HOME.with(Rc::clone), std::thread::current().id());
        for round in 0..20 {
            let nap = Duration::from_micros(20);
            if (index + round).is_multiple_of(3) { sleep(nap) } else { yield_now() }.unwrap();
            assert_eq!(std::thread::current().id(), carrier);
            assert!(HOME.with(|now| Rc::ptr_eq(now, &home)));
        }
    };
    let runtime = runtime(3);
    let threads: Vec<_> = (0..200).map(|index| runtime.spawn(move || wander(index))).collect();
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

#[test]
fn a_stack_size_out_of_range_is_refused_with_the_range() {
    for bytes in [0, 100, usize::MAX] {
        let builder = Builder::new().stack_size(bytes);
        let message = builder.spawn(|| ()).unwrap_err().to_string();
        assert!(message.contains("stack_size") && message.contains("32 KiB to 1 GiB"), "{message}");
        assert!(builder.unstarted(|| ()).is_err());
    }
}
