//! Lets futures that need tokio run on virtual threads.
//!
//! Each carrier enters the runtime's handle once, for its whole life. Entering around each poll would
//! miss futures that are made or dropped outside one, and its guards would interleave.

use std::io;

use tokio::runtime::{Builder, Handle, Runtime};

use crate::runtime::RuntimeBuilder;

impl RuntimeBuilder {
    /// Makes this tokio runtime the current one on every virtual thread, so that
    /// [`block_on`](crate::block_on) can wait for its timers and sockets, and for reqwest or sqlx.
    ///
    /// Tokio's own threads still drive those: a current-thread runtime must be kept running elsewhere.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let tokio = tokio::runtime::Runtime::new()?;
    /// let runtime = loomlet::Runtime::builder().tokio(tokio.handle().clone()).build()?;
    /// runtime.run(|| loomlet::block_on(tokio::time::sleep(Duration::from_millis(1))))?;
    /// # Ok::<(), loomlet::BoxError>(())
    /// ```
    pub fn tokio(self, handle: Handle) -> Self {
        self.around_carrier(move |run| {
            let _entered = handle.enter();
            run();
        })
    }

    /// Like [`tokio`](Self::tokio), for a program that has no tokio runtime. It starts one, which
    /// lives as long as this runtime does.
    ///
    /// ```
    /// loomlet::Runtime::builder().start_tokio()?.build_default()?;
    ///
    /// let task = loomlet::spawn(|| loomlet::block_on(tokio::spawn(async { 7 })));
    /// assert_eq!(task.join()???, 7);
    /// # Ok::<(), loomlet::BoxError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If tokio cannot start.
    pub fn start_tokio(self) -> io::Result<Self> {
        let runtime = Builder::new_multi_thread().enable_all().build()?;
        let (handle, owned) = (runtime.handle().clone(), Owned(Some(runtime)));
        Ok(self.tokio(handle).around_carrier(move |run| {
            let _kept = &owned;
            run();
        }))
    }
}

/// A tokio runtime that may be dropped anywhere. A plain one blocks, and panics in async code.
struct Owned(Option<Runtime>);

impl Drop for Owned {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
