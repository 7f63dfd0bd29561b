//! The shim as the loom model checker sees it. `engine::models` runs the real code on top.
//!
//! loom's objects cannot be made in a `const fn`, and last for only one execution. So each atomic
//! and lock here binds itself to one when it is first used in an execution.
#![allow(unsafe_code)]

use std::any::Any;
use std::cell::{Cell, RefCell, UnsafeCell};
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use crossbeam_deque::Steal;
pub(crate) use loom::sync::atomic::{Ordering, fence};
pub(crate) use loom::sync::{Mutex, MutexGuard};
use loom::sync::{Notify, atomic};
use loom::thread::ThreadId;

/// The models' clock stands still, so a spin would never end.
pub(crate) const fn spin_micros(_: u64) -> Duration {
    Duration::ZERO
}

/// How many atomics of each type an execution may use.
const SPARES: usize = 16;

std::thread_local! {
    // All of a model's threads are coroutines on one OS thread, and so share these.
    static EXECUTION: Cell<u64> = const { Cell::new(0) };
    static SPARE_ATOMICS: RefCell<Vec<Box<dyn Any>>> = const { RefCell::new(Vec::new()) };
    static LOCALS: RefCell<Vec<(ThreadId, usize, Rc<dyn Any>)>> = const { RefCell::new(Vec::new()) };
    static TIMED_PARKS: RefCell<Vec<(Thread, Duration)>> = const { RefCell::new(Vec::new()) };
}

/// Runs one execution. `body` must join the threads that it starts.
///
/// loom takes the making of an atomic for a plain write, which a racing first use would conflict
/// with. So atomics that start at zero are all made here, before any other thread.
pub(crate) fn execute(body: impl FnOnce()) {
    static EXECUTIONS: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(1);
    EXECUTION.set(EXECUTIONS.fetch_add(1, Ordering::Relaxed));
    let spares = (0..SPARES).flat_map(|_| -> [Box<dyn Any>; 4] {
        [
            Box::new(atomic::AtomicBool::default()),
            Box::new(atomic::AtomicU8::default()),
            Box::new(atomic::AtomicU64::default()),
            Box::new(atomic::AtomicUsize::default()),
        ]
    });
    SPARE_ATOMICS.set(spares.collect());
    body();
    while let Some(local) = LOCALS.with_borrow_mut(Vec::pop) {
        drop(local);
    }
}

/// A loom object, and the execution that it belongs to.
struct Bound<T>(UnsafeCell<Option<(u64, T)>>);

// SAFETY: models run one at a time, each on one OS thread.
unsafe impl<T> Sync for Bound<T> {}
impl<T> std::panic::RefUnwindSafe for Bound<T> {}

impl<T> Bound<T> {
    const fn new() -> Self {
        Self(UnsafeCell::new(None))
    }

    fn get_or(&self, make: impl FnOnce() -> T) -> &T {
        // SAFETY: it is written once in an execution, before that makes any reference to it.
        unsafe {
            if (*self.0.get()).as_ref().is_none_or(|(execution, _)| *execution != EXECUTION.get()) {
                *self.0.get() = Some((EXECUTION.get(), make()));
            }
            &(*self.0.get()).as_ref().expect("it was just bound").1
        }
    }
}

fn spare<T: Any>() -> T {
    SPARE_ATOMICS.with_borrow_mut(|spares| {
        let position = spares.iter().rposition(|spare| spare.is::<T>()).expect("raise SPARES");
        *spares.swap_remove(position).downcast().expect("it is a T")
    })
}

macro_rules! atomics {
    ($($name:ident($value:ty)),*) => {$(
        pub(crate) struct $name($value, Bound<atomic::$name>);

        impl $name {
            pub(crate) const fn new(value: $value) -> Self {
                Self(value, Bound::new())
            }
        }

        /// Binds at once. An atomic that threads race for needs this unless it starts at zero.
        impl From<$value> for $name {
            fn from(value: $value) -> Self {
                let atomic = Self::new(value);
                _ = &*atomic;
                atomic
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self::new(<$value>::default())
            }
        }

        impl Deref for $name {
            type Target = atomic::$name;

            fn deref(&self) -> &atomic::$name {
                let is_zero = self.0 == <$value>::default();
                self.1.get_or(|| if is_zero { spare() } else { atomic::$name::new(self.0) })
            }
        }

        /// Checks that every use happened before. loom cannot see the ordering that an `Arc` gives,
        /// so a model keeps one of those until it has joined the threads that share it.
        impl Drop for $name {
            fn drop(&mut self) {
                if let Some((execution, atomic)) = self.1.0.get_mut().take()
                    && execution == EXECUTION.get()
                {
                    atomic.into_inner();
                }
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(stringify!($name))
            }
        }
    )*};
}
atomics!(AtomicBool(bool), AtomicU8(u8), AtomicU64(u64), AtomicUsize(usize));

pub(crate) struct Backoff;

impl Backoff {
    pub(crate) const fn new() -> Self {
        Self
    }

    pub(crate) fn pause(&mut self) {
        loom::thread::yield_now();
    }
}

