//! Attempts to corrupt memory, or to hang the engine, from safe code.

use std::cell::{Cell, RefCell};
use std::mem::forget;
use std::panic::{AssertUnwindSafe, catch_unwind, panic_any};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, mpsc};
use std::task::{Context, RawWakerVTable, Wake, Waker};

use loomlet::continuation::{RunError, Step, Yielder};
use loomlet::lowlevel::{Region, WaitKind, park, waker};
use loomlet::sync::{Mutex, ReentrantMutex, RwLock};
use loomlet::{
    CancelReason, CancelToken, Continuation, Error, Runtime, blocking, channel, check_cancelled,
    per_thread, scope, sleep, spawn, thread, timeout,
};

use crate::common::*;

/// Calls a closure when it is dropped.
struct OnDrop(Option<Box<dyn FnOnce() + Send + Sync>>);

fn on_drop(f: impl FnOnce() + Send + Sync + 'static) -> OnDrop {
    OnDrop(Some(Box::new(f)))
}

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.0.take().unwrap()();
    }
}

/// Runs `f` on an OS thread, and fails if that thread does not end.
#[track_caller]
fn ends<T: Send + 'static>(f: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || sender.send(std::thread::spawn(f).join()));
    receiver.recv_timeout(20 * SECOND).expect("it hangs").expect("it panicked")
}

/// A continuation that has run as far as its first yield.
fn suspended(body: impl FnOnce(Yielder) + 'static) -> Continuation {
    let mut continuation = Continuation::new(|yielder, ()| body(yielder));
    continuation.run(()).unwrap();
    assert!(!continuation.is_done());
    continuation
}

mod forgetting {
    use super::*;

    #[test]
    fn a_forgotten_guard_keeps_its_lock_from_later_threads() {
        runtime(1).run(|| {
            let locks = (Mutex::new(()), ReentrantMutex::new(()), RwLock::new(()));
            let hold = || {
                forget((locks.0.lock(), locks.1.lock(), locks.2.read()));
                Ok(())
            };
            scope(|s| s.fork(hold).join()).unwrap();
            // This one gets the first one's stack and slot.
            let attempt = || {
                let (mutex, reentrant, shared) = &locks;
                Ok(mutex.try_lock().is_some()
                    || reentrant.try_lock().is_some()
                    || shared.try_write().is_some())
            };
            assert_eq!(scope(|s| s.fork(attempt).join()), Ok(false));
        });
    }

    #[test]
    fn a_forgotten_send_keeps_the_slot_that_it_lent_to_the_channel() {
        let (sender, receiver) = channel::bounded(0);
        let mut send = Box::pin(sender.send_async(String::from("kept")));
        assert!(send.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        forget(send);
        let _moved = Box::new(sender);
        assert_eq!(receiver.recv().unwrap(), "kept");
    }

    #[test]
    fn a_region_that_a_forgotten_continuation_is_in_stays_alive() {
        let (region, token) = (Arc::new(Region::new()), CancelToken::new());
        let (weak, canceller, drops) = (Arc::downgrade(&region), token.clone(), Drops::default());
        let held = drops.token();
        let body = move |yielder: Yielder| {
            let fork_and_yield = || {
                scope(|s| {
                    s.fork(move || (sleep(HOUR), held).0);
                    yielder.suspend(())
                })
            };
            _ = token.run(|| region.isolate(fork_and_yield));
        };
        ends(|| forget(suspended(body)));
        canceller.cancel();
        assert!(weak.upgrade().unwrap().cancel(CancelReason::Requested));
        ends(move || until(|| drops.count() == 1));
    }

    #[test]
    fn a_region_can_move_and_be_freed_between_visits_that_race_its_cancel() {
        runtime(2).run(|| {
            for _ in 0..300 {
                let region = Region::new();
                region.isolate(|| timeout(MILLI / 100, || sleep(HOUR))).unwrap_err();
                let region = Box::new(region);
                let visit = || region.isolate(|| scope(|s| s.fork(|| sleep(HOUR)).join()));
                let reasons = scope(|s| {
                    let visitors = [(); 3].map(|()| s.fork(|| Ok(visit().unwrap_err().reason())));
                    s.fork(|| Ok(region.cancel(CancelReason::Shutdown)));
                    visitors.into_iter().map(|visitor| visitor.join()).collect()
                });
                assert_eq!(reasons, Ok(vec![CancelReason::Shutdown; 3]));
            }
        });
    }
}

mod panics {
    use super::*;

