//! The checks on thread-locals, where the program's symbol table cannot be read: they find nothing.

use crate::engine::observe::pin_event::HoldCause;
use crate::engine::task::context::Context;

pub(crate) fn prepare() {}

pub(crate) fn enclosing(_: &Context) -> Option<HoldCause> {
    None
}

pub(crate) use enclosing as enclosing_on_this_stack;

pub(crate) mod changes {
    use super::Context;

    #[derive(Default)]
    pub(crate) struct Changes(());

    pub(crate) fn begin_run(_: Changes) {}

    pub(crate) fn end_run(_: &Context) -> Changes {
        Changes(())
    }

    pub(crate) fn review(_: &Context) {}

    pub(crate) fn allow(_: &str) {}
}
