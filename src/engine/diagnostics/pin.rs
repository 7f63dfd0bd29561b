//! Deciding whether a held carrier is worth a report, and delivering it.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::symbols::Symbols;
use crate::engine::carrier::remote::Remote;
use crate::engine::carrier::runtime_state::RuntimeState;
use crate::engine::config::TracePinned;
use crate::engine::observe::pin_event::PinEvent;
use crate::engine::observe::status::{Site, Status, WaitKind};
use crate::engine::time::clock::Moment;

/// After a report, its call site is not reported again for this long.
const QUIET_PERIOD: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct PinReporter {
    quiet_until: HashMap<Site, Moment>,
}

impl PinReporter {
    /// Reports the thread in `slot` if it delays others, and says whether it does.
    pub(crate) fn consider(
        &mut self,
        pool: &Arc<RuntimeState>,
        remote: &Remote,
        slot: u32,
        held: Duration,
        is_blocked: bool,
    ) -> bool {
        let Some(event) = describe(pool, remote, slot, held, is_blocked) else { return false };
        let (detail, hook) = (pool.config.trace_pinned, pool.config.on_pinned.clone());
        let quiet_until = self.quiet_until.entry(event.site).or_default();
        if (detail == TracePinned::Off && hook.is_none()) || !quiet_until.has_passed() {
            pool.pin_events.fetch_add(1, Relaxed);
            return true;
        }
        *quiet_until = Moment::after(QUIET_PERIOD);
        let trace = if detail == TracePinned::Full { remote.backtrace_of(slot) } else { None };
        let counted = pool.clone();
        // The hook or standard error may block, and the watchdog must not.
        let reporter = crate::platform::start_thread("loomlet-report", move || {
            let event =
                PinEvent { stack: Symbols::default().stack(&trace.unwrap_or_default()), ..event };
            match hook {
                Some(hook) => hook(&event),
                None => drop(std::io::stderr().write_all(format!("{event}\n").as_bytes())),
            }
            counted.pin_events.fetch_add(1, Relaxed);
        });
        if reporter.is_err() {
            // The site's next stall is reported instead.
            *quiet_until = Moment::default();
            pool.pin_events.fetch_add(1, Relaxed);
        }
        true
    }
}

fn describe(
    pool: &RuntimeState,
    remote: &Remote,
    slot: u32,
    held: Duration,
    is_blocked: bool,
) -> Option<PinEvent> {
    let os_thread = remote.os_thread()?;
    let statuses = os_thread.statuses.lock().clone();
    let (identity, names) =
        statuses.get(slot).and_then(|status| Some((status.identity()?, status.names())))?;

    // A carrier's queue and sockets are its own, so any neighbour may be ready unless it is known
    // not to be: it sleeps on, or waits for other threads to end and nothing has written to it.
    let (now, has_mail) = (Moment::now(), os_thread.remote_queue.has_mail());
    let may_be_ready = |status: &Status| {
        status.waiting().is_none_or(|waiting| match waiting.kind {
            _ if waiting.until <= now => true,
            WaitKind::Sleep | WaitKind::Join | WaitKind::Scope => has_mail,
            _ => true,
        })
    };
    let neighbours = statuses
        .iter()
        .filter(|status| status.identity().is_some_and(|other| other.id != identity.id));
    let unstarted = remote.backlog() + pool.queue(remote.lane()).injector.len();
    let delayed = neighbours.filter(|status| may_be_ready(status)).count() + unstarted;

    let (thread, name, site, carrier) = (identity.id, names.thread, identity.site?, remote.index);
    (delayed > 0).then(|| PinEvent {
        thread,
        name,
        site,
        carrier,
        held,
        is_blocked,
        delayed,
        stack: Arc::default(),
    })
}