    /// A payload whose destructor panics with another like it.
    struct Hydra;

    impl Drop for Hydra {
        fn drop(&mut self) {
            std::panic::resume_unwind(Box::new(Hydra));
        }
    }

    #[test]
    fn a_scope_outlasts_its_subtasks_whatever_their_destructors_throw() {
        per_thread!(static LOCAL: Hydra = Hydra);
        simulated(|| {
            let ended = AtomicUsize::new(0);
            let linger = || {
                loomlet::shield(|| sleep(SECOND)).unwrap();
                ended.fetch_add(1, SeqCst)
            };
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                scope(|s| -> Result<(), Error> {
                    s.fork(|| Ok((linger(), Hydra)));
                    s.fork(|| Ok((linger(), LOCAL.with(|_| ()))));
                    s.fork(|| -> Result<(), _> { panic_any((linger(), Hydra)) });
                    settle();
                    panic_any(Hydra)
                })
            }));
            assert!(outcome.map_err(forget).is_err());
            assert_eq!(ended.into_inner(), 3);
        });
    }

    #[test]
    fn a_panic_in_copying_a_variable_for_a_fork_leaves_nothing_to_wait_for() {
        struct Uncopyable;
        impl Clone for Uncopyable {
            fn clone(&self) -> Self {
                panic!("no copies")
            }
        }
        loomlet::inheritable_per_thread!(static LOCAL: Uncopyable = Uncopyable);
        let message = ends(|| {
            LOCAL.with(|_| ());
            panic_message(|| scope(|s| s.fork(|| Ok(())).join()))
        });
        assert_eq!(message, "no copies");
    }

    #[test]
    fn a_variable_set_by_a_payloads_destructor_is_dropped_by_its_own_thread() {
        per_thread!(static LOCAL: Cell<Option<OnDrop>> = Cell::new(None));
        per_thread!(static LATE: Cell<Option<OnDrop>> = Cell::new(None));
        let (sender, receiver) = mpsc::channel();
        let late = on_drop(move || sender.send(loomlet::is_virtual()).unwrap());
        let payload = on_drop(move || LATE.set(Some(late)));
        let _handle = spawn(|| LOCAL.set(Some(on_drop(move || panic_any(payload)))));
        assert_eq!(receiver.recv(), Ok(true));
    }

    #[test]
    fn a_panic_in_naming_the_awaited_thread_does_not_escape_from_a_dump() {
        ends(|| {
            let (runtime, stop) = (runtime(1), Arc::new(AtomicBool::new(false)));
            let (stopped, (sender, receiver)) = (stop.clone(), mpsc::channel());
            let waiter = runtime.spawn(move || {
                sender.send(waker()).unwrap();
                while !stopped.load(SeqCst) {
                    let asked = Cell::new(false);
                    let holder = || if asked.replace(true) { panic!("asked twice") } else { 0 };
                    park(WaitKind::Lock.wait().on_thread(&holder)).unwrap();
                }
            });
            until(|| waiter.thread().state() == thread::State::Waiting);
            runtime.dump();
            stop.store(true, SeqCst);
            receiver.recv().unwrap().wake();
            waiter.join().unwrap();
        });
    }

    #[test]
    fn a_continuation_cannot_yield_while_it_names_the_awaited_thread_for_a_dump() {
        ends(|| {
            let (runtime, stop) = (runtime(1), Arc::new(AtomicBool::new(false)));
            let (stopped, (sender, receiver)) = (stop.clone(), mpsc::channel());
            let body = move |yielder: Yielder, ()| {
                sender.send(waker()).unwrap();
                while !stopped.load(SeqCst) {
                    let asked = Cell::new(false);
                    let holder = || u64::from(asked.replace(true) && yielder.suspend(()).is_err());
                    park(WaitKind::Lock.wait().on_thread(&holder)).unwrap();
                }
            };
            let waiter = runtime.spawn(|| Continuation::new(body).run(()).unwrap());
            until(|| waiter.thread().state() == thread::State::Waiting);
            runtime.dump();
            stop.store(true, SeqCst);
            receiver.recv().unwrap().wake();
            assert_eq!(waiter.join().unwrap(), Step::Returned(()));
        });
    }

    /// A debug build panics at each later call of user code if the lock stays held.
    #[test]
    #[cfg(debug_assertions)]
    fn a_yield_under_a_wait_lists_lock_does_not_make_a_scope_skip_its_wait() {
        use loomlet::lowlevel::{Offer, Resource, WaitList};

        struct Nothing;
        impl Resource for Nothing {
            type State = ();
            type Request = ();

            fn offer(&self, (): &mut (), (): &mut (), _: bool) -> Offer {
                Offer::Wait
            }

            fn revoke(&self, (): &mut (), (): &mut ()) {}
        }
        ends(|| {
            let (has_begun, has_ended) = (AtomicBool::new(false), AtomicBool::new(false));
            panic_message(|| {
                scope(|s| -> Result<(), Error> {
                    s.fork(|| {
                        has_begun.store(true, SeqCst);
                        _ = sleep(60 * SECOND);
                        loomlet::shield(|| sleep(20 * MILLI))?;
                        has_ended.store(true, SeqCst);
                        Ok(())
                    });
                    until(|| has_begun.load(SeqCst));
                    s.fork(|| -> Result<(), Error> { panic!("first") });
                    until(|| s.is_cancelled());
                    forget(suspended(|yielder| {
                        _ = WaitList::new(Nothing, ()).with_state(|()| yielder.suspend(()));
                    }));
                    panic!("second")
                })
            });
            assert!(has_ended.load(SeqCst));
        });
    }
}

