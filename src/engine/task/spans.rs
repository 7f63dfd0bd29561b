//! Keeps `tracing`'s spans with their virtual thread.
//!
//! Subscribers keep a stack of entered spans for each OS thread. So a virtual thread exits all its
//! spans before it gives up its carrier, and enters them again afterwards. That happens in the
//! middle of a wait, which must not unwind, so a subscriber's panics are dropped here.

#[cfg(not(feature = "tracing"))]
pub(crate) use disabled::*;
#[cfg(feature = "tracing")]
pub(crate) use enabled::*;

#[cfg(feature = "tracing")]
mod enabled {
    pub(crate) use tracing::Span;
    use tracing::level_filters::LevelFilter;

    use crate::error::{catch, discard_panic};

    /// Whether any subscriber listens. This one load is all that a program without one pays.
    #[inline(always)]
    pub(crate) fn in_use() -> bool {
        LevelFilter::current() != LevelFilter::OFF
    }

    /// The span for a new thread to start in.
    #[inline]
    pub(crate) fn current() -> Option<Span> {
        let current = || crate::engine::hold(crate::engine::HoldCause::Callback, Span::current);
        in_use().then(current).filter(|span| !span.is_none())
    }

    /// The spans that a suspended thread was in. Holding them keeps them open.
    pub(crate) struct SavedSpans {
        /// Usually the only one, so it takes no allocation.
        outermost: Span,
        /// Innermost first.
        others: Vec<Span>,
    }

    #[cold]
    pub(crate) fn exit_all() -> SavedSpans {
        let mut saved = SavedSpans { outermost: Span::none(), others: Vec::new() };
        catch(|| {
            while let span = Span::current()
                && span.with_subscriber(|(id, dispatch)| dispatch.exit(id)).is_some()
            {
                let inner = std::mem::replace(&mut saved.outermost, span);
                saved.others.extend((!inner.is_none()).then_some(inner));
            }
        })
        .unwrap_or_else(discard_panic);
        saved
    }

    impl SavedSpans {
        #[cold]
        pub(crate) fn restore(self) {
            for span in std::iter::once(self.outermost).chain(self.others.into_iter().rev()) {
                let enter = move || _ = span.with_subscriber(|(id, dispatch)| dispatch.enter(id));
                catch(enter).unwrap_or_else(discard_panic);
            }
        }
    }
}

#[cfg(not(feature = "tracing"))]
mod disabled {
    #[derive(Clone)]
    pub(crate) enum Span {}

    impl Span {
        pub(crate) fn entered(self) -> Self {
            self
        }
    }

    pub(crate) fn in_use() -> bool {
        false
    }

    pub(crate) fn current() -> Option<Span> {
        None
    }

    pub(crate) struct SavedSpans;

    pub(crate) fn exit_all() -> SavedSpans {
        SavedSpans
    }

    impl SavedSpans {
        pub(crate) fn restore(self) {}
    }
}
