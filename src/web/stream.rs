//! A response's body that a virtual thread writes.

use std::io::{self, ErrorKind, Write};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker, ready};

use axum::body::{Body, Bytes, HttpBody};
use hyper::body::Frame;

use super::lease::Lease;
use crate::engine::{self, Region, SpawnOptions};
use crate::future::CancelOnDrop;
use crate::lowlevel::{Bindings, WaitKind, checkpoint, wait_for};
use crate::{BoxError, Error, JoinHandle, check_cancelled, thread};

/// A writer waits while this many bytes have not been taken by the connection.
const BUFFER: usize = 64 << 10;

/// A body that `write` produces, on a virtual thread that has the caller's scoped values, deadline,
/// `tracing` span and name.
///
/// What is written is sent as soon as the connection takes it, so there is no need to flush. Writes
/// wait while the client is slow. If `write` fails or panics, the response is aborted, so that the
/// client cannot take the part that it got for the whole.
///
/// Up to 64 KiB are buffered before a write waits.
///
/// ```
/// use std::io::Write;
/// use axum::{Router, body::Body, routing::get};
/// use loomlet::web;
///
/// fn export() -> Body {
///     web::stream(|out| {
///         for id in 0..1_000_000 {
///             writeln!(out, "{id},tea")?;
///         }
///         Ok(())
///     })
/// }
///
/// let router: Router = Router::new().route("/items.csv", get(web::handler(export)));
/// ```
///
/// # Cancellation
///
/// The thread is cancelled when the client goes away, or the body is dropped. A `write` that ends
/// after the deadline counts as failed, whatever it returns. For a body that should outlast the
/// request's deadline, call this function inside a [`shield`](crate::shield).
#[track_caller]
pub fn stream(
    write: impl FnOnce(&mut BodyWriter) -> Result<(), BoxError> + Send + 'static,
) -> Body {
    let (pipe, bindings, deadline) =
        (Arc::<Pipe>::default(), Bindings::current(), engine::deadline());
    let (mut writer, site) = (BodyWriter(pipe.clone()), std::panic::Location::caller());
    let lease = Lease::current();
    let produce = move || {
        let _lease = lease;
        // A loop that ends at any error, or a `BufWriter`'s drop, hides a cancel and cuts the body.
        let write = || write(&mut writer).map_err(Error::new).and_then(|()| Ok(check_cancelled()?));
        let written = bindings.run(|| Region::nested(deadline, write));
        // The client learns only that the body was cut, so the cause goes to the failure hook.
        let was_wanted = !writer.0.lock().is_dropped;
        if was_wanted && let Err(error) = &written {
            crate::unhandled::report(error, site);
        }
        written
    };
    let options = SpawnOptions::for_request(site, thread::current().name().map(Into::into));
    let (thread, handle) = JoinHandle::prepare(options, produce);
    thread.start();
    Body::new(Reader { pipe, thread: Some(handle.cancel_on_drop()), failure: None })
}

#[derive(Debug, Default)]
struct Pipe(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    bytes: Vec<u8>,
    is_dropped: bool,
    /// Whichever side waits for the other. They never both do.
    waiter: Option<Waker>,
}

impl Pipe {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Does `step` if it can be done, and wakes the other side. Otherwise leaves `waker`.
    fn poll<R>(&self, waker: &Waker, step: impl FnOnce(&mut State) -> Option<R>) -> Poll<R> {
        let mut state = self.lock();
        let Some(result) = step(&mut state) else {
            state.waiter = Some(waker.clone());
            return Poll::Pending;
        };
        let other = state.waiter.take();
        drop(state);
        other.into_iter().for_each(Waker::wake);
        Poll::Ready(result)
    }
}

/// What a [`stream`] writes its body to.
///
/// # Cancellation
///
/// A write that fails for it has taken no bytes. Once the client has gone, writes fail even inside a
/// [`shield`](crate::shield), with `BrokenPipe`.
#[derive(Debug)]
pub struct BodyWriter(Arc<Pipe>);

impl Write for BodyWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let append = |state: &mut State| {
            if state.is_dropped {
                return Some(Err(io::Error::new(
                    ErrorKind::BrokenPipe,
                    "the client has gone away",
                )));
            }
            let count = bytes.len().min(BUFFER - state.bytes.len());
            state.bytes.extend_from_slice(&bytes[..count]);
            (count > 0 || bytes.is_empty()).then_some(Ok(count))
        };
        checkpoint()?;
        wait_for(WaitKind::Io.wait(), |waker| self.0.poll(waker, append))?
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Reader {
    pipe: Arc<Pipe>,
    /// `None` once it has ended.
    thread: Option<CancelOnDrop<JoinHandle<Result<(), Error>>>>,
    failure: Option<Error>,
}

impl HttpBody for Reader {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let take =
            |state: &mut State| Some(std::mem::take(&mut state.bytes)).filter(|it| !it.is_empty());
        loop {
            if let Poll::Ready(bytes) = self.pipe.poll(context.waker(), take) {
                return Poll::Ready(Some(Ok(Frame::data(bytes.into()))));
            }
            let Some(thread) = &mut self.thread else {
                return Poll::Ready(self.failure.take().map(Err));
            };
            self.failure = ready!(Pin::new(thread).poll(context)).flatten().err();
            self.thread = None;
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        _ = self
            .pipe
            .poll(Waker::noop(), |state| Some(std::mem::replace(&mut state.is_dropped, true)));
    }
}
