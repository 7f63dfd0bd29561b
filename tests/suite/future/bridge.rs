//! Waiting for async code, and being awaited by it.

use std::cell::Cell;
use std::future::{pending, poll_fn};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_core::{FusedFuture, Stream};
use loomlet::future::block_on_stream;
use loomlet::{CancelReason, VCompletableFuture as Future, block_on, sleep, spawn, timeout};

use super::{Log, after, endless};
use crate::common::*;

#[test]
fn a_blocked_on_future_may_borrow_and_need_not_be_send() {
    simulated(|| {
        let local = Rc::new(Cell::new(0));
        block_on(async {
            local.set(after(HOUR, Ok(1)).await.unwrap() + spawn(|| 2).await.unwrap())
        })
        .unwrap();
        assert_eq!(local.get(), 3);
    });
}

#[test]
fn cancellation_drops_the_future() {
    simulated(|| {
        let drops = Drops::default();
        let token = drops.token();
        let waited = timeout(SECOND, || block_on(async { (pending::<()>().await, token) }));
        assert!(waited.unwrap_err().is_timeout());
        assert_eq!(drops.count(), 1);
        assert!(timeout(Duration::ZERO, || block_on(async { unreachable!() })).is_err());
    });
}

#[test]
fn a_wake_up_survives_a_poll_that_waits() {
    simulated(|| {
        let mut quick = after(SECOND, Ok(1));
        let polled = block_on(poll_fn(|context| {
            let polled = Pin::new(&mut quick).poll(context);
            sleep(HOUR).unwrap();
            polled
        }));
        assert_eq!(polled.unwrap().unwrap(), 1);
    });
}

#[test]
fn a_future_that_wakes_itself_lets_others_run_and_can_be_cancelled() {
    runtime(1).run(|| {
        let spinner = spawn(|| {
            block_on(poll_fn(|context| {
                context.waker().wake_by_ref();
                Poll::<()>::Pending
            }))
        });
        sleep(MILLI).unwrap();
        spinner.cancel();
        assert!(spinner.join().unwrap().is_err());
    });
}

#[test]
fn an_awaited_future_is_fused_and_says_so_if_read_again() {
    let mut future = Future::completed(1);
    assert!(!future.is_terminated());
    assert_eq!(block_on(&mut future).unwrap().unwrap(), 1);
    assert!(future.is_terminated() && future.is_done());
    assert!(misuse(|| future.join()).contains("already given its result"));
}

/// Gives each number after a second.
struct Ticks(std::ops::Range<u8>, Option<Future<()>>);

impl Stream for Ticks {
    type Item = u8;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<u8>> {
        let tick = self.1.get_or_insert_with(|| after(SECOND, Ok(())));
        Pin::new(tick).poll(context).map(|_| (self.1.take(), self.0.next()).1)
    }
}

#[test]
fn a_stream_reads_as_an_iterator_that_loses_nothing_to_a_cancel() {
    simulated(|| {
        let mut items = block_on_stream(Ticks(0..3, None));
        let early: Vec<_> = timeout(SECOND + MILLI, || items.by_ref().collect());
        assert_eq!(early, [Ok(0), Err(CancelReason::Deadline.into())]);
        assert_eq!(items.collect::<Vec<_>>(), [Ok(1), Ok(2)]);
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tokio_task_awaits_threads_and_futures() {
    let task = tokio::spawn(async {
        let thread = spawn(|| sleep(MILLI).map(|()| 1)).cancel_on_drop();
        thread.await.unwrap().unwrap() + after(MILLI, Ok(2)).cancel_on_drop().await.unwrap()
    });
    assert_eq!(task.await.unwrap(), 3);
}

#[tokio::test]
async fn a_tokio_timeout_cancels_work_that_asked_for_it() {
    let (report, stopped) = tokio::sync::oneshot::channel();
    let thread = spawn(move || report.send(sleep(Duration::MAX)));
    assert!(tokio::time::timeout(MILLI, thread.cancel_on_drop()).await.is_err());
    assert!(stopped.await.unwrap().is_err());

    let (promise, future) = Future::<u8>::pending();
    assert!(tokio::time::timeout(MILLI, future.then_run(|| ()).cancel_on_drop()).await.is_err());
    assert!(promise.is_abandoned());
}

#[test]
fn dropping_an_awaited_future_cancels_it_only_on_request() {
    simulated(|| {
        let log = Log::new();
        timeout(SECOND, || block_on(endless::<u8>(&log))).unwrap_err();
        settle();
        assert!(log.take().is_empty());
        timeout(SECOND, || block_on(endless::<u8>(&log).cancel_on_drop())).unwrap_err();
        settle();
        assert_eq!(log.take(), [CancelReason::Requested]);
    });
}

#[cfg(feature = "tokio")]
#[test]
fn tokio_sockets_and_timers_interleave_on_one_carrier() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpStream};

    let runtime =
        loomlet::Runtime::builder().parallelism(1).start_tokio().unwrap().build().unwrap();
    let exchange = || -> Result<u8, loomlet::Error> {
        let listener = block_on(TcpListener::bind("127.0.0.1:0"))??;
        let address = listener.local_addr()?;
        loomlet::scope(|s| {
            s.fork(|| {
                let (mut socket, _) = block_on(listener.accept())??;
                block_on(tokio::time::sleep(MILLI))?;
                Ok(block_on(socket.write_u8(7))??)
            });
            let mut socket = block_on(TcpStream::connect(address))??;
            Ok(block_on(socket.read_u8())??)
        })
    };
    assert_eq!(runtime.run(exchange).unwrap(), 7);
    let late = runtime.run(|| timeout(MILLI, || block_on(tokio::time::sleep(HOUR))));
    assert!(late.unwrap_err().is_timeout());
}

#[cfg(feature = "tokio")]
#[test]
fn the_default_runtime_can_use_a_programs_own_tokio() {
    passes_alone(&[], || {
        let tokio = tokio::runtime::Runtime::new().unwrap();
        loomlet::Runtime::builder().tokio(tokio.handle().clone()).build_default().unwrap();
        spawn(|| block_on(tokio::time::sleep(MILLI))).join().unwrap().unwrap();
    });
}

#[test]
fn a_future_that_keeps_waking_itself_is_cancelled_on_both_kinds_of_thread() {
    let check = || {
        let (token, mut polls) = (loomlet::CancelToken::new(), 0);
        let restless = poll_fn(|context| {
            polls += 1;
            token.cancel();
            context.waker().wake_by_ref();
            if polls == 1 { Poll::Pending } else { Poll::Ready(()) }
        });
        assert!(token.run(|| block_on(restless)).is_err());
    };
    check();
    spawn(check).join().unwrap();
}
