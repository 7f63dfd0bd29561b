//! The place where a carrier polls for I/O. The engine knows nothing else of sockets.

use std::any::Any;
use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::task::Waker;
use std::time::Duration;

thread_local! {
    static DRIVER: RefCell<Option<Rc<dyn Driver>>> = const { RefCell::new(None) };
}

/// A source of events that one carrier polls between threads, and sleeps in when idle.
pub(crate) trait Driver: Any {
    /// Whether any thread waits for it. If not, the carrier leaves it alone.
    fn is_watching(&self) -> bool;

    /// Wakes the threads whose events have come. Blocks until the first, for `timeout` at most,
    /// which it must honour to well under a millisecond.
    fn poll(&self, timeout: Option<Duration>);

    /// Ends the current or next `poll`, from any OS thread.
    fn interrupter(&self) -> Waker;

    /// A descriptor that becomes readable when `poll` has something to do.
    #[cfg(all(unix, feature = "tokio"))]
    fn descriptor(&self) -> std::os::fd::RawFd;
}

/// This OS thread's driver, made by `create` on first use. Only a carrier ever polls it.
pub(crate) fn get_or_install<D: Driver>(
    create: impl FnOnce() -> io::Result<D>,
) -> io::Result<Rc<D>> {
    if let Some(driver) = DRIVER.with_borrow(Clone::clone) {
        return Ok((driver as Rc<dyn Any>).downcast().expect("there is one kind of driver"));
    }
    let driver = Rc::new(create()?);
    DRIVER.set(Some(driver.clone()));
    Ok(driver)
}

/// This OS thread's driver, if any thread waits for it.
#[inline]
pub(crate) fn watching() -> Option<Rc<dyn Driver>> {
    DRIVER.with_borrow(|driver| driver.as_ref().filter(|driver| driver.is_watching()).cloned())
}