mod wakers {
    use super::*;

    /// A waker that calls one closure when it is woken, and another when it is dropped.
    struct Hooked(fn(), #[expect(dead_code)] OnDrop);

    impl Wake for Hooked {
        fn wake(self: Arc<Self>) {
            self.0();
        }
    }

    fn poll_once(future: &mut (impl Future + Unpin), waker: Hooked) -> bool {
        Pin::new(future).poll(&mut Context::from_waker(&Arc::new(waker).into())).is_ready()
    }

    #[test]
    fn a_joiners_waker_may_panic_when_it_is_woken_or_replaced() {
        simulated(|| {
            let mut handle = spawn(|| sleep(SECOND).map(|()| 7));
            assert!(!poll_once(&mut handle, Hooked(|| (), on_drop(|| panic!("dropped")))));
            let replace = || poll_once(&mut handle, Hooked(|| panic!("woken"), on_drop(|| ())));
            assert_eq!(panic_message(replace), "dropped");
            assert!(!poll_once(&mut handle, Hooked(|| panic!("woken"), on_drop(|| ()))));
            sleep(HOUR).unwrap();
            assert_eq!(handle.join().unwrap(), Ok(7));
        });
    }

    #[test]
    fn a_waker_that_panics_does_not_strand_a_channels_other_waiters() {
        simulated(|| {
            let (sender, receiver) = channel::bounded(0);
            let mut first = Box::pin(sender.send_async(1));
            assert!(!poll_once(&mut first, Hooked(|| panic!("woken"), on_drop(|| ()))));
            let other = sender.clone();
            let second = spawn(move || other.send(2).is_err());
            settle();
            _ = catch_unwind(AssertUnwindSafe(|| drop(receiver)));
            assert!(second.join().unwrap());
        });
    }

    #[test]
    #[expect(unsafe_code, reason = "no waker made in safe code can panic when it is cloned")]
    fn a_waker_may_panic_when_it_is_cloned() {
        static VTABLE: RawWakerVTable =
            RawWakerVTable::new(|_| panic!("cloned"), |_| (), |_| (), |_| ());
        fn refuse(future: &mut (impl Future + Unpin)) {
            assert!(!poll_once(future, Hooked(|| (), on_drop(|| ()))));
            // SAFETY: none of its functions reads the pointer.
            let waker = unsafe { Waker::new(std::ptr::null(), &VTABLE) };
            let poll = || Pin::new(future).poll(&mut Context::from_waker(&waker)).is_ready();
            assert_eq!(panic_message(poll), "cloned");
        }
        simulated(|| {
            let mut handle = spawn(|| sleep(SECOND).map(|()| 1));
            refuse(&mut handle);
            assert_eq!(handle.join().unwrap(), Ok(1));

            let (promise, mut future) = loomlet::VCompletableFuture::pending();
            refuse(&mut future);
            promise.complete(2);
            assert_eq!(future.join().unwrap(), 2);

            let (sender, receiver) = channel::bounded(0);
            refuse(&mut Box::pin(sender.send_async(3)));
            refuse(&mut Box::pin(receiver.recv_async()));
            spawn(move || sender.send(4));
            assert_eq!(receiver.recv().unwrap(), 4);
        });
    }

    /// Such a waker would be dropped with the thread's header, perhaps by the thread itself.
    #[test]
    fn a_thread_that_ends_while_it_is_polled_keeps_no_waker() {
        simulated(|| {
            let (mut handle, drops) = (spawn(|| sleep(SECOND)), Drops::default());
            let (_header, token) = (handle.thread().clone(), drops.token());
            poll_once(&mut handle, Hooked(|| (), on_drop(|| sleep(HOUR).unwrap())));
            poll_once(&mut handle, Hooked(|| (), on_drop(move || drop(token))));
            assert_eq!(drops.count(), 1);
        });
    }

    #[test]
    fn a_joiners_waker_is_woken_by_a_live_thread_even_if_its_output_panics_when_dropped() {
        simulated(|| {
            let output = || on_drop(|| std::panic::resume_unwind(Box::new(())));
            let mut handle = spawn(move || sleep(SECOND).map(|()| output()));
            let (id, (sender, kept)) = (handle.thread().id(), mpsc::channel());
            let keep_thread = on_drop(move || sender.send(thread::current()).unwrap());
            poll_once(&mut handle, Hooked(|| (), keep_thread));
            drop(handle);
            sleep(HOUR).unwrap();
            // These would take over a header that had been freed.
            let _others = [(); 8].map(|()| spawn(move || sleep(SECOND).map(|()| forget(output()))));
            let _same_size = [(); 8].map(|()| spawn(|| Ok::<_, ()>(Box::new(()) as Box<dyn Send>)));
            assert_eq!(kept.try_recv().unwrap().id(), id);
        });
    }

    #[test]
    fn wakers_of_a_dead_runtime_do_no_harm_to_the_one_that_takes_its_place() {
        let wakers = || {
            let all = |_| Ok::<_, Error>((sleep(MILLI)?, waker()).1);
            loomlet::map_concurrent(0..100, 100, all).unwrap()
        };
        let stale = runtime(2).run(wakers);
        let successor = runtime(2);
        let sleeper = successor.spawn(move || {
            let start = loomlet::time::now();
            wakers();
            sleep(5 * MILLI).map(|()| start.elapsed())
        });
        while !sleeper.is_finished() {
            stale.iter().for_each(Waker::wake_by_ref);
        }
        assert!(sleeper.join().unwrap().unwrap() >= 6 * MILLI);
    }
}

mod runtimes {
    use super::*;

