//! A call that never waits lets no neighbour run, even if it runs user code that does wait.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Wake, Waker};

use loomlet::channel::{Select, bounded, unbounded};
use loomlet::sync::{Condvar, CountDownLatch, Mutex, OnceCell, RateLimiter, RwLock, Semaphore};
use loomlet::testing::simulate;
use loomlet::{CancelToken, Cancelled, VCompletableFuture, scope, spawn, timeout, yield_now};

use crate::common::{HOUR, in_child, settle, simulated};

/// Calls `f` more often than a thread's budget allows, beside a neighbour that must not get to run.
#[track_caller]
fn assert_never_switches(f: impl Fn() + Send + 'static) {
    let switches = simulate(0, move || {
        let turns = Arc::new(AtomicUsize::new(0));
        let counted = turns.clone();
        let neighbour = spawn(move || {
            while yield_now().is_ok() {
                counted.fetch_add(1, SeqCst);
            }
        });
        crate::common::until(|| turns.load(SeqCst) > 0);
        let before = turns.load(SeqCst);
        (0..300).for_each(|_| f());
        neighbour.cancel();
        turns.load(SeqCst) - before
    });
    assert_eq!(switches, 0);
}

struct OnWake<F>(F);

impl<F: Fn()> Wake for OnWake<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

fn waker(on_wake: impl Fn() + Send + Sync + 'static) -> Waker {
    Arc::new(OnWake(on_wake)).into()
}

/// Runs `f` while `future` is pending on a waker that yields, and checks that it was woken.
fn while_pending(future: impl Future, f: impl FnOnce()) {
    let wakes = Arc::new(AtomicUsize::new(0));
    let counted = wakes.clone();
    let waker = waker(move || _ = (yield_now(), counted.fetch_add(1, SeqCst)));
    let mut future = pin!(future);
    assert!(future.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    f();
    assert_eq!(wakes.load(SeqCst), 1);
}

#[test]
fn an_unbounded_send() {
    assert_never_switches(|| {
        let (sender, receiver) = unbounded();
        while_pending(receiver.recv_async(), || sender.send(1).unwrap());
    });
}

#[test]
fn the_tries_of_a_channel_and_closing_it() {
    assert_never_switches(|| {
        let (sender, receiver) = bounded(1);
        while_pending(receiver.recv_async(), || sender.try_send(1).unwrap());
        while_pending(sender.send_async(2), || _ = receiver.try_recv());
        while_pending(sender.send_async(3), || _ = Select::new().recv(&receiver, drop).try_now());
        while_pending(sender.send_async(4), || receiver.close());
        let (sender, receiver) = bounded::<()>(1);
        while_pending(receiver.recv_async(), || drop(sender));
    });
}

#[test]
fn a_send_that_can_wait_lets_a_waker_wait_and_loses_no_wake_up_to_it() {
    simulated(|| {
        let ((sender, receiver), lock) = (bounded(0), Arc::new(Mutex::new(0)));
        let (mut held, shared) = (lock.lock(), lock.clone());
        let waker = waker(move || *shared.lock() *= 2);
        let mut receive = pin!(receiver.recv_async());
        assert!(receive.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
        let sending = spawn(move || sender.send(7));
        settle();
        assert!(receive.poll(&mut Context::from_waker(&waker)).is_ready());
        settle();
        *held = 1;
        drop(held);
        assert_eq!(timeout(HOUR, || sending.join()).unwrap(), Ok(()));
        assert_eq!(*lock.lock(), 2);
    });
}

#[test]
fn tries_releases_notifications_and_cancels() {
    assert_never_switches(|| {
        let (mutex, lock, permits) = (Mutex::new(()), RwLock::new(()), Semaphore::new(1));
        drop((mutex.try_lock(), lock.try_read(), lock.try_write(), permits.try_acquire()));
        permits.add_permits(1);
        permits.close();
        assert!(RateLimiter::new(1, HOUR).try_acquire() && OnceCell::from(1).get().is_some());
        Condvar::new().notify_one();
        Condvar::new().notify_all();
        CountDownLatch::new(1).count_down();
        CancelToken::new().cancel();
        spawn(|| ()).cancel();
    });
}

#[test]
fn cancelling_and_dropping_a_future_that_a_waker_waits_for() {
    assert_never_switches(|| {
        let (mut promise, future) = VCompletableFuture::<()>::pending();
        let abandoned = std::future::poll_fn(|context| promise.poll_abandoned(context));
        while_pending(abandoned, || drop(future));

        let (_promise, future) = VCompletableFuture::<()>::pending();
        let future = std::cell::RefCell::new(future);
        let done = std::future::poll_fn(|context| pin!(&mut *future.borrow_mut()).poll(context));
        while_pending(done, || assert!(future.borrow().cancel()));
    });
}

struct YieldsToClone;

impl Clone for YieldsToClone {
    fn clone(&self) -> Self {
        _ = yield_now();
        Self
    }
}

#[test]
fn starting_a_thread_that_inherits_a_variable_whose_clone_yields() {
    loomlet::inheritable_per_thread!(static INHERITED: YieldsToClone = YieldsToClone);
    assert_never_switches(|| INHERITED.with(|_| drop(spawn(|| ()))));
    simulate(0, || {
        let started = AtomicUsize::new(0);
        INHERITED.with(|_| ());
        let forked = scope(|s| -> Result<_, Cancelled> {
            (0..300).for_each(|_| drop(s.fork(|| Ok(started.fetch_add(1, SeqCst)))));
            Ok(started.load(SeqCst))
        });
        assert_eq!(forked, Ok(0));
    });
}

#[test]
fn trying_to_join_a_shared_future_whose_value_yields_to_clone() {
    assert_never_switches(|| {
        let future = VCompletableFuture::completed(YieldsToClone).shared();
        assert!(future.clone().try_join().is_ok());
    });
}

#[test]
fn a_failure_hook_that_a_drop_runs_and_one_that_panics_loses_no_failure() {
    let exit = in_child("hook", &[], || {
        static CALLS: AtomicUsize = AtomicUsize::new(0);
        loomlet::set_failure_hook(|_, _| _ = (yield_now(), CALLS.fetch_add(1, SeqCst)));
        assert_never_switches(|| drop(VCompletableFuture::<()>::failed("unread")));
        assert_eq!(CALLS.load(SeqCst), 300);
        loomlet::set_failure_hook(|_, _| panic!("the hook broke"));
        drop(VCompletableFuture::<()>::failed("still reported"));
    });
    assert!(
        exit.as_ref().is_some_and(|it| it.succeeded && it.stderr.contains("still reported")),
        "{exit:?}"
    );
}

#[test]
fn printing_a_token_lets_the_writer_use_it() {
    struct Writer(CancelToken);
    impl std::fmt::Write for Writer {
        fn write_str(&mut self, _: &str) -> std::fmt::Result {
            yield_now().unwrap();
            self.0.cancel();
            Ok(())
        }
    }
    simulate(0, || {
        let token = CancelToken::new();
        std::fmt::write(&mut Writer(token.clone()), format_args!("{token:?}")).unwrap();
        assert!(token.is_cancelled());
    });
}
