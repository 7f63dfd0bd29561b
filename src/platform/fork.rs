//! Noticing `fork(2)`, after which the child has none of the library's OS threads.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// Tells a process from its ancestors by `fork`, without a system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Process(u32);

impl Process {
    pub(crate) fn current() -> Self {
        #[cfg(unix)]
        #[allow(unsafe_code)]
        {
            extern "C" fn count_fork() {
                FORKS.fetch_add(1, Relaxed);
            }
            static COUNTING: std::sync::Once = std::sync::Once::new();
            COUNTING.call_once(|| {
                // SAFETY: the handler only changes an atomic, which a forked child may do.
                unsafe { libc::pthread_atfork(None, None, Some(count_fork)) };
            });
        }
        Self(FORKS.load(Relaxed))
    }

    #[inline]
    pub(crate) fn is_current(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }
}

/// A `static` that a forked child makes afresh. The parent's value is left as it is, and never dropped.
pub(crate) struct PerProcess<T> {
    make: fn() -> T,
    value: OnceLock<T>,
    child: OnceLock<Box<Self>>,
}

impl<T> PerProcess<T> {
    pub(crate) const fn new(make: fn() -> T) -> Self {
        Self { make, value: OnceLock::new(), child: OnceLock::new() }
    }
}

impl<T> std::ops::Deref for PerProcess<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        let new = || Box::new(Self::new(self.make));
        let own = (0..Process::current().0).fold(self, |parent, _| parent.child.get_or_init(new));
        own.value.get_or_init(self.make)
    }
}
