//! The simulated counterpart of Unix sockets, which have none.

use std::io;
use std::task::Waker;

use super::socket::Simulated;
use super::waits::Subscribe;
use crate::net::readiness::Direction;

#[derive(Debug)]
pub(crate) enum Never {}

impl Subscribe for Never {
    fn subscribe(&self, _: Direction, _: &Waker) {
        match *self {}
    }
}

impl<T> Simulated<T> for Never {
    fn stand_in(&self) -> io::Result<&T> {
        match *self {}
    }
}

impl io::Read for &Never {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        match **self {}
    }
}

impl io::Write for &Never {
    fn write(&mut self, _: &[u8]) -> io::Result<usize> {
        match **self {}
    }

    fn flush(&mut self) -> io::Result<()> {
        match **self {}
    }
}
