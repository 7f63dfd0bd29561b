//! Permits, locks, futures and channels, through their public calls.

use std::sync::Arc;

use loom::thread::JoinHandle;

use super::{Drops, Note, join, model, os_thread};
use crate::channel::{self, Select};
use crate::engine::task::stall_hook::bypass_all_waiters;
use crate::engine::wake::os_threads::OsThreadEntry;
use crate::engine::{Context, Region, waker};
use crate::sync::{Mutex, Semaphore};
use crate::{CancelReason, VCompletableFuture};

/// Runs `f` on this thread, while another cancels it.
fn against_cancel<R>(f: impl FnOnce() -> R) -> R {
    let region = Arc::new(Region::new());
    let cancelled = region.clone();
    let canceller = os_thread(move || cancelled.cancel(CancelReason::Requested));
    let result = region.isolate(f);
    join(canceller);
    result
}

/// Starts an OS thread with its own clone of `shared`.
fn with<S: Clone + Send + 'static, T: Send + 'static>(
    shared: &S,
    f: impl FnOnce(S) -> T + Send + 'static,
) -> JoinHandle<T> {
    let shared = shared.clone();
    os_thread(|| f(shared))
}

#[test]
fn a_permit_granted_against_a_cancel_is_kept_or_left() {
    model(2, || {
        let permits = Arc::new(Semaphore::new(0));
        let giver = with(&permits, |permits| permits.add_permits(1));
        let taken = against_cancel(|| permits.acquire().map(|permit| permit.forget()).is_ok());
        join(giver);
        assert_eq!((permits.available_permits(), permits.queue_length()), (usize::from(!taken), 0));
    });
}

#[test]
fn a_cancelled_waiter_lets_the_next_have_its_permit() {
    model(2, || {
        let permits = Arc::new(Semaphore::new(1));
        let modest = with(&permits, |permits| permits.acquire().is_ok());
        assert!(against_cancel(|| permits.acquire_many(2).is_err()));
        assert!(join(modest));
    });
}

#[test]
fn a_permit_orders_its_holders() {
    model(3, || {
        let shared = (Arc::new(Semaphore::new(1)), Note::default());
        let hold = |(permits, note): (Arc<Semaphore>, Note)| {
            // A park that ends early sees the grant without the ordering of a wake-up.
            waker().wake();
            let _permit = permits.acquire().unwrap();
            note.bump()
        };
        let other = with(&shared, hold);
        assert_eq!(hold(shared.clone()) + join(other), 3);
    });
}

#[test]
fn a_lock_passes_on_against_a_cancel() {
    model(2, || {
        let lock = Arc::new(Mutex::new(Note::default()));
        let other = with(&lock, |lock| lock.lock().bump());
        let locked = against_cancel(|| lock.lock_cancellable().map(|note| note.bump()).is_ok());
        join(other);
        assert_eq!(lock.try_lock().unwrap().read(), 1 + u32::from(locked));
    });
}

#[test]
fn a_future_completing_against_attach_runs_each_stage_once() {
    model(4, || {
        let (promise, future) = VCompletableFuture::pending();
        let completer = os_thread(|| promise.complete(Note::default()));
        let stage = |note: Note| (note.bump(), note).1;
        assert_eq!(future.then_apply(stage).then_apply(stage).join().unwrap().read(), 2);
        join(completer);
    });
}

#[test]
fn a_future_completing_against_cancel_has_one_outcome() {
    model(4, || {
        let (drops, (promise, future)) = (Drops::default(), VCompletableFuture::pending());
        let completer = with(&drops, |drops| promise.complete(drops.value()));
        let future = future.then_apply(|value| value);
        let was_cancelled = future.cancel();
        let future = future.handle(|outcome| outcome.is_err());
        join(completer);
        assert_eq!((future.join().unwrap(), drops.count()), (was_cancelled, 1));
    });
}

