//! Telling whether a connection is answering, receiving a head or idle, and limiting the last two.
//!
//! hyper notices that a client has left by reading from it. It stops reading while it holds bytes
//! that nobody wants yet, such as a pipelined request or an unread body. For that time, a timer has
//! the socket checked for a hang-up.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::Version;
use hyper::body::{Frame, SizeHint};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::Sleep;

use super::server::Server;
use crate::engine::Moment;

const SMALL_WRITE: usize = 1024;
const HANG_UP_CHECK_PERIOD: Duration = Duration::from_millis(500);

/// What has passed over one connection.
#[derive(Default)]
pub(super) struct Traffic {
    /// How many requests have begun, and how many have been answered in full or dropped.
    begun: AtomicU32,
    ended: AtomicU32,
    /// Whether bytes have come while no request was in flight.
    has_partial_head: AtomicBool,
    is_http2: AtomicBool,
    /// Whether a response is waiting for the client to read.
    is_write_blocked: AtomicBool,
    /// Whether the current poll of the connection has left a read waiting.
    is_reading: AtomicBool,
    /// Whether the next flush is to check for a hang-up. hyper flushes in every poll.
    is_hang_up_check_due: AtomicBool,
    /// Whether an HTTP/1.0 response is unfinished. Closing the connection would mark its end.
    is_cut: AtomicBool,
}

impl Traffic {
    pub(super) fn watch(self: &Arc<Self>, stream: TcpStream) -> WatchedStream {
        WatchedStream { stream, traffic: self.clone() }
    }

    pub(super) fn begin_request(self: &Arc<Self>, version: Version) -> InFlight {
        self.begun.store(self.begun.load(Relaxed).wrapping_add(1), Relaxed);
        self.has_partial_head.store(false, Relaxed);
        self.is_http2.store(version == Version::HTTP_2, Relaxed);
        InFlight { traffic: self.clone(), ends_by_closing: version == Version::HTTP_10 }
    }

    fn is_answering(&self) -> bool {
        self.begun.load(Relaxed) != self.ended.load(Relaxed) || self.is_write_blocked.load(Relaxed)
    }
}

/// A request that has not been answered in full.
pub(super) struct InFlight {
    traffic: Arc<Traffic>,
    ends_by_closing: bool,
}

impl InFlight {
    pub(super) fn until_sent(self, body: Body) -> WatchedBody {
        if self.ends_by_closing && body.size_hint().exact().is_none() {
            self.traffic.is_cut.store(true, Relaxed);
        }
        WatchedBody { body, _request: self }
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.traffic.ended.fetch_add(1, Relaxed);
    }
}

pub(super) struct WatchedBody {
    body: Body,
    _request: InFlight,
}

impl HttpBody for WatchedBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

pub(super) struct WatchedStream {
    stream: TcpStream,
    traffic: Arc<Traffic>,
}

impl WatchedStream {
    fn note_write<T>(&self, written: Poll<T>) -> Poll<T> {
        self.traffic.is_write_blocked.store(written.is_pending(), Relaxed);
        written
    }

    /// Whether the client has closed its side, even if bytes from it are still unread.
    #[cold]
    fn has_hung_up(&self, context: &mut Context<'_>) -> bool {
        let readiness = pin!(self.stream.ready(Interest::READABLE)).poll(context);
        matches!(readiness, Poll::Ready(Ok(ready)) if ready.is_read_closed())
    }
}

impl AsyncRead for WatchedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.stream).poll_read(context, buffer);
        self.traffic.is_reading.store(read.is_pending(), Relaxed);
        ready!(read)?;
        if !self.traffic.is_answering() && !self.traffic.is_http2.load(Relaxed) {
            self.traffic.has_partial_head.store(true, Relaxed);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for WatchedStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.note_write(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        // Copying a small response costs less than the kernel's longer path for `writev`.
        if slices.iter().map(|slice| slice.len()).sum::<usize>() <= SMALL_WRITE {
            let mut joined = io::Cursor::new([0; SMALL_WRITE]);
            let len = io::Write::write_vectored(&mut joined, slices)?;
            return self.poll_write(context, &joined.get_ref()[..len]);
        }
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.note_write(written)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.traffic.is_hang_up_check_due.load(Relaxed) {
            self.traffic.is_hang_up_check_due.store(false, Relaxed);
            if self.traffic.is_answering() && self.has_hung_up(context) {
                return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
            }
        }
        Pin::new(&mut self.stream).poll_flush(context)
    }

    /// hyper calls this only when a connection ends in good order.
    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.traffic.is_cut.store(false, Relaxed);
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

impl Drop for WatchedStream {
    /// Resets the connection if that is the only way to show the client that its body was cut.
    fn drop(&mut self) {
        if self.traffic.is_cut.load(Relaxed) {
            _ = socket2::SockRef::from(&self.stream).set_linger(Some(Duration::ZERO));
        }
    }
}

/// What a connection waits for, after how many requests.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaited {
    RestOfHead(u32),
    NextRequest(u32),
    /// It is answering, and hyper would not notice if the client left.
    HangUpCheck(u32),
}

/// Ends a connection that waits too long for a request, and times the checks for a hang-up.
///
/// The deadline moves with each request, but the timer is moved only when it fires or must fire sooner.
pub(super) struct IdleTimer<'a> {
    sleep: Pin<&'a mut Sleep>,
    /// When `sleep` ends, or `None` if it has not been polled since it was set.
    set_for: Option<Moment>,
    awaited: Option<(Awaited, Moment)>,
}

impl<'a> IdleTimer<'a> {
    pub(super) fn new(sleep: Pin<&'a mut Sleep>) -> Self {
        Self { sleep, set_for: None, awaited: None }
    }

    /// Ready if the connection should be closed. Call it after each poll of the connection.
    pub(super) fn poll(
        &mut self,
        traffic: &Traffic,
        settings: &Server,
        context: &mut Context<'_>,
    ) -> Poll<()> {
        let (is_answering, is_reading) = (traffic.is_answering(), traffic.is_reading.load(Relaxed));
        traffic.is_reading.store(false, Relaxed);
        if is_answering
            && (is_reading || settings.allows_half_close || traffic.is_http2.load(Relaxed))
        {
            self.awaited = None;
            return Poll::Pending;
        }
        let (awaited, limit) = match traffic.begun.load(Relaxed) {
            count if is_answering => (Awaited::HangUpCheck(count), HANG_UP_CHECK_PERIOD),
            count if count == 0 || traffic.has_partial_head.load(Relaxed) => {
                (Awaited::RestOfHead(count), settings.header_timeout)
            }
            count => (Awaited::NextRequest(count), settings.idle_timeout),
        };
        let known = self.awaited.filter(|(known, _)| *known == awaited);
        let (_, deadline) =
            *self.awaited.insert(known.unwrap_or_else(|| (awaited, Moment::after(limit))));
        while self.set_for.is_none_or(|set_for| deadline < set_for) || self.sleep.is_elapsed() {
            if deadline.has_passed() {
                if !is_answering {
                    return Poll::Ready(());
                }
                self.awaited = None;
                traffic.is_hang_up_check_due.store(true, Relaxed);
                context.waker().wake_by_ref();
                break;
            }
            self.sleep.set(tokio::time::sleep(deadline.since(Moment::now())));
            self.set_for = Some(deadline);
            // tokio's budget must not keep the timer from being registered.
            _ = Pin::new(&mut tokio::task::unconstrained(self.sleep.as_mut())).poll(context);
        }
        Poll::Pending
    }
}
