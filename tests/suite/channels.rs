//! Channels, `Select`, and channels in async code.

use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, RawWaker, RawWakerVTable, Wake, Waker};
use std::time::Duration;

use futures_core::{FusedStream, Stream};
use loomlet::channel::{
    Receiver, RecvError, Select, SendError, Sender, TryRecvError, TrySendError, bounded, unbounded,
};
use loomlet::{Error, JoinHandle, scope, sleep, spawn, timeout, yield_now};

use crate::common::{Drops, HOUR, SECOND, misuse, runtime, settle, simulated};

/// Starts `f`, and lets it run until it waits.
fn waiting<T: Send + 'static>(f: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    let thread = spawn(f);
    settle();
    thread
}

fn sending(sender: &Sender<u32>, item: u32) -> JoinHandle<Result<(), SendError<u32>>> {
    let sender = sender.clone();
    waiting(move || sender.send(item))
}

fn receiving(receiver: &Receiver<u32>) -> JoinHandle<Result<u32, RecvError>> {
    let receiver = receiver.clone();
    waiting(move || receiver.recv())
}

#[test]
fn a_full_or_empty_channel_refuses_a_try_and_a_timeout_changes_nothing() {
    simulated(|| {
        let (sender, receiver) = bounded(2);
        assert_eq!(receiver.try_recv(), Err(TryRecvError::Empty));
        assert!(Error::from(timeout(SECOND, || receiver.recv()).unwrap_err()).is_timeout());
        (1..=2).for_each(|item| sender.send(item).unwrap());
        assert_eq!(sender.try_send(3), Err(TrySendError::Full(3)));
        let late = timeout(SECOND, || sender.send(4)).unwrap_err();
        assert!(Error::from(late).is_timeout());
        assert_eq!((late.into_inner(), sender.len(), sender.capacity()), (4, 2, Some(2)));
        assert_eq!(Vec::from_iter(receiver.try_iter()), [1, 2]);
    });
}

#[test]
fn a_cancelled_caller_moves_no_item_even_if_it_need_not_wait() {
    let (sender, receiver) = unbounded();
    sender.send(1).unwrap();
    timeout(Duration::ZERO, || {
        assert!(matches!(sender.send(2), Err(SendError::Cancelled(2, _))));
        assert!(matches!(receiver.recv(), Err(RecvError::Cancelled(_))));
        assert!(Select::new().recv(&receiver, drop).wait().is_err());
        assert!(matches!(Vec::from_iter(&receiver)[..], [Err(_)]));
    });
    assert_eq!(Vec::from_iter(receiver.try_iter()), [1]);
}

#[test]
fn waiters_are_served_in_arrival_order_and_any_can_leave() {
    simulated(|| {
        for (capacity, leaver) in [(0, 0), (0, 2), (1, 0), (1, 2)] {
            let (sender, receiver) = bounded(capacity);
            let mut receivers = Vec::from_iter((0..4).map(|_| receiving(&receiver)));
            receivers.remove(leaver).cancel();
            settle();
            receivers.push(receiving(&receiver));
            (0..4).for_each(|item| sender.try_send(item).unwrap());
            let received = receivers.into_iter().map(|thread| thread.join().unwrap().unwrap());
            assert_eq!(Vec::from_iter(received), [0, 1, 2, 3]);

            let senders = Vec::from_iter((0..4).map(|item| sending(&sender, item)));
            senders[2].cancel();
            settle();
            assert_eq!(Vec::from_iter(receiver.try_iter()), [0, 1, 3]);
        }
    });
}

#[test]
fn a_rendezvous_stores_nothing() {
    simulated(|| {
        let (sender, receiver) = bounded(0);
        assert_eq!(sender.try_send(1), Err(TrySendError::Full(1)));
        let put = sending(&sender, 2);
        sleep(HOUR).unwrap();
        assert!(!put.is_finished() && receiver.is_empty());
        assert_eq!(receiver.recv(), Ok(2));
        assert_eq!(put.join().unwrap(), Ok(()));
    });
}