    #[test]
    fn a_deadline_and_a_borrow_reach_through_two_runtimes() {
        let (outer, inner, mut steps) = (runtime(1), runtime(2), 0);
        let mut count_and_wait = || (steps += 1, scope(|s| s.fork(|| sleep(HOUR)).join())).1;
        let outcome = outer.run(|| timeout(MILLI, || inner.run(|| outer.run(&mut count_and_wait))));
        assert_eq!((outcome.unwrap_err().reason(), steps), (CancelReason::Deadline, 1));
    }

    #[test]
    fn a_runtime_can_be_dropped_in_one_of_its_own_blocking_calls() {
        ends(|| {
            let (runtime, (sender, receiver)) = (runtime(1), channel::bounded::<Runtime>(1));
            let dropper = runtime.spawn(move || blocking(|| drop(receiver.recv())));
            sender.send(runtime).unwrap();
            assert_eq!(dropper.join().unwrap(), Ok(()));
        });
    }

    #[test]
    fn a_carriers_hook_may_run_it_inside_regions_and_scopes() {
        let builder = Runtime::builder().parallelism(1).around_carrier(|run| {
            let outcome = timeout(std::time::Duration::ZERO, || {
                scope(|_| (run(), check_cancelled()).1).map_err(|cancelled| cancelled.reason())
            });
            OUTCOME.lock().replace((outcome, loomlet::is_virtual()));
        });
        static OUTCOME: Mutex<Option<(Result<(), CancelReason>, bool)>> = Mutex::new(None);
        assert_eq!(builder.build().unwrap().run(|| sleep(MILLI)), Ok(()));
        assert_eq!(*OUTCOME.lock(), Some((Err(CancelReason::Deadline), false)));
    }
}

mod ending_threads {
    use super::*;

    /// Runs `f` in a thread-local's destructor, after loomlet's own have run.
    fn in_late_destructor(f: impl FnOnce() + Send + Sync + 'static) {
        thread_local!(static LATE: Cell<Option<OnDrop>> = const { Cell::new(None) });
        ends(|| {
            LATE.set(Some(on_drop(f)));
            check_cancelled().unwrap();
        });
    }

