//! Having a suspended thread show its stack.

use corosensei::Yielder;

use super::context::{Context, Resume, Suspend};

#[cold]
pub(super) fn show(_: &Context, _: &Yielder<Resume, Suspend>, _: Option<&dyn Fn() -> u64>) {}
