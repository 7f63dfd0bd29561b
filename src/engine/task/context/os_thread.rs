//! The context of a plain OS thread: made on first use, and kept until the thread ends.

use std::cell::OnceCell;
use std::ptr;
use std::rc::Rc;

use super::{Blocker, Context, OsBlocker};
use crate::engine::alloc::block_cache::SmallCache;
use crate::engine::observe::status::{Identity, Names, StatusTable};
use crate::engine::task::raw::{Extras, Origin, Runnable, TaskRef};
use crate::engine::time::clock::Moment;
use crate::engine::wake::key::WakeKey;
use crate::engine::wake::os_threads::Registration;
use crate::engine::wake::remote_queue::Parker;
use crate::engine::wake::spin::SpinHistory;
use crate::error::discard_panic;
use crate::platform::Bounds;
use crate::shim::{LocalKey, thread_local};

macro_rules! homes {
    ($($name:ident)*) => {
        thread_local!($(static $name: Home = const { Home(OnceCell::new()) };)*);
        /// Where an OS thread keeps its context. The first serves until its thread-locals are being
        /// destroyed. Each of the rest serves one destructor that comes after that.
        static HOMES: &[&LocalKey<Home>] = &[$(&$name),*];
    };
}
homes!(HOME LATE_1 LATE_2 LATE_3 LATE_4 LATE_5 LATE_6 LATE_7);

/// Enters this OS thread's context. If no home is left for one, it is leaked: wakers and locks
/// need a thread to stay the same from one call to the next.
#[cold]
pub(super) fn adopt() {
    let visit = |home: &Home| home.0.get_or_init(OsThread::new).clone();
    let thread = HOMES.iter().find_map(|home| home.try_with(visit).ok());
    let thread = thread.unwrap_or_else(|| Box::leak(Box::new(OsThread::new())).clone());
    // SAFETY: the context is on the heap, its home or the leak keeps it, and `drop` leaves it.
    unsafe { thread.context.enter() };
}

struct OsThread {
    context: Context,
    task: Option<Runnable>,
    _pinned_task: Rc<TaskRef>,
    _cache: SmallCache,
}

struct Home(OnceCell<Rc<OsThread>>);

impl Drop for Home {
    /// `process::exit` destroys thread-locals in the midst of a call. If that call is in a region,
    /// other threads may be too, and they look up to the thread's own.
    fn drop(&mut self) {
        let is_in_use = |thread: &Rc<OsThread>| {
            !ptr::eq(thread.context.region(), &thread.context.task().region)
        };
        std::mem::forget(self.0.take().filter(is_in_use));
    }
}

impl OsThread {
    fn new() -> Rc<Self> {
        let names = Names { thread: std::thread::current().name().map(Into::into), scope: None };
        let extras = Some(Box::new(Extras { names: names.clone(), ..Extras::default() }));
        let task = Runnable::detached(
            Origin { site: None, sibling_key: 0, scope: None, extras },
            (),
            |(), _| (),
        );
        let registration = Registration::new();
        // SAFETY: the region is new, on the heap, and has no parent.
        unsafe { task.region.attach(None, WakeKey::new(registration.id, 0, 0), Moment::NEVER) };

        let mut statuses = StatusTable::default();
        statuses.grow(&registration.statuses, 1);
        let status = statuses.get(0).expect("it was just added");
        status.occupy(Identity { id: task.id, site: None, sibling_key: 0, owner: 0 });
        status.set_names(Some(names));

        let pinned_task = Rc::new(TaskRef::clone(&task));
        let blocker = OsBlocker {
            registration,
            parker: Parker::new(),
            spin: SpinHistory::of_short_waits(),
            _records: statuses.clone(),
        };
        // SAFETY: the task reference and the status are on the heap, and kept beside the context.
        let context = unsafe {
            Context::new(&pinned_task, status, Blocker::Os(Box::new(blocker)), Bounds::default())
        };
        Rc::new(Self {
            context,
            task: Some(task),
            _pinned_task: pinned_task,
            _cache: SmallCache::new(),
        })
    }
}

impl Drop for OsThread {
    fn drop(&mut self) {
        // SAFETY: the context is left below.
        unsafe { self.context.enter() };
        self.context.drop_locals().into_iter().for_each(discard_panic);
        if let Some(task) = self.task.take() {
            task.run(Ok(()), |_| ());
        }
        Context::leave();
    }
}
