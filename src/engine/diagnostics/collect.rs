//! Taking a dump: reading every thread's record, and asking its host for its stack.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use super::deadlock;
use super::dump::{ThreadDump, ThreadInfo, WaitInfo};
use super::symbols::Symbols;
use crate::engine::carrier::remote::Remote;
use crate::engine::carrier::runtime_state::RuntimeState;
use crate::engine::observe::stack_request::{Request, Sample};
use crate::engine::observe::status::{Status, WaitKind};
use crate::engine::task::executor_tag::ExecutorTag;
use crate::engine::task::park::{park_shielded, yield_now};
use crate::engine::time::clock::{self, Moment};
use crate::engine::wake::os_threads::OsThreadEntry;
use crate::shim::SpinLock;

/// Hosts that have all been silent for this long are taken to be stuck.
const PATIENCE: Duration = Duration::from_millis(100);

static POOLS: SpinLock<Vec<Weak<RuntimeState>>> = SpinLock::new(Vec::new());

/// Includes a runtime in dumps of the whole process.
pub(crate) fn register(pool: &Arc<RuntimeState>) {
    let mut pools = POOLS.lock();
    pools.retain(|pool| pool.strong_count() > 0);
    pools.push(Arc::downgrade(pool));
}

pub(crate) fn dump_all() -> ThreadDump {
    let pools = POOLS.lock().clone();
    let pools: Vec<_> = pools.iter().filter_map(Weak::upgrade).collect();
    collect(&pools, true)
}

/// One runtime's threads, and the OS threads that own their scopes.
pub(crate) fn dump_one(pool: &Arc<RuntimeState>) -> ThreadDump {
    collect(std::slice::from_ref(pool), false)
}

/// A host whose threads go in the dump.
struct Source<'a> {
    os_thread: &'static OsThreadEntry,
    remote: Option<&'a Remote>,
    request: Arc<Request>,
    threads: Vec<Seen>,
}

struct Seen {
    info: ThreadInfo,
    slot: u32,
    waiting_since: Option<Moment>,
}

fn collect(pools: &[Arc<RuntimeState>], all_os_waiters: bool) -> ThreadDump {
    let (time, unstarted) = (SystemTime::now(), pools.iter().map(|pool| pool.backlog()).sum());
    let remotes = pools.iter().flat_map(|pool| pool.remotes());
    let mut sources: Vec<_> = remotes
        .filter_map(|remote| Some(Source::read(remote.os_thread()?, Some(remote))))
        .collect();
    let owners: HashSet<_> = sources
        .iter()
        .flat_map(|source| &source.threads)
        .filter_map(|seen| seen.info.owner)
        .collect();
    let is_wanted =
        |os: &ThreadInfo| owners.contains(&os.id) || (all_os_waiters && os.wait.is_some());
    let is_os = |os_thread: &&OsThreadEntry| {
        os_thread
            .statuses
            .lock()
            .get(0)
            .and_then(Status::identity)
            .is_some_and(|it| it.site.is_none())
    };
    let os_threads =
        OsThreadEntry::all().filter(is_os).map(|os_thread| Source::read(os_thread, None));
    sources.extend(
        os_threads.filter(|source| source.threads.iter().any(|seen| is_wanted(&seen.info))),
    );

    let asked: Vec<_> = sources.iter().filter(|source| source.ask()).collect();
    await_answers(&asked);

    let (mut symbols, mut threads, mut steady) = (Symbols::default(), Vec::new(), HashSet::new());
    for source in sources {
        source.conclude(&mut symbols, &mut threads, &mut steady);
    }
    threads.sort_by_key(|thread| thread.id);
    ThreadDump { time, unstarted, deadlocks: deadlock::find(&threads, &steady), threads }
}

