//! What polling does differently on each operating system.

use std::io;
use std::time::Duration;

use mio::{Events, Interest, Poll};

/// Whether each carrier has a poller. On Windows a socket can join only one, so all share it.
pub(super) const POLLS_PER_CARRIER: bool = cfg!(unix);

/// Whether shutting a socket down brings an event for that same socket.
pub(super) const REPORTS_OWN_SHUTDOWN: bool = cfg!(unix);

const BOTH_WAYS: Interest = Interest::READABLE.add(Interest::WRITABLE);

#[cfg(unix)]
pub use std::os::fd::AsFd as AsDescriptor;
#[cfg(windows)]
pub use std::os::windows::io::AsSocket as AsDescriptor;

#[cfg(unix)]
pub(super) use unix::*;
#[cfg(windows)]
pub(super) use windows::*;

#[cfg(unix)]
mod unix {
    use std::os::fd::{AsRawFd, RawFd};

    use mio::unix::SourceFd;
    use mio::{Registry, Token};

    use super::*;

    /// A descriptor's entry in one registry. It is removed before the descriptor is closed.
    pub(crate) struct Entry(RawFd);

    impl Entry {
        pub(crate) fn add(
            io: &impl AsDescriptor,
            registry: &Registry,
            token: Token,
        ) -> io::Result<Self> {
            // A read stops short at TCP's urgent byte, so its arrival must be noticed.
            #[cfg(any(target_os = "linux", target_os = "android"))]
            const INTEREST: Interest = BOTH_WAYS.add(Interest::PRIORITY);
            #[cfg(not(any(target_os = "linux", target_os = "android")))]
            const INTEREST: Interest = BOTH_WAYS;
            let fd = io.as_fd().as_raw_fd();
            registry.register(&mut SourceFd(&fd), token, INTEREST).map(|()| Self(fd))
        }

        /// Every change brings an event, without being asked for.
        pub(crate) fn rearm(&mut self, _: &Registry, _: Token) -> io::Result<()> {
            Ok(())
        }

        pub(crate) fn remove(&mut self, registry: &Registry) -> io::Result<()> {
            registry.deregister(&mut SourceFd(&self.0))
        }
    }

    /// Whether `peer_addr` can be believed. Here it fails for as long as there is no connection.
    pub(crate) fn may_be_connected(_: &std::net::TcpStream) -> io::Result<bool> {
        Ok(true)
    }

    /// A file, and the access that it is open for. Duplicates of a descriptor have the same one.
    pub(crate) type FileId = (libc::dev_t, libc::ino_t, libc::c_int);

    #[allow(unsafe_code)]
    pub(crate) fn file_id(fd: RawFd) -> io::Result<FileId> {
        let mut status = std::mem::MaybeUninit::uninit();
        // SAFETY: `fstat` writes only to `status`, and has filled it in if it succeeds.
        let status = unsafe {
            checked(libc::fstat(fd, status.as_mut_ptr()))?;
            status.assume_init()
        };
        Ok((status.st_dev, status.st_ino, status_flags(fd)? & libc::O_ACCMODE))
    }

    /// Sets whether calls on `fd` fail instead of blocking, and says whether they did before.
    #[allow(unsafe_code)]
    pub(crate) fn replace_nonblocking(fd: RawFd, nonblocking: bool) -> io::Result<bool> {
        let flags = status_flags(fd)?;
        let was_nonblocking = flags & libc::O_NONBLOCK != 0;
        if was_nonblocking != nonblocking {
            // SAFETY: this command takes a number, and touches no memory.
            checked(unsafe { libc::fcntl(fd, libc::F_SETFL, flags ^ libc::O_NONBLOCK) })?;
        }
        Ok(was_nonblocking)
    }

    #[allow(unsafe_code)]
    fn status_flags(fd: RawFd) -> io::Result<libc::c_int> {
        // SAFETY: this command takes no argument, and touches no memory.
        checked(unsafe { libc::fcntl(fd, libc::F_GETFL) })
    }

