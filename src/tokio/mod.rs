//! Lets futures that need tokio run on virtual threads.
//!
//! Each carrier enters a tokio runtime once, for its whole life. Entering around each poll would miss
//! futures that are made or dropped outside one, and its guards would interleave.

mod alarm;
mod block_on;
mod driver;
mod hosted;

use std::io;
use std::panic::Location;
use std::sync::Arc;

pub(crate) use block_on::around_block_on;
#[cfg(feature = "web")]
pub(crate) use hosted::{Hosted, Owned};
use tokio::runtime::Handle;

use crate::engine::{AsyncRuntime, Site};
use crate::runtime::RuntimeBuilder;

impl RuntimeBuilder {
    /// Has the carriers run tokio, so that [`block_on`](crate::block_on) can wait for its timers and
    /// sockets, and for reqwest, sqlx, redis or tonic.
    ///
    /// Each carrier gets a current-thread tokio runtime. The sockets, timers and tasks that a virtual
    /// thread makes belong to its own carrier, so no other OS thread is involved. If a carrier is
    /// stuck in a virtual thread, another OS thread runs its tasks within 20 ms.
    ///
    /// A tokio task must not block: that stalls its carrier, and is reported. A loomlet call that
    /// would have to wait in one panics, and so does tokio's `block_in_place`. A program that needs
    /// those uses [`tokio`](Self::tokio) instead.
    ///
    /// The set-up also covers [`blocking`](crate::blocking()) calls and, after
    /// [`build_default`](Self::build_default), the thread that called that and `block_on` on any other.
    ///
    /// On such another OS thread, create the future inside an `async` block, since tokio is not
    /// available until `block_on` polls it.
    ///
    /// tokio's timers round up to a millisecond, and follow the real clock even in a
    /// [simulation](crate::testing::simulate).
    ///
    /// ```
    /// use std::time::Duration;
    /// use loomlet::{Runtime, block_on};
    ///
    /// let runtime = Runtime::builder().start_tokio()?.build()?;
    /// runtime.run(|| block_on(tokio::time::sleep(Duration::from_millis(1))))?;
    /// # Ok::<(), loomlet::BoxError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// None today: tokio starts when the runtime is built, which reports any failure.
    #[track_caller]
    pub fn start_tokio(mut self) -> io::Result<Self> {
        let site = Location::caller();
        self.async_runtime =
            Some(Arc::new(move |runtime| Ok(Box::new(hosted::Hosted::new(runtime, site)?))));
        Ok(self)
    }

    /// Like [`start_tokio`](Self::start_tokio), but with a tokio runtime that the program has
    /// already. Its own threads drive its timers, sockets and tasks, so a current-thread runtime must
    /// be kept running elsewhere. Each wait then crosses between OS threads, which costs more.
    ///
    /// ```
    /// use std::time::Duration;
    /// use loomlet::{Runtime, block_on};
    ///
    /// let tokio = tokio::runtime::Runtime::new()?;
    /// let runtime = Runtime::builder().tokio(tokio.handle().clone()).build()?;
    /// runtime.run(|| block_on(tokio::time::sleep(Duration::from_millis(1))))?;
    /// # Ok::<(), loomlet::BoxError>(())
    /// ```
    #[track_caller]
    pub fn tokio(mut self, handle: Handle) -> Self {
        let site = Location::caller();
        self.async_runtime = Some(Arc::new(move |_| Ok(Box::new(External(handle.clone(), site)))));
        self
    }
}

/// A tokio runtime that has threads of its own.
struct External(Handle, Site);

impl AsyncRuntime for External {
    fn enter(&self, _: usize, f: &mut dyn FnMut()) {
        let _entered = self.0.enter();
        f();
    }

    fn site(&self) -> Site {
        self.1
    }
}

/// Makes the default runtime's tokio the caller's for good, unless the caller is in one already.
///
/// A future such as `tokio::time::sleep(..)` looks for its runtime when it is made, which is before
/// `block_on` is called with it.
pub(crate) fn enter_for_good(runtime: &dyn AsyncRuntime) {
    if Handle::try_current().is_err() {
        std::mem::forget(handle_of(runtime).enter());
    }
}

fn handle_of(runtime: &dyn AsyncRuntime) -> Handle {
    let mut handle = None;
    runtime.enter(0, &mut || handle = Some(Handle::current()));
    handle.expect("`enter` calls its argument")
}
