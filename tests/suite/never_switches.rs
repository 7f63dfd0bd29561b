//! A call that never waits lets no neighbour run, even if it runs user code that does wait.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Wake, Waker};

use loomlet::channel::{Select, bounded, unbounded};
use loomlet::sync::Mutex;
use loomlet::testing::simulate;
use loomlet::{spawn, timeout, yield_now};

use crate::common::{HOUR, settle, simulated};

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
