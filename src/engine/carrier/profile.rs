//! What each kind of thread has cost lately, and whether it waits.
//!
//! A *kind* is one closure type at one call site. The scheduler cannot move a thread once it has
//! started, so it judges a new one by the others of its kind. A few of those are timed: on average
//! one in each `WORTH_A_WAKE_UP`, so that timing costs next to nothing. A kind that is not known yet
//! counts as one that waits and is costly.

use std::cell::{Cell, RefCell};
use std::num::NonZeroU16;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, AtomicUsize};
use std::time::Duration;

use crate::engine::task::raw::Header;
use crate::engine::time::clock::Moment;
use crate::engine::tuning::{
    COST_OF_A_MOVE, COST_OF_A_REMOTE_WAIT, MAX_SAMPLED_COST, OUTLIERS, SAMPLE_BURST, SHORT_TURN,
    WORTH_A_WAKE_UP,
};

const TABLE_BITS: u32 = 10;

/// One kind's figures. Carriers update them without a lock, since losing an update does no harm.
#[derive(Default)]
pub(crate) struct Profile {
    kind: AtomicUsize,
    /// A moving average of the nanoseconds that a thread runs for in all.
    cost: AtomicU32,
    /// The last timed thread's nanoseconds.
    last_cost: AtomicU32,
    /// A bit for each of the last eight timed threads, set if it waited. The newest is the lowest.
    waited: AtomicU8,
    /// The same, set if it was costly.
    costly: AtomicU8,
    /// A bit for each ordinal in a scope, set if the last such thread that was timed had short turns.
    /// Threads of one kind can differ by their ordinal, as a pipeline's stages do.
    short_turns: AtomicU8,
    next_sample: AtomicU64,
}

impl Profile {
    #[inline]
    pub(crate) fn cost(&self) -> Duration {
        Duration::from_nanos(self.cost.load(Relaxed).into())
    }

    /// Whether its threads are costly, or at least some of them, as the stages of a pipeline can be.
    #[inline]
    pub(crate) fn is_often_costly(&self) -> bool {
        self.cost() >= WORTH_A_WAKE_UP || self.costly.load(Relaxed).count_ones() > OUTLIERS
    }

    #[inline]
    pub(crate) fn waits(&self) -> bool {
        self.waited.load(Relaxed) != 0
    }

    /// Whether the thread with this ordinal is expected to do little between its waits.
    #[inline]
    pub(crate) fn has_short_turns(&self, ordinal: u8) -> bool {
        self.waits() && self.short_turns.load(Relaxed) & bit_of(ordinal) != 0
    }

    /// The time that this carrier would save if another ran the thread.
    #[inline]
    pub(crate) fn gain_of_moving(&self) -> Duration {
        self.cost().saturating_sub(if self.waits() {
            COST_OF_A_REMOTE_WAIT
        } else {
            COST_OF_A_MOVE
        })
    }

    /// A thread that lost its core for a while seems costly, so a high cost counts only if the last
    /// one was high too.
    fn add_cost(&self, cost: Duration) {
        self.costly
            .store(self.costly.load(Relaxed) << 1 | u8::from(cost >= WORTH_A_WAKE_UP), Relaxed);
        let cost = cost.min(MAX_SAMPLED_COST).subsec_nanos();
        let confirmed = cost.min(self.last_cost.swap(cost, Relaxed));
        self.cost.store(self.cost.load(Relaxed).midpoint(confirmed), Relaxed);
    }

    fn set_mean_turn(&self, ordinal: u8, turn: Duration) {
        // Other carriers may be writing siblings' bits just now, and losing one would last a whole run.
        match turn < SHORT_TURN {
            true => self.short_turns.fetch_or(bit_of(ordinal), Relaxed),
            false => self.short_turns.fetch_and(!bit_of(ordinal), Relaxed),
        };
    }

    fn add_wait(&self, has_waited: bool) {
        self.waited.store(self.waited.load(Relaxed) << 1 | u8::from(has_waited), Relaxed);
    }
}

/// The eighth and all later members of a scope share a bit.
#[inline]
fn bit_of(ordinal: u8) -> u8 {
    1 << ordinal.min(7)
}

/// A runtime's profiles, in a hash table that forgets one when it is too full.
pub(crate) struct Profiles(Box<[Profile; 1 << TABLE_BITS]>);

impl Profiles {
    pub(crate) fn new() -> Self {
        let table: Box<[_]> = (0..1 << TABLE_BITS).map(|_| Profile::default()).collect();
        Self(table.try_into().ok().expect("it has that length"))
    }