/// A model's threads share one OS thread, so its locks are not counted.
pub(crate) fn debug_assert_unlocked(_: &str) {}

pub(crate) struct SpinLock<T> {
    gate: Bound<Mutex<()>>,
    /// Taken only behind the gate, and so never contended.
    value: spin::mutex::SpinMutex<T>,
}

pub(crate) struct SpinLockGuard<'a, T> {
    value: spin::mutex::SpinMutexGuard<'a, T>,
    _gate: MutexGuard<'a, ()>,
}

impl<T> SpinLock<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self { gate: Bound::new(), value: spin::mutex::SpinMutex::new(value) }
    }

    pub(crate) fn lock(&self) -> SpinLockGuard<'_, T> {
        let _gate = self.gate.get_or(Mutex::default).lock().expect("a panic ends the model");
        SpinLockGuard { value: self.value.lock(), _gate }
    }

    pub(crate) fn lock_patiently(&self, _: std::time::Duration) -> SpinLockGuard<'_, T> {
        self.lock()
    }

    pub(crate) fn into_inner(self) -> T {
        self.value.into_inner()
    }

    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }
}

impl<T: Default> Default for SpinLock<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> fmt::Debug for SpinLock<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SpinLock")
    }
}

impl<T> Deref for SpinLockGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for SpinLockGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

/// crossbeam's queue, with a length that loom can see, and so can show out of date.
pub(crate) struct Injector<T> {
    len: AtomicUsize,
    items: crossbeam_deque::Injector<T>,
}

impl<T> Injector<T> {
    pub(crate) fn new() -> Self {
        Self { len: AtomicUsize::new(0), items: crossbeam_deque::Injector::new() }
    }

    pub(crate) fn push(&self, item: T) {
        self.len.fetch_add(1, Release);
        self.items.push(item);
    }

    pub(crate) fn steal(&self) -> Steal<T> {
        let taken = self.len.fetch_update(Acquire, Acquire, |len| len.checked_sub(1));
        taken.map_or(Steal::Empty, |_| self.items.steal())
    }

    pub(crate) fn len(&self) -> usize {
        self.len.load(Acquire)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<T> Default for Injector<T> {
    fn default() -> Self {
        Self::new()
    }
}

/// A variable for each of a model's threads. All are dropped when the execution ends.
pub(crate) struct LocalKey<T>(pub(crate) fn() -> T);

macro_rules! local_keys {
    ($($(#[$attribute:meta])* static $name:ident: $type:ty = $init:expr;)*) => {$(
        $(#[$attribute])*
        static $name: $crate::shim::LocalKey<$type> = $crate::shim::LocalKey(|| $init);
    )*};
}
pub(crate) use local_keys as thread_local;

impl<T: 'static> LocalKey<T> {
    pub(crate) fn with<R>(&'static self, f: impl FnOnce(&T) -> R) -> R {
        let (thread, key) = (loom::thread::current().id(), std::ptr::from_ref(self).addr());
        let known = LOCALS.with_borrow(|locals| {
            locals.iter().find(|local| local.1 == key && local.0 == thread).map(|it| it.2.clone())
        });
        let local = known.unwrap_or_else(|| {
            let local: Rc<dyn Any> = Rc::new(self.0());
            LOCALS.with_borrow_mut(|locals| locals.push((thread, key, local.clone())));
            local
        });
        f(local.downcast_ref().expect("a key has one type"))
    }

    pub(crate) fn try_with<R>(&'static self, f: impl FnOnce(&T) -> R) -> Result<R, ()> {
        Ok(self.with(f))
    }
}

impl<T: Copy + 'static> LocalKey<Cell<T>> {
    pub(crate) fn get(&'static self) -> T {
        self.with(Cell::get)
    }

    pub(crate) fn set(&'static self, value: T) {
        self.with(|cell| cell.set(value));
    }
}

/// Unlike loom's own, an unpark of this cannot release a thread that waits for a lock.
#[derive(Clone, Default)]
pub(crate) struct Thread(Arc<Notify>);

impl Thread {
    pub(crate) fn unpark(&self) {
        self.0.notify();
    }
}

pub(crate) fn current_thread() -> Thread {
    local_keys! {
        static THREAD: Thread = Thread::default();
    }
    THREAD.with(Thread::clone)
}

pub(crate) fn park() {
    current_thread().0.wait();
}

/// It times out only if the model calls [`expire_timeouts`], so it cannot hide a lost wake-up.
pub(crate) fn park_timeout(limit: Duration) {
    if !limit.is_zero() {
        let thread = current_thread();
        TIMED_PARKS.with_borrow_mut(|parks| parks.push((thread.clone(), limit)));
        park();
        TIMED_PARKS.with_borrow_mut(|parks| parks.retain(|it| !Arc::ptr_eq(&it.0.0, &thread.0)));
    }
}

/// Unparks the threads whose timeout is no longer than `time`.
pub(crate) fn expire_timeouts(time: Duration) {
    let parks = TIMED_PARKS.with_borrow(Vec::clone);
    parks.iter().filter(|(_, limit)| *limit <= time).for_each(|(thread, _)| thread.unpark());
}
