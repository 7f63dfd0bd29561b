//! When an OS thread gives back the memory that its threads and continuations no longer use.
//!
//! There is one rule for every pool of stacks. A trim is wanted when many stacks are idle, and it
//! releases those that have gone unused since the last trim. It is also wanted when enough pages may
//! lie unused below the stacks' frames, and then it is *deep*, and frees those too. A stack grows
//! only by page faults, so the OS thread's count of them bounds that waste at no cost to a switch.
//!
//! A carrier trims in short steps between its threads. A plain OS thread has no timer, so it does a
//! whole trim as soon as one is wanted, when a continuation yields or ends.

use std::cell::RefCell;
use std::time::Duration;

use crate::engine::alloc::block_cache;
use crate::engine::carrier::local::Carrier;
use crate::engine::fiber::shared_pools;
use crate::engine::fiber::table::Fibers;
use crate::engine::time::clock::Moment;
use crate::engine::time::timer_queue::TimerQueue;
use crate::engine::tuning::{
    HOUSEKEEPING_SHARE, MIN_TRIMMED_PAGES, STACKS_PER_PAGE, STUCK_AFTER, TRIM_PERIOD, TRIM_STEP,
};
use crate::engine::wake::ready_queue::ReadyQueue;
use crate::platform::{self, StackPool, Trim, Usage};

/// The most slots that one piece of a step takes off the end of the carrier's tables.
const SLOT_BATCH: usize = 1024;

/// Visits the pools of this OS thread: those of its continuations, and `own`.
fn for_each_pool(own: &mut [StackPool], mut f: impl FnMut(&mut StackPool)) {
    own.iter_mut().for_each(&mut f);
    shared_pools::for_each(f);
}

fn usage(own: &mut [StackPool]) -> Usage {
    let mut sum = Usage::default();
    for_each_pool(own, |pool| sum.add(pool.usage()));
    sum
}

/// Does one piece of the trim in progress.
fn continue_trim(own: &mut [StackPool]) -> Trim {
    let mut outcome = Trim::Done;
    for_each_pool(own, |pool| {
        if outcome == Trim::Done {
            outcome = pool.continue_trim();
        }
    });
    outcome
}

/// Does one piece of a carrier's trim, and says whether more remain.
fn trim_stacks(fibers: &mut Fibers) -> bool {
    loop {
        match continue_trim(fibers.pools()) {
            Trim::NeedsPointer { owner } => fibers.save_stack_pointer(owner),
            outcome => return outcome == Trim::Unfinished,
        }
    }
}

/// Estimates the pages that lie unused below frames, to decide on deep trims.
#[derive(Default)]
struct Waste {
    /// The count of page faults, and of stacks ever backed, when the last deep trim began.
    faults: u64,
    ever_backed: usize,
    /// Whether any stack has run since then.
    has_run: bool,
    /// When the pause after it ends.
    paused_until: Moment,
}

impl Waste {
    /// A new stack's first page is no waste. Pages that were in use at the last deep trim may be.
    fn is_worth_a_trim(&self, usage: Usage) -> bool {
        self.has_run
            && platform::page_faults().is_none_or(|faults| {
                let explained = usage.ever_backed - self.ever_backed;
                let grown = (faults.saturating_sub(self.faults) as usize).saturating_sub(explained);
                grown + usage.kept_pages >= MIN_TRIMMED_PAGES + usage.backed / STACKS_PER_PAGE
            })
    }

    /// Says whether a trim that begins now is deep, and if so starts a new estimate.
    fn begin_trim(&mut self, usage: Usage, now: Moment) -> bool {
        let is_deep = now >= self.paused_until && self.is_worth_a_trim(usage);
        if is_deep {
            self.reset(usage);
        }
        is_deep
    }

    fn reset(&mut self, usage: Usage) {
        self.faults = platform::page_faults().unwrap_or(0);
        (self.ever_backed, self.has_run) = (usage.ever_backed, false);
    }

    /// Deep trims are spaced out, since stacks that go deep again pay a page fault for each page taken.
    fn pause(&mut self, now: Moment, trimmed_for: Duration) {
        self.paused_until = now + TRIM_PERIOD.max(trimmed_for * HOUSEKEEPING_SHARE);
    }
}

