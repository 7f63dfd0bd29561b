//! What TCP and Unix streams and listeners share.

/// The methods and traits of a stream. `short_read_drains` says whether a read that does not fill
/// its buffer has taken all there was.
macro_rules! stream {
    ($name:ident, short_read_drains: $drains:literal) => {
        const _: () = {
            use std::io::{IoSlice, IoSliceMut, Read, Write};
            use std::task::{Context, Poll};

            use super::socket::{attempt, call, poll};

            impl $name {
                super::socket::timeouts!();

                /// Reads what has arrived, or fails with `WouldBlock`. It never parks or yields.
                pub fn try_read(&self, buffer: &mut [u8]) -> io::Result<usize> {
                    attempt!(self.0, |mut io| io.read(buffer))
                }

                /// Writes what fits, or fails with `WouldBlock`. It never parks or yields.
                pub fn try_write(&self, bytes: &[u8]) -> io::Result<usize> {
                    attempt!(self.0, |mut io| io.write(bytes))
                }

                /// Reads for a future; see [`Pollable::poll_io`](super::Pollable::poll_io).
                pub fn poll_read(
                    &self,
                    context: &mut Context<'_>,
                    buffer: &mut [u8],
                ) -> Poll<io::Result<usize>> {
                    poll!(self.0, context, Direction::Read, |mut io| io.read(buffer))
                }

                /// Writes for a future; see [`Pollable::poll_io`](super::Pollable::poll_io).
                pub fn poll_write(
                    &self,
                    context: &mut Context<'_>,
                    bytes: &[u8],
                ) -> Poll<io::Result<usize>> {
                    poll!(self.0, context, Direction::Write, |mut io| io.write(bytes))
                }
            }

            fn read_into(room: usize) -> super::waits::Call<impl Fn(&usize) -> bool> {
                let is_short = move |count: &usize| (1..room).contains(count);
                super::waits::Call {
                    direction: Direction::Read,
                    drained: $drains.then_some(is_short),
                }
            }

            impl Read for &$name {
                fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
                    call!(self.0, read_into(buffer.len()), |mut io| io.read(buffer))
                }

                fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
                    // std passes on only as many buffers as the OS takes, which is 16 at least.
                    let room = buffers.iter().take(16).map(|buffer| buffer.len()).sum();
                    call!(self.0, read_into(room), |mut io| io.read_vectored(buffers))
                }
            }

            impl Write for &$name {
                fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
                    call!(self.0, Direction::Write, |mut io| io.write(bytes))
                }

                fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
                    call!(self.0, Direction::Write, |mut io| io.write_vectored(slices))
                }

                fn flush(&mut self) -> io::Result<()> {
                    Ok(())
                }
            }

            impl Read for $name {
                fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
                    (&*self).read(buffer)
                }

                fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
                    (&*self).read_vectored(buffers)
                }
            }

            impl Write for $name {
                fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
                    (&*self).write(bytes)
                }

                fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
                    (&*self).write_vectored(slices)
                }

                fn flush(&mut self) -> io::Result<()> {
                    Ok(())
                }
            }
        };
    };
}

/// One attempt to accept a connection, as the stream type `S` and the address type `A` of users.
pub(super) trait Accept<S, A> {
    fn try_accept(&self) -> std::io::Result<(S, A)>;
}

/// The methods of a listener.
macro_rules! listener {
    ($name:ident, $stream:ident) => {
        impl Accept<$stream, SocketAddr> for os_net::$name {
            fn try_accept(&self) -> io::Result<($stream, SocketAddr)> {
                let (stream, peer) = self.accept()?;
                stream.set_nonblocking(true)?;
                Ok(($stream(Socket::new(stream)?), peer))
            }
        }

        impl $name {
            /// Waits for a connection. Any number of threads may wait at once.
            ///
            /// # Cancellation
            ///
            /// Fails having taken no connection.
            pub fn accept(&self) -> io::Result<($stream, SocketAddr)> {
                super::socket::call!(self.0, Direction::Read, |io| io.try_accept())
            }

            /// Accepts for a future; see [`Pollable::poll_io`](super::Pollable::poll_io).
            pub fn poll_accept(
                &self,
                context: &mut std::task::Context<'_>,
            ) -> std::task::Poll<io::Result<($stream, SocketAddr)>> {
                super::socket::poll!(self.0, context, Direction::Read, |io| io.try_accept())
            }

            /// [Accepts](Self::accept) again and again.
            ///
            /// # Cancellation
            ///
            /// It gives the error once and then ends, so a loop that skips errors does not spin.
            pub fn incoming(&self) -> impl Iterator<Item = io::Result<$stream>> {
                let mut is_cancelled = false;
                std::iter::from_fn(move || {
                    let accepted = (!is_cancelled).then(|| self.accept())?;
                    is_cancelled = accepted.is_err() && crate::check_cancelled().is_err();
                    Some(accepted.map(|(stream, _)| stream))
                })
            }
        }
    };
}

pub(super) use {listener, stream};
