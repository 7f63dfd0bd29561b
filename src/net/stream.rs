//! What TCP and Unix streams and listeners share.

/// The methods and traits of a stream. `short_read_drains` says whether a read that does not fill
/// its buffer has taken all there was.
macro_rules! stream {
    ($name:ident, short_read_drains: $drains:literal) => {
        const _: () = {
            use std::io::{IoSlice, IoSliceMut, Read, Write};
            use std::task::{Context, Poll};

            impl $name {
                super::socket::timeouts!();

                /// Reads what has arrived, or fails with `WouldBlock`. It never parks or yields.
                pub fn try_read(&self, buffer: &mut [u8]) -> io::Result<usize> {
                    self.0.io().read(buffer)
                }

                /// Writes what fits, or fails with `WouldBlock`. It never parks or yields.
                pub fn try_write(&self, bytes: &[u8]) -> io::Result<usize> {
                    self.0.io().write(bytes)
                }

                /// Reads for a future; see [`Pollable::poll_io`](super::Pollable::poll_io).
                pub fn poll_read(
                    &self,
                    context: &mut Context<'_>,
                    buffer: &mut [u8],
                ) -> Poll<io::Result<usize>> {
                    self.pollable().poll_io(context, Direction::Read, |mut io| io.read(buffer))
                }

                /// Writes for a future; see [`Pollable::poll_io`](super::Pollable::poll_io).
                pub fn poll_write(
                    &self,
                    context: &mut Context<'_>,
                    bytes: &[u8],
                ) -> Poll<io::Result<usize>> {
                    self.pollable().poll_io(context, Direction::Write, |mut io| io.write(bytes))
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
                    self.0.run(read_into(buffer.len()), |mut io| io.read(buffer))
                }

                fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
                    // std passes on only as many buffers as the OS takes, which is 16 at least.
                    let room = buffers.iter().take(16).map(|buffer| buffer.len()).sum();
                    self.0.run(read_into(room), |mut io| io.read_vectored(buffers))
                }
            }

            impl Write for &$name {
                fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
                    self.0.call(Direction::Write, |mut io| io.write(bytes))
                }

                fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
                    self.0.call(Direction::Write, |mut io| io.write_vectored(slices))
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

/// The methods of a listener.
macro_rules! listener {
    ($name:ident, $stream:ident) => {
        impl $name {
            /// Waits for a connection. Any number of threads may wait at once.
            ///
            /// # Cancellation
            ///
            /// Fails having taken no connection.
            pub fn accept(&self) -> io::Result<($stream, SocketAddr)> {
                self.0.call(Direction::Read, |io| io.accept()).and_then(Self::adopt)
            }

            /// Accepts for a future; see [`Pollable::poll_io`](super::Pollable::poll_io).
            pub fn poll_accept(
                &self,
                context: &mut std::task::Context<'_>,
            ) -> std::task::Poll<io::Result<($stream, SocketAddr)>> {
                let accepted = self.pollable().poll_io(context, Direction::Read, |io| io.accept());
                accepted.map(|accepted| accepted.and_then(Self::adopt))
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

            fn adopt(
                (stream, peer): (os_net::$stream, SocketAddr),
            ) -> io::Result<($stream, SocketAddr)> {
                stream.set_nonblocking(true)?;
                Ok(($stream(Socket::new(stream)?), peer))
            }
        }
    };
}

pub(super) use {listener, stream};