#[test]
fn an_operation_that_took_effect_succeeds_though_a_cancel_raced_it() {
    simulated(|| {
        let (sender, receiver) = bounded(0);
        let (first, take) = (receiving(&receiver), receiving(&receiver));
        first.cancel();
        sender.try_send(1).unwrap();
        assert_eq!(first.join().unwrap(), Ok(1));
        sender.try_send(2).unwrap();
        take.cancel();
        assert_eq!(take.join().unwrap(), Ok(2));

        let put = sending(&sender, 3);
        put.cancel();
        assert_eq!(receiver.try_recv(), Ok(3));
        assert_eq!(put.join().unwrap(), Ok(()));
    });
}

#[test]
fn an_item_that_comes_with_nested_deadlines_is_received_or_stays() {
    simulated(|| {
        let (sender, receiver) = bounded(1);
        spawn(move || sleep(SECOND).map(|()| sender.try_send(7)));
        let received = timeout(SECOND, || timeout(SECOND, || receiver.recv()));
        settle();
        assert_eq!(Vec::from_iter(received.into_iter().chain(receiver.try_iter())), [7]);
    });
}

#[test]
fn closing_wakes_all_gives_items_back_and_lets_the_buffer_drain() {
    simulated(|| {
        let (sender, receiver) = bounded(1);
        sender.send(1).unwrap();
        let senders = [2, 3].map(|item| sending(&sender, item));
        receiver.close();
        assert_eq!(senders.map(|put| put.join().unwrap()), [2, 3].map(SendError::Closed).map(Err));
        assert_eq!(sender.try_send(4), Err(TrySendError::Closed(4)));
        assert_eq!(Vec::from_iter(&receiver), [Ok(1)]);
        assert_eq!(receiver.try_recv(), Err(TryRecvError::Closed));

        let (sender, receiver) = unbounded();
        let receivers = [(); 3].map(|()| receiving(&receiver));
        drop(sender.clone());
        assert!(!receiver.is_closed());
        drop(sender);
        assert_eq!(receivers.map(|take| take.join().unwrap()), [Err(RecvError::Closed); 3]);
    });
}