    #[test]
    fn a_thread_keeps_one_identity_throughout_a_destructor() {
        in_late_destructor(|| {
            let mutex = ReentrantMutex::new(());
            let _guards = (mutex.lock(), mutex.lock());
            thread::current().unpark();
            thread::park().unwrap();
        });
    }

    #[test]
    fn a_waker_made_in_a_destructor_stays_its_threads() {
        let step = Arc::new(Barrier::new(2));
        let same_step = step.clone();
        // If the waker's address were free at its second step, this thread would get it.
        std::thread::spawn(move || (step.wait(), step.wait(), waker(), step.wait(), step.wait()));
        same_step.wait();
        in_late_destructor(move || {
            let own = waker();
            same_step.wait();
            same_step.wait();
            own.wake();
            park(WaitKind::Park.wait()).unwrap();
            same_step.wait();
        });
    }

    #[test]
    fn any_number_of_destructors_can_wait_and_fork() {
        static FORKED: AtomicUsize = AtomicUsize::new(0);
        fn fork() {
            scope(|s| s.fork(|| sleep(MILLI / 10).map(|()| FORKED.fetch_add(1, SeqCst))).join())
                .unwrap();
        }
        macro_rules! register {
            ($($name:ident)*) => {{$(
                thread_local!(static $name: OnDrop = on_drop(fork));
                $name.with(|_| ());
            )*}};
        }
        passes_alone(&[], || {
            if cfg!(windows) {
                // There a destructor cannot start the runtime.
                fork();
                FORKED.store(0, SeqCst);
            }
            ends(|| register!(A B C D E F G H I J K L));
            assert_eq!(FORKED.load(SeqCst), 12);
        });
    }

    #[test]
    fn a_destructor_can_drop_a_runtime_and_waits_for_its_threads() {
        passes_alone(&[], || {
            let (runtime, drops) = (runtime(2), Drops::default());
            let token = drops.token();
            let sleeper = runtime.spawn(move || (sleep(HOUR), drop(token)));
            until(|| sleeper.thread().state() == thread::State::TimedWaiting);
            in_late_destructor(move || drop(runtime));
            assert_eq!(drops.count(), 1);
        });
    }

    #[test]
    #[cfg(windows)]
    fn what_needs_a_new_os_thread_fails_in_a_destructor_instead_of_hanging() {
        passes_alone(&[], || {
            in_late_destructor(|| {
                let error = Runtime::builder().build().unwrap_err().to_string();
                assert!(error.contains("thread-local's destructor"), "{error}");
            });
            runtime(1).run(|| ());
        });
    }

    /// On Windows, `exit` kills the subtasks before it runs any destructor.
    #[test]
    #[cfg(unix)]
    fn exiting_inside_a_scope_leaves_its_regions_to_the_subtasks() {
        thread_local!(static LATE: Cell<Option<OnDrop>> = const { Cell::new(None) });
        static CHECKS: AtomicUsize = AtomicUsize::new(0);
        let watch_subtask = || {
            // These take over any block that the thread's own state has just given up.
            let litter: Vec<_> = (1..8192).map(|size| vec![0x11_u8; size / 16]).collect();
            let before = CHECKS.load(SeqCst);
            while CHECKS.load(SeqCst) < before + 2 {
                std::thread::yield_now();
            }
            println!("the subtask runs on");
            std::hint::black_box(litter);
        };
        // A subtask that never waits looks at every region above it.
        let check_for_ever = || -> Result<(), Error> {
            while check_cancelled().is_ok() {
                CHECKS.fetch_add(1, SeqCst);
            }
            std::process::abort()
        };
        let exit_in_scope = move || {
            LATE.set(Some(on_drop(watch_subtask)));
            _ = scope(|s| -> Result<(), Error> {
                s.fork(check_for_ever);
                std::process::exit(0)
            });
        };
        let exit = in_child("exit", &[], || ends(exit_in_scope)).unwrap();
        assert!(exit.succeeded, "{exit:?}");
        // Elsewhere `exit` runs no thread-local's destructor.
        if cfg!(target_env = "gnu") {
            assert!(exit.stdout.contains("the subtask runs on"), "{exit:?}");
        }
    }
}

/// A continuation that yields inside a std thread-local's `with` keeps that borrow.
mod borrowed_thread_locals {
    use super::*;

