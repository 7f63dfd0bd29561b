//! What a chain is tied to at each end: where its outcome comes from, and where it goes.

use std::sync::Arc;
use std::task::Waker;

use super::Chain;
use super::stage::Outcome;
use crate::engine::Site;
use crate::error::CancelReason;
use crate::future::trampoline;
use crate::lowlevel::wake;

/// Work that a chain waits for.
pub(in crate::future) trait Upstream: Send + Sync {
    fn cancel(&self, reason: CancelReason);

    /// Says that the chain waits no more, though the work may go on.
    fn abandon(&self) {}
}

#[derive(Default)]
pub(in crate::future) enum Source {
    /// The chain's own thread, stage or promise, or nothing any more.
    #[default]
    Runner,
    /// A promise whose holder waits for it to be abandoned.
    Watcher(Waker),
    Chain(Chain),
    Upstream(Arc<dyn Upstream>),
}

impl Source {
    pub(in crate::future) fn cancel(self, reason: CancelReason) {
        match self {
            Self::Upstream(upstream) => upstream.cancel(reason),
            Self::Chain(chain) => _ = chain.cancel(reason),
            other => other.abandon(),
        }
    }

    /// What to call [`abandon`](Self::abandon) on, once the chain's lock is released.
    #[inline]
    pub(in crate::future) fn for_abandoning(&mut self) -> Self {
        match self {
            Self::Runner | Self::Chain(_) => Self::Runner,
            Self::Watcher(_) => std::mem::take(self),
            Self::Upstream(upstream) => Self::Upstream(upstream.clone()),
        }
    }

    #[inline]
    pub(in crate::future) fn abandon(self) {
        match self {
            Self::Runner | Self::Chain(_) => {}
            Self::Watcher(waker) => wake(waker),
            Self::Upstream(upstream) => trampoline::run(move || upstream.abandon()),
        }
    }
}

/// Something other than a chain that takes chains' outcomes.
pub(in crate::future) trait Sink: Send + Sync {
    /// Takes the outcome of input `index`, which was started at `site`.
    fn accept(self: Arc<Self>, index: usize, outcome: Outcome, site: Site);
}

#[derive(Default)]
pub(in crate::future) enum Consumer {
    #[default]
    Nobody,
    /// The user's future, and whoever waits on it.
    Handle(Option<Waker>),
    Chain(Chain),
    Sink(Arc<dyn Sink>, usize),
}

impl Consumer {
    /// Whether the outcome moves to this consumer. Otherwise it stays in the chain until it is read.
    #[inline]
    pub(in crate::future) fn takes_outcome(&self) -> bool {
        matches!(self, Self::Chain(_) | Self::Sink(..))
    }

    #[inline]
    pub(in crate::future) fn take_waker(&mut self) -> Option<Waker> {
        if let Self::Handle(waker) = self { waker.take() } else { None }
    }

    #[inline(always)]
    pub(in crate::future) fn notify(self, outcome: Option<Outcome>, site: Site) {
        match (self, outcome) {
            (Self::Handle(Some(waker)), _) => waker.wake(),
            (Self::Chain(chain), Some(outcome)) => chain.resume(outcome),
            (Self::Sink(sink, index), Some(outcome)) => sink.accept(index, outcome, site),
            _ => {}
        }
    }
}