fn await_answers(sources: &[&Source<'_>]) {
    let (mut heard, mut last_news) = (0, Instant::now());
    while sources.iter().any(|source| !source.request.0.lock().is_complete)
        && last_news.elapsed() < PATIENCE
    {
        if clock::is_simulated() {
            _ = yield_now();
        } else {
            park_shielded(WaitKind::Sleep.wait().until(Moment::after(Duration::from_millis(1))));
        }
        let count = sources.iter().map(|source| source.request.0.lock().samples.len()).sum();
        if std::mem::replace(&mut heard, count) != count {
            last_news = Instant::now();
        }
    }
}

impl<'a> Source<'a> {
    fn read(os_thread: &'static OsThreadEntry, remote: Option<&'a Remote>) -> Self {
        let statuses = os_thread.statuses.lock().clone();
        let now = remote.and_then(|remote| remote.virtual_now()).unwrap_or_else(Moment::now);
        let running = remote.map(|remote| remote.progress.activity().running);
        let no_stack: Arc<[String]> = Arc::default();
        let read = |(status, slot): (&Status, u32)| {
            let (identity, names, waiting) = (status.identity()?, status.names(), status.waiting());
            let owner = Some(identity.owner).filter(|&owner| owner != 0);
            let scope_name = names.scope.or_else(|| ExecutorTag::name_of(identity.sibling_key));
            let info = ThreadInfo {
                id: identity.id,
                name: names.thread,
                site: identity.site,
                carrier: remote.map(|remote| remote.index),
                is_running: waiting.is_none()
                    && running.is_none_or(|running| running == Some(slot)),
                wait: waiting.map(|waiting| WaitInfo {
                    kind: waiting.kind,
                    on: Some(waiting.on_thread).filter(|&id| id != 0),
                    elapsed: now.since(waiting.since),
                    remaining: (waiting.until != Moment::NEVER).then(|| waiting.until.since(now)),
                }),
                scope: (owner.is_some() || scope_name.is_some()).then_some(identity.sibling_key),
                scope_name,
                owner,
                stack: no_stack.clone(),
            };
            Some(Seen { info, slot, waiting_since: waiting.map(|waiting| waiting.since) })
        };
        Self {
            os_thread,
            remote,
            request: Arc::default(),
            threads: statuses.iter().zip(0..).filter_map(read).collect(),
        }
    }

    /// Asks for stacks, unless this is an OS thread that is outside loomlet.
    fn ask(&self) -> bool {
        let can_answer =
            self.remote.is_some() || self.threads.iter().any(|seen| seen.info.wait.is_some());
        if can_answer {
            self.os_thread.requests.add(self.request.clone());
            self.os_thread.remote_queue.notify();
        }
        can_answer
    }

    /// Adds its threads, and notes as `steady` those that were in one wait throughout.
    fn conclude(
        self,
        symbols: &mut Symbols,
        threads: &mut Vec<ThreadInfo>,
        steady: &mut HashSet<u64>,
    ) {
        let samples = std::mem::take(&mut self.request.0.lock().samples);
        let samples: HashMap<u64, Sample> =
            samples.into_iter().map(|sample| (sample.thread, sample)).collect();
        let statuses = self.os_thread.statuses.lock().clone();
        for Seen { mut info, slot, waiting_since } in self.threads {
            let status = statuses
                .get(slot)
                .filter(|status| status.identity().is_some_and(|it| it.id == info.id));
            let sample = samples.get(&info.id);
            if let Some(sample) = sample {
                info.stack = symbols.stack(&sample.trace);
                info.wait = info.wait.filter(|_| sample.is_parked);
            } else if status.is_some()
                && let Some(trace) = self.remote.and_then(|remote| remote.backtrace_of(slot))
            {
                info.stack = symbols.stack(&trace);
            }
            let still = status
                .and_then(Status::waiting)
                .filter(|waiting| Some(waiting.since) == waiting_since);
            if let Some((wait, waiting)) = info.wait.as_mut().zip(still) {
                // A lock may have changed hands since the wait began.
                wait.on = Some(waiting.on_thread).filter(|&id| id != 0);
                steady.insert(info.id);
            }
            threads.push(info);
        }
    }
}
