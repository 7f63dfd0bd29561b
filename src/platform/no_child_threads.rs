//! For systems on which the OS threads that a thread has started cannot be found.

pub(crate) enum ChildThreads {}

impl ChildThreads {
    pub(crate) fn track() -> Option<Self> {
        None
    }

    pub(crate) fn any_is_busy(&mut self) -> bool {
        match *self {}
    }
}