enum Phase {
    Waiting,
    Stacks {
        is_deep: bool,
        releases: bool,
        steps: u32,
    },
    /// After stacks were released, the tables that have a row for each can shrink too.
    Tables,
    BlockCache,
}

/// Decides when one carrier gives memory back, and does it in short steps.
pub(crate) struct Trimmer {
    phase: Phase,
    due: Moment,
    waste: Waste,
    /// The carrier's tick at the last step.
    tick: u32,
    /// Estimating the waste is a system call, which a server must not pay for at each sleep.
    next_estimate: Moment,
}

impl Trimmer {
    pub(crate) fn new() -> Self {
        let mut waste = Waste::default();
        waste.reset(Usage::default());
        Self {
            phase: Phase::Waiting,
            due: Moment::NEVER,
            waste,
            tick: 0,
            next_estimate: Moment::default(),
        }
    }

    /// Does up to a millisecond of trimming if any is due, and publishes the count of stacks.
    /// Returns when it next wants to run, which is never once memory has settled.
    ///
    /// A carrier calls this between threads: about every millisecond while it is busy, and before
    /// each sleep. A simulation does not call it, as its choices depend on real time.
    pub(crate) fn step(
        &mut self,
        carrier: &Carrier,
        fibers: &mut Fibers,
        timers: &mut TimerQueue,
        now: Moment,
    ) -> Moment {
        self.waste.has_run |= std::mem::replace(&mut self.tick, carrier.tick.get()) != self.tick;
        if now >= self.due {
            self.due = self.work(carrier, fibers, timers);
        }
        let (count, bytes) = fibers.stacks();
        carrier.remote.progress.stacks.set(count as u64);
        carrier.remote.progress.stack_bytes.set(bytes as u64);
        if self.due > now + TRIM_PERIOD { self.plan(usage(fibers.pools()), now) } else { self.due }
    }

    /// Decides when a trim should begin. Returns that time, or an earlier one to decide again at.
    fn plan(&mut self, usage: Usage, now: Moment) -> Moment {
        if usage.has_surplus {
            self.due = now + TRIM_PERIOD;
        } else if self.due == Moment::NEVER && self.waste.has_run {
            if now < self.next_estimate {
                return self.next_estimate;
            }
            self.next_estimate = now + STUCK_AFTER;
            if self.waste.is_worth_a_trim(usage) {
                self.due = self.waste.paused_until.max(now + TRIM_PERIOD);
            }
        }
        self.due
    }

    /// Begins or continues a trim. Returns the time for its next step, or never if it is done.
    #[cold]
    fn work(&mut self, carrier: &Carrier, fibers: &mut Fibers, timers: &mut TimerQueue) -> Moment {
        let start = Moment::now();
        fibers.dismiss_cached(carrier);
        match &mut self.phase {
            Phase::Waiting => {
                let is_deep = self.waste.begin_trim(usage(fibers.pools()), start);
                let mut releases = false;
                for_each_pool(fibers.pools(), |pool| releases |= pool.begin_trim(is_deep));
                self.phase = Phase::Stacks { is_deep, releases, steps: 1 };
            }
            Phase::Stacks { steps, .. } => *steps += 1,
            Phase::Tables | Phase::BlockCache => {}
        }
        loop {
            match self.phase {
                Phase::Waiting => return Moment::NEVER,
                Phase::Stacks { .. } if trim_stacks(fibers) => {}
                Phase::Stacks { is_deep, releases, steps } => {
                    if is_deep {
                        // Steps are counted and not timed, as the process may be stopped in one.
                        self.waste.pause(start, TRIM_STEP * steps);
                    }
                    self.phase = if releases { Phase::Tables } else { Phase::Waiting };
                }
                Phase::Tables if shrink_tables(carrier, fibers, timers) => {}
                Phase::Tables => self.phase = Phase::BlockCache,
                Phase::BlockCache if block_cache::free_some() => {}
                Phase::BlockCache => self.phase = Phase::Waiting,
            }
            let now = Moment::now();
            if now.since(start) >= TRIM_STEP && !matches!(self.phase, Phase::Waiting) {
                return now + TRIM_STEP;
            }
        }
    }
}