#[test]
fn the_last_receiver_drops_the_buffer_outside_the_lock() {
    struct Reply(#[expect(dead_code)] Sender<Reply>, #[expect(dead_code)] crate::common::Token);
    let (drops, (sender, receiver)) = (Drops::default(), unbounded());
    sender.send(Reply(sender.clone(), drops.token())).unwrap();
    drop(receiver);
    assert!(drops.count() == 1 && sender.is_closed());
}

#[test]
fn a_failing_child_cancels_a_body_that_waits_for_its_item() {
    simulated(|| {
        let (_sender, receiver) = bounded::<u32>(1);
        let result = scope(|s| -> Result<u32, Error> {
            s.fork(|| sleep(SECOND).map_err(Error::from).and(Err::<(), _>(Error::new("broke"))));
            Ok(receiver.recv()?)
        });
        assert_eq!(result.unwrap_err().to_string(), "broke");
    });
}

#[test]
fn a_loop_that_never_waits_lets_its_neighbours_run() {
    runtime(1).run(|| {
        let (sender, receiver) = bounded(1_000_000);
        spawn(move || receiver.close());
        assert!((0..100_000).any(|item| sender.send(item).is_err()));
    });
}

#[test]
fn thousands_of_threads_share_a_small_pool_of_items() {
    runtime(2).run(|| {
        let (give, take) = bounded(50);
        (0..50).for_each(|item| give.send(item).unwrap());
        let borrow = || -> Result<(), Error> {
            let item = take.recv()?;
            yield_now()?;
            Ok(give.send(item)?)
        };
        let fork_all = scope(|s| -> Result<(), Error> {
            (0..2000).for_each(|_| drop(s.fork(|| (0..3).try_for_each(|_| borrow()))));
            Ok(())
        });
        fork_all.unwrap();
        let mut items = Vec::from_iter(take.try_iter());
        items.sort_unstable();
        assert_eq!(items, Vec::from_iter(0..50));
    });
}

#[test]
fn select_takes_one_of_two_items_that_come_together() {
    simulated(|| {
        let [(one, first), (two, second)] = [bounded(1), bounded(1)];
        let both = (first.clone(), second.clone());
        let select = waiting(move || {
            Select::new().recv(&both.0, Result::unwrap).recv(&both.1, Result::unwrap).wait()
        });
        two.try_send(2).unwrap();
        one.try_send(1).unwrap();
        select.cancel();
        assert_eq!(select.join().unwrap(), Ok(2));
        assert_eq!((first.try_recv(), second.try_recv()), (Ok(1), Err(TryRecvError::Empty)));
    });
}

#[test]
fn select_keeps_unsent_items_and_never_meets_itself() {
    simulated(|| {
        let ((sender, receiver), (other, taker)) = (bounded(0), bounded(0));
        let (mut first, mut second) = (Some(1), Some(2));
        let alone = Select::new().send(&sender, &mut first, drop).recv(&receiver, drop);
        assert!(timeout(SECOND, || alone.wait()).is_err());
        let taken = spawn(move || sleep(SECOND).map(|()| taker.recv()));
        let select = Select::new().send(&sender, &mut first, |_| 'a');
        assert_eq!(select.send(&other, &mut second, |_| 'b').wait(), Ok('b'));
        assert_eq!((first, second, taken.join().unwrap()), (Some(1), None, Ok(Ok(2))));
        assert_eq!(receiver.try_recv(), Err(TryRecvError::Empty));

        spawn(move || sleep(SECOND).map(|()| drop(receiver)));
        let closed = Select::new().send(&sender, &mut first, |sent| sent).wait();
        assert_eq!(closed, Ok(Err(SendError::Closed(1))));
    });
}

#[test]
fn select_picks_at_random_unless_biased() {
    simulated(|| {
        let (sender, receiver) = unbounded();
        let select = || Select::new().recv(&receiver, |_| 0).recv(&receiver, |_| 1);
        assert_eq!(select().try_now(), None);
        (0..400).for_each(|_| sender.send(()).unwrap());
        let seconds: u32 = (0..200).map(|_| select().wait().unwrap()).sum();
        assert!((60..140).contains(&seconds), "{seconds}");
        assert!((0..200).all(|_| select().biased().try_now() == Some(0)));
    });
    assert!(misuse(|| Select::<()>::new().wait()).contains("no cases"));
}

/// Senders and receivers of every kind race each other and their own deadlines.
#[test]
fn every_item_arrives_once_under_real_races() {
    const EACH: u64 = 1500;
    let brief = |turn: u64| Duration::from_micros(turn % 40);
    for capacity in [0, 1, 8] {
        let [(left, from_left), (right, from_right)] = [bounded(capacity), bounded(capacity)];
        let produce = |id: u64| {
            let (left, right) = (left.clone(), right.clone());
            move || {
                for number in id * EACH..(id + 1) * EACH {
                    let mut item = Some(Box::new(number));
                    for turn in number.. {
                        timeout(brief(turn), || match turn % 3 {
                            0 => {
                                item =
                                    left.send(item.take().unwrap()).err().map(SendError::into_inner)
                            }
                            _ => _ = Select::new().send(&right, &mut item, Result::unwrap).wait(),
                        });
                        if item.is_none() {
                            break;
                        }
                    }
                }
            }
        };
        let consume = || {
            let (left, right) = (from_left.clone(), from_right.clone());
            move || {
                let mut got: Vec<Box<u64>> = Vec::new();
                for turn in (0..).take_while(|_| !left.is_closed()) {
                    let both = Select::new().recv(&left, Result::ok).recv(&right, Result::ok);
                    got.extend(timeout(brief(turn), || match turn % 3 {
                        0 => left.recv().ok(),
                        _ => both.wait().ok().flatten(),
                    }));
                }
                got
            }
        };
        let carriers = runtime(2);
        let (outside, outside_got) =
            (std::thread::spawn(produce(0)), std::thread::spawn(consume()));
        let (producers, consumers) = ([1, 2].map(produce), [consume(), consume()]);
        let (producers, consumers) = carriers.run(|| (producers.map(spawn), consumers.map(spawn)));
        outside.join().unwrap();
        producers.into_iter().for_each(|producer| producer.join().unwrap());
        left.close();
        let mut got = outside_got.join().unwrap();
        got.extend(consumers.into_iter().flat_map(|consumer| consumer.join().unwrap()));
        got.extend(from_left.try_iter().chain(from_right.try_iter()));
        got.sort_unstable();
        assert!(got.into_iter().map(|item| *item).eq(0..3 * EACH));
    }
}

/// Counts its wake-ups, and uses a channel each time, which would hang under that channel's lock.
struct Task(AtomicUsize, Sender<u32>);

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
        self.1.len();
    }
}

