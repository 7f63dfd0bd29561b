//! What threads publish for dumps and the watchdog to read.

pub(crate) mod fold;
pub(crate) mod pin_event;
pub(crate) mod stack_request;
pub(crate) mod status;
pub(crate) mod symbols;
#[cfg(feature = "tokio")]
pub(crate) mod tokio_worker;
pub(crate) mod violation;
pub(crate) mod wait_times;