/// Takes some vacant slots off the end of the carrier's tables, and says whether more may remain.
fn shrink_tables(carrier: &Carrier, fibers: &mut Fibers, timers: &mut TimerQueue) -> bool {
    let slots = ReadyQueue::with(|queue| queue.shrink(SLOT_BATCH));
    timers.shrink(slots);
    carrier.sampler.shrink(slots);
    carrier.statuses.borrow_mut().truncate(&carrier.registration.statuses, slots);
    fibers.shrink(slots) == SLOT_BATCH
}

/// For an OS thread that has no [`Trimmer`] at work: does a whole trim now, if one is wanted.
#[cold]
pub(crate) fn trim_now() {
    thread_local!(static WASTE: RefCell<Waste> = RefCell::default());
    WASTE.with_borrow_mut(|waste| {
        let (usage, start) = (usage(&mut []), Moment::now());
        waste.has_run = true;
        let is_deep = waste.begin_trim(usage, start);
        if is_deep || usage.has_surplus {
            shared_pools::for_each(|pool| {
                pool.count_idle_as_unused();
                pool.begin_trim(is_deep);
            });
            while continue_trim(&mut []) != Trim::Done {}
        }
        if is_deep {
            waste.pause(start, Moment::now().since(start));
        }
    });
}

#[cfg(all(test, not(loomlet_loom)))]
mod tests {
    use super::*;
    use crate::engine::tests::fixture::MILLI;

    /// An estimate to which the page faults of the test itself add nothing.
    fn waste() -> Waste {
        // A thread that has had no fault at all is taken for one whose faults are not counted.
        std::hint::black_box(vec![0_u8; 64 << 20]);
        Waste { faults: u64::MAX, has_run: true, ..Waste::default() }
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_deep_trim_must_free_more_pages_the_more_stacks_it_visits() {
        let least_pages = |backed| {
            let usage = |kept_pages| Usage { backed, kept_pages, ..Usage::default() };
            (0..).find(|&pages| waste().is_worth_a_trim(usage(pages)))
        };
        assert_eq!([0, 400].map(least_pages), [Some(32), Some(132)]);
    }

    #[test]
    fn a_long_deep_trim_is_followed_by_a_longer_pause() {
        let pause_after = |trimmed_for| {
            let (mut waste, usage) = (waste(), Usage { kept_pages: 1000, ..Usage::default() });
            waste.pause(Moment(0), trimmed_for);
            (0..).find(|&millis| waste.begin_trim(usage, Moment(0) + millis * MILLI))
        };
        assert_eq!([MILLI, 100 * MILLI].map(pause_after), [Some(1000), Some(3200)]);
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn an_estimate_that_would_follow_another_at_once_is_put_off() {
        let mut trimmer = Trimmer { waste: waste(), ..Trimmer::new() };
        let plans = [0, 1, 10].map(|it| trimmer.plan(Usage::default(), Moment(0) + it * MILLI));
        assert_eq!(plans, [Moment::NEVER, Moment(0) + 10 * MILLI, Moment::NEVER]);
    }

    /// The clock is real here, but no kernel frees this many stacks within one step.
    #[test]
    #[cfg(target_os = "linux")]
    fn idle_stacks_are_kept_for_a_second_and_then_released_in_steps() {
        let [carrier] = crate::engine::tests::fixture::carriers(1);
        let (mut fibers, mut trimmer) = (Fibers::new(64 << 10).unwrap(), Trimmer::new());
        let pool = &mut fibers.pools()[0];
        let stacks: Vec<_> = (0..4096).map(|slot| pool.take(slot).unwrap()).collect();
        stacks.into_iter().for_each(|stack| pool.give_back(stack));

        let (began, mut timers, mut has_paused) = (Moment::now(), TimerQueue::default(), false);
        let mut due = trimmer.step(&carrier, &mut fibers, &mut timers, began);
        assert_eq!(due.since(began).as_secs(), 1);
        while due != Moment::NEVER {
            due = trimmer.step(&carrier, &mut fibers, &mut timers, due);
            has_paused |= !matches!(trimmer.phase, Phase::Waiting);
        }
        assert!(has_paused && fibers.stacks().0 < 256);
    }
}
