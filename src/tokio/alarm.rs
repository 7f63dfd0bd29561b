//! Waking a carrier for its own timers while it sleeps in tokio.
//!
//! tokio's timers round up to a millisecond. So on Linux a `timerfd` serves instead.

use std::pin::Pin;
use std::task::Context;

use tokio::time::Sleep;

use crate::engine::Moment;

pub(super) enum Alarm {
    #[cfg(target_os = "linux")]
    Precise(precise::Alarm),
    Coarse(Pin<Box<Sleep>>),
}

impl Alarm {
    pub(super) fn new() -> Self {
        #[cfg(target_os = "linux")]
        if let Ok(alarm) = precise::Alarm::new() {
            return Self::Precise(alarm);
        }
        Self::Coarse(Box::pin(tokio::time::sleep(std::time::Duration::ZERO)))
    }

    /// Has `context` woken at `until`, or sooner.
    pub(super) fn set(&mut self, until: Moment, context: &mut Context<'_>) {
        match self {
            #[cfg(target_os = "linux")]
            Self::Precise(alarm) => alarm.set(until, context),
            Self::Coarse(sleep) => {
                sleep.set(tokio::time::sleep(until.since(Moment::now())));
                if sleep.as_mut().poll(context).is_ready() {
                    context.waker().wake_by_ref();
                }
            }
        }
    }
}

#[cfg(target_os = "linux")]
mod precise {
    use std::io;
    use std::task::{Context, Poll};

    use tokio::io::{Interest, unix::AsyncFd};

    use crate::engine::Moment;
    use crate::platform::TimerFd;

    pub(crate) struct Alarm {
        timer: AsyncFd<TimerFd>,
        set_for: Moment,
    }

    impl Alarm {
        pub(super) fn new() -> io::Result<Self> {
            let timer = TimerFd::new()?;
            // SAFETY: a `TimerFd` owns its one descriptor.
            #[allow(unsafe_code)]
            let timer = unsafe { AsyncFd::register_with_interest(timer, Interest::READABLE) }?;
            Ok(Self { timer, set_for: Moment::NEVER })
        }

        /// Most deadlines never come, so an earlier setting is left as it is, which saves a system call.
        pub(super) fn set(&mut self, until: Moment, context: &mut Context<'_>) {
            while let Poll::Ready(Ok(mut expired)) = self.timer.poll_read_ready(context) {
                expired.clear_ready();
                self.set_for = Moment::NEVER;
            }
            if until < self.set_for {
                self.set_for = until;
                self.timer.get_ref().set(until.since(Moment::now()));
            }
        }
    }
}
