//! Unlike on Windows, other threads start, run and end as usual while one destroys its thread-locals.

#[inline]
pub(crate) fn is_in_exit_callback() -> bool {
    false
}

pub(crate) fn is_process_exiting() -> bool {
    false
}