impl Task {
    fn new(sender: &Sender<u32>) -> Arc<Self> {
        Arc::new(Self(AtomicUsize::new(0), sender.clone()))
    }

    fn poll<F: Future>(self: &Arc<Self>, future: Pin<&mut F>) -> Poll<F::Output> {
        future.poll(&mut Context::from_waker(&Waker::from(self.clone())))
    }

    fn next(self: &Arc<Self>, stream: &mut (impl Stream<Item = u32> + Unpin)) -> Poll<Option<u32>> {
        self.poll(pin!(std::future::poll_fn(|context| Pin::new(&mut *stream).poll_next(context))))
    }

    fn wakes(&self) -> usize {
        self.0.load(SeqCst)
    }
}

#[test]
fn a_stream_that_is_dropped_after_its_wake_up_passes_the_item_on() {
    let (sender, receiver) = bounded(1);
    let [mut first, mut second] = [receiver.clone(), receiver].map(Receiver::into_stream);
    let tasks = [Task::new(&sender), Task::new(&sender)];
    assert!(tasks[0].next(&mut first).is_pending() && tasks[1].next(&mut second).is_pending());
    sender.send(7).unwrap();
    assert_eq!([tasks[0].wakes(), tasks[1].wakes()], [1, 0]);
    drop(first);
    assert_eq!((tasks[1].wakes(), tasks[1].next(&mut second)), (1, Poll::Ready(Some(7))));
    assert!(tasks[1].next(&mut second).is_pending());
    sender.close();
    assert_eq!((tasks[1].wakes(), tasks[1].next(&mut second)), (2, Poll::Ready(None)));
    assert!(second.is_terminated());
}

#[test]
fn an_async_send_follows_its_latest_waker_and_withdraws_when_dropped() {
    let (sender, receiver) = bounded(0);
    let (old, new) = (Task::new(&sender), Task::new(&sender));
    assert!(old.poll(pin!(sender.send_async(1))).is_pending());
    let mut send = pin!(sender.send_async(2));
    assert!(old.poll(send.as_mut()).is_pending() && new.poll(send.as_mut()).is_pending());
    assert_eq!(Vec::from_iter(receiver.try_iter()), [2]);
    assert_eq!((old.wakes(), new.wakes(), new.poll(send)), (0, 1, Poll::Ready(Ok(()))));

    let mut send = pin!(sender.send_async(3));
    assert!(old.poll(send.as_mut()).is_pending());
    drop(receiver);
    assert_eq!(old.poll(send), Poll::Ready(Err(SendError::Closed(3))));
}

#[test]
fn async_tasks_and_threads_meet_at_a_rendezvous() {
    let tokio = tokio::runtime::Runtime::new().unwrap();
    let (sender, receiver) = bounded(0);
    let copy = sender.clone();
    spawn(move || (0..2000).try_for_each(|item| copy.send(item)));
    tokio.spawn(async move {
        for item in 2000..4000 {
            sender.send_async(item).await.unwrap();
        }
    });
    let mut got = tokio.block_on(async {
        let mut got = Vec::new();
        while let Ok(item) = receiver.recv_async().await {
            got.push(item);
        }
        got
    });
    got.sort_unstable();
    assert_eq!(got, Vec::from_iter(0..4000));
}

/// A send clones its waker between finding the channel full and joining the queue.
#[test]
#[allow(unsafe_code)]
fn an_async_send_ends_when_room_comes_just_as_it_is_about_to_wait() {
    static CHANNEL: LazyLock<(Sender<u32>, Receiver<u32>)> = LazyLock::new(|| bounded(1));
    static MAKES_ROOM: RawWakerVTable = RawWakerVTable::new(clone, |_| (), |_| (), |_| ());
    fn clone(data: *const ()) -> RawWaker {
        assert_eq!(CHANNEL.1.try_recv(), Ok(1));
        RawWaker::new(data, &MAKES_ROOM)
    }
    // SAFETY: the table's functions never read the data, and may run on any thread.
    let waker = unsafe { Waker::new(std::ptr::null(), &MAKES_ROOM) };
    CHANNEL.0.send(1).unwrap();
    let sent = pin!(CHANNEL.0.send_async(2)).poll(&mut Context::from_waker(&waker));
    assert_eq!((sent, CHANNEL.1.try_recv()), (Poll::Ready(Ok(())), Ok(2)));
}
