//! Deciding whether a stuck carrier is worth a report, and delivering it.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::engine::carrier::remote::{Activity, Remote};
use crate::engine::carrier::runtime_state::RuntimeState;
use crate::engine::config::TracePinned;
use crate::engine::observe::pin_event::{HoldCause, PinEvent};
use crate::engine::observe::status::{Site, Status, WaitKind};
use crate::engine::observe::symbols::Symbols;
use crate::engine::time::clock::Moment;
use crate::engine::tuning::STUCK_AFTER;

/// After a report, its call site is not reported again for this long.
const QUIET_PERIOD: Duration = Duration::from_secs(60);
/// A held wait with no end of its own may be a deadlock. After this long it is reported even if
/// reports are off.
const LONG_HELD_WAIT: Duration = Duration::from_secs(1);

/// A thread that has kept its carrier.
#[derive(Clone, Copy)]
pub(crate) struct Stall<'a> {
    pub(crate) remote: &'a Remote,
    pub(crate) slot: u32,
    pub(crate) lasted: Duration,
    pub(crate) is_blocked: bool,
    pub(crate) held: Option<HoldCause>,
}

#[derive(Default)]
pub(crate) struct PinReporter {
    /// By call site and the name of the scope or route, since one line can serve several of those.
    quiet_until: HashMap<(Site, Option<Arc<str>>), Moment>,
}

impl PinReporter {
    /// Reports the stall if it does harm, and says how long it must last to be considered again.
    pub(crate) fn consider(&mut self, runtime: &Arc<RuntimeState>, stall: Stall<'_>) -> Duration {
        let config = &runtime.config;
        let first_look = config.pin_threshold.min(STUCK_AFTER);
        if stall.lasted < first_look {
            return first_look;
        }
        let statuses =
            stall.remote.os_thread().map(|it| it.statuses.lock().clone()).unwrap_or_default();
        let is_task = stall.slot == Activity::ASYNC_TASKS;
        let status = statuses.get(stall.slot);
        let is_past_deadline = stall.is_blocked
            && stall.held.is_none()
            && status.is_some_and(|it| it.deadline().has_passed());
        let is_silenced = config.trace_pinned == TracePinned::Off && config.on_pinned.is_none();
        let is_sleeping =
            status.and_then(Status::waiting).is_some_and(|it| it.kind == WaitKind::Sleep);
        let may_be_deadlock = stall.held.is_some() && !is_sleeping;
        let threshold = match is_silenced && may_be_deadlock {
            true => LONG_HELD_WAIT,
            false if is_past_deadline => Duration::ZERO,
            false => config.pin_threshold,
        };
        if stall.lasted < threshold {
            return threshold.min(stall.lasted + STUCK_AFTER);
        }
        let delayed = count_delayed(runtime, stall, statuses.iter());
        let culprit = match runtime.async_runtime() {
            // It delays other tasks too, which cannot be counted.
            Some(async_runtime) if is_task => Some((0, async_runtime.site())),
            _ if delayed == 0 && !is_past_deadline => None,
            _ => status.and_then(Status::identity).and_then(|it| Some((it.id, it.site?))),
        };
        let Some((thread, site)) = culprit else {
            return stall.lasted
                + if stall.is_blocked {
                    STUCK_AFTER.max(stall.lasted / 4)
                } else {
                    config.pin_threshold
                };
        };
        let names = status.map(Status::names).unwrap_or_default();
        self.quiet_until.retain(|_, until| !until.has_passed());
        let key = (site, names.scope);
        if (is_silenced && !may_be_deadlock) || self.quiet_until.contains_key(&key) {
            runtime.pin_events.fetch_add(1, Relaxed);
            return Duration::MAX;
        }
        let event = PinEvent {
            thread,
            name: names.thread,
            site,
            carrier: stall.remote.index,
            held: stall.lasted,
            is_blocked: stall.is_blocked,
            cause: if is_task { Some(HoldCause::AsyncTask) } else { stall.held },
            is_past_deadline,
            delayed,
            stack: Arc::default(),
        };
        // If it cannot be delivered, the site's next stall is reported instead.
        if deliver(runtime, stall, event) {
            self.quiet_until.insert(key, Moment::after(QUIET_PERIOD));
        }
        Duration::MAX
    }
}

/// Starts an OS thread for the report, since the hook or standard error may block.
fn deliver(runtime: &Arc<RuntimeState>, stall: Stall<'_>, event: PinEvent) -> bool {
    let is_full = runtime.config.trace_pinned == TracePinned::Full;
    let trace = if is_full { stall.remote.backtrace_of(stall.slot) } else { None };
    let counted = runtime.clone();
    let reporter = crate::platform::start_thread("loomlet-report", move || {
        let event =
            PinEvent { stack: Symbols::default().stack(&trace.unwrap_or_default()), ..event };
        match &counted.config.on_pinned {
            Some(hook) => hook(&event),
            None => drop(std::io::stderr().write_all(format!("{event}\n").as_bytes())),
        }
        counted.pin_events.fetch_add(1, Relaxed);
    });
    reporter.inspect_err(|_| _ = runtime.pin_events.fetch_add(1, Relaxed)).is_ok()
}

/// How many threads may be unable to run because of the stall.
fn count_delayed<'a>(
    runtime: &RuntimeState,
    stall: Stall<'_>,
    statuses: impl Iterator<Item = &'a Status>,
) -> usize {
    // A carrier's queue and sockets are its own, so any neighbour may be ready unless it is known
    // not to be: it sleeps on, or waits for other threads to end and nothing has woken it.
    let now = Moment::now();
    let has_wakes = stall.remote.os_thread().is_some_and(|it| it.remote_queue.has_keys());
    let may_be_ready = |status: &Status| {
        status.waiting().is_none_or(|waiting| match waiting.kind {
            _ if waiting.until <= now => true,
            WaitKind::Sleep => has_wakes,
            // A held wait moves wake-ups to the ready queue, where they cannot be seen from here.
            WaitKind::Join | WaitKind::Scope => has_wakes || stall.held.is_some(),
            _ => true,
        })
    };
    let neighbours =
        statuses.zip(0..).filter(|(it, slot)| *slot != stall.slot && it.identity().is_some());
    let can_start_elsewhere =
        runtime.remotes().any(|it| it.index != stall.remote.index && it.is_available());
    let unstarted = if can_start_elsewhere { 0 } else { runtime.backlog() };
    neighbours.filter(|(status, _)| may_be_ready(status)).count() + unstarted
}
