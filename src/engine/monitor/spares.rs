//! Putting spare carriers on duty while others are stuck, and keeping apart the call sites that
//! keep making them so.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::engine::carrier::remote::{Lane, Remote};
use crate::engine::carrier::runtime_state::{self, RuntimeState};
use crate::engine::observe::status::Site;
use crate::engine::scheduler::launch;
use crate::engine::time::clock::Moment;

/// A site is isolated once this many of its threads have blocked their carriers.
const STRIKES: u32 = 3;
/// Its strikes are forgotten after this long without one.
const PROBATION: Duration = Duration::from_secs(30);
/// Or after this many of its threads have started apart without one. A very busy site collects
/// strikes by bad luck, such as on the allocator's lock, and starting apart slows each thread.
const ACQUITTAL: u32 = 10_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Condition {
    Well,
    Blocked,
    Computing,
}

#[derive(Default)]
pub(crate) struct Spares {
    strikes: HashMap<Site, Strikes>,
}

#[derive(Default)]
struct Strikes {
    count: u32,
    expiry: Moment,
    starts_since: u32,
}

impl Spares {
    pub(crate) fn blame(&mut self, site: Option<Site>, now: Moment) {
        if let Some(site) = site {
            let strikes = self.strikes.entry(site).or_default();
            let count = strikes.count.saturating_add(1);
            *strikes = Strikes { count, expiry: now + PROBATION, starts_since: 0 };
        }
    }

    /// When a site next comes out of isolation.
    pub(crate) fn next_expiry(&self) -> Moment {
        let isolated = self.strikes.values().filter(|strikes| strikes.count >= STRIKES);
        isolated.map(|strikes| strikes.expiry).min().unwrap_or(Moment::NEVER)
    }

    pub(crate) fn rebalance(
        &mut self,
        pool: &Arc<RuntimeState>,
        carriers: &[(&Arc<Remote>, Condition)],
        now: Moment,
    ) {
        self.strikes.retain(|_, strikes| strikes.expiry > now && strikes.starts_since < ACQUITTAL);
        let isolated = self.strikes.iter().filter(|(_, strikes)| strikes.count >= STRIKES);
        let mut isolated: Vec<Site> = isolated.map(|(site, _)| *site).collect();
        let has_isolation = || pool.remotes().any(|remote| remote.serves(Lane::Isolation));
        if !isolated.is_empty() && !has_isolation() && !enlist(pool, Lane::Isolation) {
            isolated.clear();
        }
        let isolation_wanted = if isolated.is_empty() { 0 } else { pool.config.parallelism };
        for (site, starts) in pool.quarantine.set(isolated) {
            self.strikes.entry(site).and_modify(|strikes| strikes.starts_since += starts);
        }
        while isolation_wanted == 0
            && let Some(task) = runtime_state::take(&pool.queue(Lane::Isolation).injector)
        {
            pool.inject(Lane::General, task);
        }
        staff_lane(pool, carriers, Lane::General, pool.config.parallelism);
        staff_lane(pool, carriers, Lane::Isolation, isolation_wanted);
    }
}

/// Keeps `wanted` carriers of a lane able to start threads, for as long as any are waiting to start.
fn staff_lane(
    pool: &Arc<RuntimeState>,
    carriers: &[(&Arc<Remote>, Condition)],
    lane: Lane,
    wanted: usize,
) {
    let in_lane = || {
        carriers.iter().filter(|(remote, _)| remote.lane() == lane && remote.os_thread().is_some())
    };
    let on_duty =
        |condition| in_lane().filter(move |(remote, its)| remote.is_on_duty() && *its == condition);
    let backlog = pool.queue(lane).injector.len()
        + in_lane().map(|(remote, _)| remote.backlog()).sum::<usize>();
    let (blocked, computing) =
        (on_duty(Condition::Blocked).count(), on_duty(Condition::Computing).count());

    // More carriers make no more cores, so those that compute get at most `wanted` stand-ins in all.
    let is_stand_in = |(remote, condition): &&(&Arc<Remote>, Condition)| {
        !remote.is_on_duty()
            && *condition != Condition::Blocked
            && remote.load.is_busy.load(Relaxed)
    };
    let excused = computing.min(wanted.saturating_sub(in_lane().filter(is_stand_in).count()));
    let able = on_duty(Condition::Well).count() + computing - excused;

    let idle_set = &pool.queue(lane).idle_set;
    if backlog > 0 && idle_set.is_anyone_idle() {
        pool.notify(idle_set.call_for_local());
    } else if backlog > 0 && able < wanted {
        // The next threads will probably block too, so double up.
        let needed = (wanted - able).max(blocked).min(backlog);
        _ = (0..needed).all(|_| enlist(pool, lane));
    }
    if backlog == 0 || blocked == 0 {
        let spares =
            on_duty(Condition::Well).filter(|(remote, _)| remote.index >= pool.config.parallelism);
        spares.take(able.saturating_sub(wanted)).for_each(|(spare, _)| spare.assign(lane, false));
    }
}

/// Puts one more carrier on duty, an idle spare or else a new one, if it can.
fn enlist(pool: &Arc<RuntimeState>, lane: Lane) -> bool {
    // A spare decides to leave under this lock.
    let os_threads = pool.os_threads();
    let is_free = |remote: &&Arc<Remote>| {
        let is_suited = remote.lane() == lane || remote.live() == 0;
        is_suited
            && remote.os_thread().is_some()
            && !remote.is_on_duty()
            && !remote.load.is_busy.load(Relaxed)
    };
    if let Some(spare) = pool.remotes().find(is_free) {
        spare.assign(lane, true);
        return true;
    }
    let has_room = os_threads.carriers < pool.config.max_pool_size;
    drop(os_threads);
    has_room && launch::spawn_carrier(pool, lane, |scheduler| scheduler.run()).is_ok()
}