    thread_local!(static BORROWED: RefCell<Option<Token>> = const { RefCell::new(None) });

    /// `resumed` is dropped if the body is ever resumed, and `value` with the thread-local.
    fn borrower(value: Token, resumed: Token) -> Continuation {
        suspended(move |yielder| {
            BORROWED.set(Some(value));
            BORROWED.with(|_| drop((yielder.suspend(()), resumed)));
        })
    }

    #[test]
    fn the_end_of_an_os_thread_does_not_resume_one_in_a_per_thread_variable() {
        per_thread!(static KEPT: Cell<Option<Continuation>> = Cell::new(None));
        let (values, resumes) = (Drops::default(), Drops::default());
        let (value, resumed) = (values.token(), resumes.token());
        ends(|| KEPT.set(Some(borrower(value, resumed))));
        assert_eq!((values.count(), resumes.count()), (1, 0));
    }

    #[test]
    fn another_thread_locals_destructor_can_neither_run_nor_unwind_it() {
        struct Runner(Continuation, mpsc::Sender<Option<RunError>>);
        impl Drop for Runner {
            fn drop(&mut self) {
                self.1.send(self.0.run(()).err()).unwrap();
            }
        }
        thread_local!(static KEPT: Cell<Option<Runner>> = const { Cell::new(None) });
        let (resumes, (sender, receiver)) = (Drops::default(), mpsc::channel());
        let (value, resumed) = (Drops::default().token(), resumes.token());
        ends(|| {
            check_cancelled().unwrap();
            KEPT.with(|kept| kept.set(Some(Runner(borrower(value, resumed), sender))));
        });
        assert!(matches!(receiver.recv(), Ok(Some(RunError::ThreadEnding))));
        assert_eq!(resumes.count(), 0);
    }

    #[test]
    fn a_carrier_keeps_its_thread_locals_for_a_forgotten_one_and_for_no_other() {
        for (dispose, dropped) in [(forget as fn(Continuation), 0), (drop, 1)] {
            let values = Drops::default();
            let (value, resumed) = (values.token(), Drops::default().token());
            ends(move || runtime(1).run(|| dispose(borrower(value, resumed))));
            assert_eq!(values.count(), dropped);
        }
    }
}

/// Subscribers are called inside every wait, so they are user code in the midst of the engine.
#[cfg(feature = "tracing")]
mod subscribers {
    use tracing::span::{Attributes, Id, Record};
    use tracing::{Event, Metadata, Subscriber};
    use tracing_core::span::Current;

    use super::*;

    /// Calls its function whenever it is asked for the current span.
    struct Meddler(fn());

    impl Subscriber for Meddler {
        fn current_span(&self) -> Current {
            self.0();
            Current::none()
        }
        fn enabled(&self, _: &Metadata<'_>) -> bool {
            true
        }
        fn new_span(&self, _: &Attributes<'_>) -> Id {
            Id::from_u64(1)
        }
        fn record(&self, _: &Id, _: &Record<'_>) {}
        fn record_follows_from(&self, _: &Id, _: &Id) {}
        fn event(&self, _: &Event<'_>) {}
        fn enter(&self, _: &Id) {}
        fn exit(&self, _: &Id) {}
    }

    per_thread!(static MEDDLES: Cell<bool> = Cell::new(false));

    fn with_subscriber(meddle: fn(), f: impl Fn() + Send + Sync + 'static) {
        passes_alone(&[], || {
            tracing::subscriber::set_global_default(Meddler(meddle)).unwrap();
            ends(|| simulated(f));
        });
    }

    #[test]
    fn a_panic_in_one_does_not_end_a_scopes_last_wait() {
        let meddle = || assert!(!MEDDLES.get());
        with_subscriber(meddle, || {
            let ended = AtomicBool::new(false);
            _ = catch_unwind(|| {
                scope(|s| -> Result<(), Error> {
                    s.fork(|| Ok(ended.swap(sleep(SECOND).is_ok(), SeqCst)));
                    MEDDLES.set(true);
                    Ok(())
                })
            });
            assert!(ended.into_inner());
        });
    }

    #[test]
    fn a_wait_in_one_neither_recurses_nor_loses_the_threads_wake_up() {
        let meddle = || {
            if MEDDLES.get() {
                sleep(MILLI).unwrap();
            }
        };
        with_subscriber(meddle, || {
            let quick = spawn(|| 7);
            MEDDLES.set(true);
            assert_eq!(quick.join().unwrap(), 7);
        });
    }
}