    #[inline(always)]
    pub(crate) fn of(&self, kind: usize) -> &Profile {
        let home = kind.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - TABLE_BITS);
        if self.0[home].kind.load(Relaxed) == kind { &self.0[home] } else { self.find(kind, home) }
    }

    #[cold]
    fn find(&self, kind: usize, home: usize) -> &Profile {
        let mut nearby = (0..8).map(|step| &self.0[home ^ step]);
        let profile = nearby.find(|it| [kind, 0].contains(&it.kind.load(Relaxed)));
        let profile = profile.unwrap_or(&self.0[home]);
        if profile.kind.load(Relaxed) != kind {
            profile.kind.store(kind, Relaxed);
            profile.cost.store(MAX_SAMPLED_COST.subsec_nanos(), Relaxed);
            profile.last_cost.store(u32::MAX, Relaxed);
            profile.costly.store(0, Relaxed);
            profile.short_turns.store(0, Relaxed);
            // The first timed thread shifts this bit out.
            profile.waited.store(1 << 7, Relaxed);
        }
        profile
    }
}

/// A thread that is being timed.
#[derive(Clone, Copy)]
struct Sample {
    kind: usize,
    spent: u32,
    /// How many turns it has begun.
    turns: NonZeroU16,
    ordinal: u8,
}

/// Times a few of one carrier's threads.
#[derive(Default)]
pub(crate) struct Sampler {
    /// The running thread, if it is being timed, and when it last got the carrier.
    running: Cell<Option<(Sample, Moment)>>,
    /// The suspended ones, by slot.
    suspended: RefCell<Vec<Option<Sample>>>,
}

impl Sampler {
    /// Called as a thread starts.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn on_start(
        &self,
        profiles: &Profiles,
        task: &Header,
        is_one_of_few: impl FnOnce() -> bool,
    ) {
        let kind = task.kind();
        let next_sample = &profiles.of(kind).next_sample;
        if next_sample.load(Relaxed) <= Moment::recent().0 {
            std::hint::cold_path();
            let now = Moment::now();
            let burst = if is_one_of_few() { SAMPLE_BURST } else { 1 };
            let earliest = now.0.saturating_sub((WORTH_A_WAKE_UP * (burst - 1)).as_nanos() as u64);
            next_sample.store(
                (Moment(next_sample.load(Relaxed).max(earliest)) + WORTH_A_WAKE_UP).0,
                Relaxed,
            );
            let sample = Sample { kind, spent: 0, turns: NonZeroU16::MIN, ordinal: task.ordinal };
            self.running.set(Some((sample, now)));
        }
    }

    #[inline(always)]
    pub(crate) fn on_resume(&self, slot: u32) {
        if let Some(sample @ Some(_)) = self.suspended.borrow_mut().get_mut(slot as usize) {
            std::hint::cold_path();
            self.running.set(sample.take().map(|sample| (sample, Moment::now())));
        }
    }

    #[inline(always)]
    pub(crate) fn on_suspend(&self, profiles: &Profiles, slot: u32) {
        if self.running.get().is_some() {
            self.stop(profiles, Some(slot));
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn on_end(&self, profiles: &Profiles) {
        if self.running.get().is_some() {
            self.stop(profiles, None);
        }
    }

    /// Forgets all slots from `len` on, which must be vacant.
    pub(crate) fn shrink(&self, len: usize) {
        let mut suspended = self.suspended.borrow_mut();
        suspended.truncate(len);
        suspended.shrink_to_fit();
    }

    #[cold]
    fn stop(&self, profiles: &Profiles, suspended_in: Option<u32>) {
        let Some((sample, since)) = self.running.take() else { return };
        let spent = Duration::from_nanos(sample.spent.into()) + Moment::now().since(since);
        let profile = profiles.of(sample.kind);
        if sample.turns.get() == 1 {
            profile.add_wait(suspended_in.is_some());
        }
        let Some(slot) = suspended_in.filter(|_| spent < MAX_SAMPLED_COST) else {
            profile.set_mean_turn(sample.ordinal, spent / sample.turns.get().into());
            return profile.add_cost(spent);
        };
        let (mut suspended, slot) = (self.suspended.borrow_mut(), slot as usize);
        let len = suspended.len().max(slot + 1);
        suspended.resize(len, None);
        let (spent, turns) = (spent.subsec_nanos(), sample.turns.saturating_add(1));
        suspended[slot] = Some(Sample { spent, turns, ..sample });
    }
}
