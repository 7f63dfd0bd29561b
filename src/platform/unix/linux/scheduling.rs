//! The settings that a new OS thread or process inherits: its CPUs, and its timer slack.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::time::Duration;

/// Linux's mask of up to 1,024 CPUs. With more, the calls fail and no affinity is changed.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Cpus([u64; 16]);

thread_local! {
    /// The CPUs that one of loomlet's OS threads began with, before any hook pinned it.
    static INITIAL_CPUS: Cell<Cpus> = const { Cell::new(Cpus([0; _])) };
    /// This OS thread's timer slack, as last read.
    static SLACK: Cell<Duration> = const { Cell::new(Duration::MAX) };
}

impl Cpus {
    fn of(thread: libc::pid_t) -> Option<Self> {
        let mut cpus = Self([0; _]);
        // SAFETY: the mask is valid for the write of this many bytes, and is laid out as libc's.
        let status = unsafe {
            libc::sched_getaffinity(thread, size_of::<Self>(), cpus.0.as_mut_ptr().cast())
        };
        (status == 0).then_some(cpus)
    }

    fn apply(self) {
        // SAFETY: the mask is valid for the read of this many bytes, and is laid out as libc's.
        unsafe { libc::sched_setaffinity(0, size_of::<Self>(), self.0.as_ptr().cast()) };
    }

    fn union(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] | other.0[word]))
    }

    /// The caller's CPUs, and those that it would have if it were not pinned.
    fn own_and_unpinned(adds_main_thread: bool) -> Option<(Self, Self)> {
        let (own, main) = (Self::of(0)?, Self::of(std::process::id() as libc::pid_t)?);
        let unpinned = match own.union(INITIAL_CPUS.get()) {
            // The whole process is confined alike, as by `taskset`, and must stay so.
            _ if own == main => own,
            cpus if adds_main_thread => cpus.union(main),
            cpus => cpus,
        };
        Some((own, unpinned))
    }
}

/// Called as one of loomlet's OS threads starts.
pub(crate) fn note_initial_cpus() {
    Cpus::of(0).into_iter().for_each(|cpus| INITIAL_CPUS.set(cpus));
}

/// Runs `f` on all of the process's CPUs, so that the threads which it starts inherit those.
pub(crate) fn with_process_cpus<R>(f: impl FnOnce() -> R) -> R {
    with_unpinned(true, f)
}

/// Runs `f` on the CPUs that the caller began with, if it is one of loomlet's OS threads.
pub(crate) fn with_initial_cpus<R>(f: impl FnOnce() -> R) -> R {
    with_unpinned(false, f)
}

fn with_unpinned<R>(adds_main_thread: bool, f: impl FnOnce() -> R) -> R {
    struct Restore(Cpus);
    impl Drop for Restore {
        fn drop(&mut self) {
            self.0.apply();
        }
    }
    let change = Cpus::own_and_unpinned(adds_main_thread).filter(|(own, unpinned)| own != unpinned);
    let _restore = change.map(|(own, unpinned)| {
        unpinned.apply();
        Restore(own)
    });
    f()
}

/// How many CPUs the process may run on. Those that are offline do not count.
pub(crate) fn process_cpu_count() -> Option<u32> {
    let (_, cpus) = Cpus::own_and_unpinned(true)?;
    Some(cpus.0.iter().map(|word| word.count_ones()).sum())
}

/// Calls `sleep` so that it ends after `time`, or a little sooner.
///
/// Linux ends a sleep late by up to the thread's timer slack, which is 50 µs by default. Lowering
/// that for good would pass it on to child processes. So a sleep is shortened by the slack, and only
/// one that is too short for that has the slack lowered while it lasts.
pub(crate) fn sleep_punctually(time: Duration, sleep: impl FnOnce(Duration)) {
    if time.is_zero() {
        return sleep(time);
    }
    if time <= SLACK.get() {
        // SAFETY: the call takes only integers.
        let nanos = unsafe { libc::prctl(libc::PR_GET_TIMERSLACK) };
        SLACK.set(Duration::from_nanos(nanos.try_into().unwrap_or(0)));
    }
    let slack = SLACK.get();
    if time > slack {
        return sleep(time - slack);
    }
    // SAFETY: the call takes only integers.
    let set = |nanos: u128| unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, nanos as libc::c_ulong) };
    set(1);
    sleep(time);
    set(slack.as_nanos());
}
