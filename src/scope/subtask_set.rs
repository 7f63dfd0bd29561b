//! Some of a scope's subtasks, which can be cancelled together.

use std::collections::VecDeque;

use crate::engine::ScopedJoinHandle;
use crate::shim::SpinLock;

/// Subtasks from [`fork_then`](super::Scope::fork_then). It forgets those that have ended, so its
/// size follows the number that have not.
#[derive(Default)]
pub(crate) struct SubtaskSet<'scope>(SpinLock<State<'scope>>);

#[derive(Default)]
struct State<'scope> {
    handles: VecDeque<ScopedJoinHandle<'scope, ()>>,
    is_cancelled: bool,
}

impl<'scope> SubtaskSet<'scope> {
    #[inline]
    pub(crate) fn insert(&self, subtask: ScopedJoinHandle<'scope, ()>) {
        let mut state = self.0.lock();
        if state.is_cancelled {
            drop(state);
            return subtask.handle.task().cancel();
        }
        // Up to two leave for each that comes. One that is still running goes to the back.
        let ended = [(); 2].map(|()| state.handles.pop_front_if(|it| it.handle.task().is_done()));
        if ended[0].is_none() && !state.handles.is_empty() {
            state.handles.rotate_left(1);
        }
        state.handles.push_back(subtask);
        drop(state);
    }

    /// Does what [`Subtask::cancel`](super::Subtask::cancel) does to each, also to any inserted later.
    pub(crate) fn cancel(&self) {
        let mut state = self.0.lock();
        state.is_cancelled = true;
        let handles = std::mem::take(&mut state.handles);
        drop(state);
        let tasks = handles.iter().map(|subtask| subtask.handle.task());
        tasks.filter(|task| !task.is_done()).for_each(|task| task.cancel());
    }
}