#[test]
fn a_cancel_follows_a_future_into_the_one_it_composes() {
    model(4, || {
        let (promise, future) = VCompletableFuture::pending();
        let (inner_promise, inner) = VCompletableFuture::<()>::pending();
        let future = future.then_compose(|()| inner);
        let completer = os_thread(|| promise.complete(()));
        assert!(future.cancel());
        join(completer);
        assert!(inner_promise.is_abandoned() && future.join().is_err());
    });
}

#[test]
fn an_item_sent_against_a_cancel_is_received_or_kept() {
    model(2, || {
        let (drops, (sender, receiver)) = (Drops::default(), channel::bounded(1));
        let giver = with(&drops, move |drops| assert!(sender.send(drops.value()).is_ok()));
        let received = against_cancel(|| receiver.recv().is_ok());
        join(giver);
        assert_eq!((receiver.len(), drops.count()), (usize::from(!received), received.into()));
    });
}

#[test]
fn a_select_takes_one_of_two_items() {
    model(2, || {
        let channels = [channel::bounded(1), channel::bounded(1)];
        let givers = channels.each_ref().map(|(sender, _)| {
            with(sender, |sender| assert!(sender.send(Drops::default().value()).is_ok()))
        });
        let [(_, left), (_, right)] = &channels;
        let select = Select::new().recv(left, |got| got.is_ok()).recv(right, |got| got.is_ok());
        assert_eq!(select.wait(), Ok(true));
        givers.into_iter().for_each(join);
        assert_eq!(left.len() + right.len(), 1);
    });
}

#[test]
fn two_selects_agree_on_one_exchange() {
    model(3, || {
        let (there, back) = (channel::bounded(0), channel::bounded(0));
        let exchange = |(to, from): (channel::Sender<()>, channel::Receiver<()>)| {
            let mut item = Some(());
            let select = Select::new().send(&to, &mut item, |sent| sent.map(|()| true).unwrap());
            select.recv(&from, |got| got.map(|()| false).unwrap()).wait().unwrap()
        };
        let other = with(&(back.0.clone(), there.1.clone()), exchange);
        assert_ne!(exchange((there.0.clone(), back.1.clone())), join(other));
    });
}

#[test]
fn a_permit_against_a_close_and_a_cancel_is_kept_or_left() {
    model(2, || {
        let permits = Arc::new(Semaphore::new(0));
        let closer = with(&permits, |permits| (permits.add_permits(1), permits.close()));
        let taken = against_cancel(|| permits.acquire().map(|permit| permit.forget()).is_ok());
        join(closer);
        assert_eq!((permits.available_permits(), permits.queue_length()), (usize::from(!taken), 0));
    });
}

/// The waiter is in truth running, so it races with the revoking of its grant.
#[test]
fn a_permit_is_held_once_though_its_waiter_is_taken_for_stuck() {
    model(2, || {
        let permits = Arc::new(Semaphore::new(0));
        let watchdog = bypassing(&permits, |permits| permits.add_permits(1));
        permits.acquire().unwrap().forget();
        join(watchdog).stall_level.end();
        assert_eq!((permits.available_permits(), permits.queue_length()), (0, 0));
    });
}

#[test]
fn a_lock_orders_its_holders_though_a_waiter_is_taken_for_stuck() {
    model(3, || {
        let lock = Arc::new(Mutex::new(Note::default()));
        let watchdog = bypassing(&lock, |lock| _ = lock.lock().bump());
        lock.lock().bump();
        join(watchdog).stall_level.end();
        assert_eq!(lock.try_lock().unwrap().read(), 2);
    });
}

/// Starts an OS thread that runs `f`, has the calling thread's wait bypassed, and gives its entry.
fn bypassing<S: Clone + Send + 'static>(
    shared: &S,
    f: fn(S),
) -> JoinHandle<&'static OsThreadEntry> {
    let entry = Context::with(|context| OsThreadEntry::get(context.key.os_thread())).unwrap();
    with(shared, move |shared| {
        f(shared);
        bypass_all_waiters(entry);
        entry
    })
}