    fn checked(result: libc::c_int) -> io::Result<libc::c_int> {
        if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
    }

    /// std has no stable `peek` for Unix streams.
    #[allow(unsafe_code)]
    pub(crate) fn peek(socket: &impl AsRawFd, buffer: &mut [u8]) -> io::Result<usize> {
        let (start, room) = (buffer.as_mut_ptr().cast(), buffer.len());
        // SAFETY: the call writes at most `room` bytes from `start`.
        let count = unsafe { libc::recv(socket.as_raw_fd(), start, room, libc::MSG_PEEK) };
        usize::try_from(count).map_err(|_| io::Error::last_os_error())
    }
}

#[cfg(windows)]
mod windows {
    use std::os::windows::io::AsRawSocket;

    use mio::{Registry, Token};
    use windows_sys::Win32::Networking::WinSock::{POLLWRNORM, WSAPOLLFD, WSAPoll};

    use super::*;

    /// A socket's entry in the registry. mio polls only sockets that it owns, and any kind alike,
    /// so it is given a duplicate.
    pub(crate) struct Entry(mio::net::TcpStream);

    impl Entry {
        pub(crate) fn add(
            io: &impl AsDescriptor,
            registry: &Registry,
            token: Token,
        ) -> io::Result<Self> {
            let duplicate = io.as_socket().try_clone_to_owned()?;
            let mut source = mio::net::TcpStream::from_std(duplicate.into());
            registry.register(&mut source, token, BOTH_WAYS).map(|()| Self(source))
        }

        /// Each event comes once, and must be asked for again before a wait.
        pub(crate) fn rearm(&mut self, registry: &Registry, token: Token) -> io::Result<()> {
            registry.reregister(&mut self.0, token, BOTH_WAYS)
        }

        pub(crate) fn remove(&mut self, registry: &Registry) -> io::Result<()> {
            registry.deregister(&mut self.0)
        }
    }

    /// Whether `peer_addr` can be believed. Here it may succeed while a connection is still being
    /// made, so the socket must be writable first.
    #[allow(unsafe_code)]
    pub(crate) fn may_be_connected(stream: &std::net::TcpStream) -> io::Result<bool> {
        let mut entry =
            WSAPOLLFD { fd: stream.as_raw_socket() as _, events: POLLWRNORM, revents: 0 };
        // SAFETY: the call is given one entry, which is valid until it returns.
        if unsafe { WSAPoll(&raw mut entry, 1, 0) } < 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(entry.revents & POLLWRNORM != 0)
    }
}

/// Waits for events, for `timeout` at most. It may return early with none.
#[cfg(not(target_os = "linux"))]
pub(super) fn poll(
    poll: &mut Poll,
    events: &mut Events,
    timeout: Option<Duration>,
) -> io::Result<()> {
    poll.poll(events, timeout)
}

/// Waits for events, for `timeout` at most. It may return early with none.
///
/// `epoll_wait` counts in milliseconds and may oversleep by 0.5%, so it does only the bulk of a
/// wait, and `ppoll` on the epoll descriptor does the end.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
pub(super) fn poll(
    poll: &mut Poll,
    events: &mut Events,
    timeout: Option<Duration>,
) -> io::Result<()> {
    use std::os::fd::AsRawFd;

    let Some(time) = timeout.filter(|time| !time.is_zero()) else {
        return poll.poll(events, timeout);
    };
    let bulk = (time - time / 128).as_millis().min(i32::MAX as u128) as u64;
    if bulk == 0 {
        let mut epoll = libc::pollfd { fd: poll.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        let time = libc::timespec { tv_sec: 0, tv_nsec: time.subsec_nanos().into() };
        // SAFETY: both pointers are valid for the call, and a null mask leaves signals alone.
        if unsafe { libc::ppoll(&raw mut epoll, 1, &raw const time, std::ptr::null()) } == 0 {
            events.clear();
            return Ok(());
        }
    }
    poll.poll(events, Some(Duration::from_millis(bulk)))
}
