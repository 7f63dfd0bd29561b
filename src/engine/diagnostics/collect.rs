//! Taking a dump, in three passes: read every thread's status, ask the threads for their stacks and
//! for what they wait on, and read the statuses again.
//!
//! A thread is *steady* if both readings show the same wait, and it answered in between that it was
//! parked. A steady thread can have released no lock and cannot have ended while the others were
//! answering. So a cycle among steady threads existed at one instant, and is a real deadlock.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use super::deadlock;
use super::dump::{ThreadDump, ThreadInfo, WaitInfo};
use crate::engine::carrier::remote::Remote;
use crate::engine::carrier::runtime_state::RuntimeState;
use crate::engine::observe::stack_request::{Answer, Request, Trace};
use crate::engine::observe::status::{Status, StatusTable, WaitKind};
use crate::engine::observe::symbols::Symbols;
use crate::engine::task::context::Context;
use crate::engine::task::executor_tag::ExecutorTag;
use crate::engine::task::park::{park_shielded, yield_now};
use crate::engine::time::clock::{self, Moment};
use crate::engine::wake::os_threads::OsThreadEntry;
use crate::platform::OsMutex;

/// If no answer has come for this long, the carriers that still owe some are taken to be stuck.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(100);

static RUNTIMES: OsMutex<Vec<Weak<RuntimeState>>> = OsMutex::new(Vec::new());

/// Includes a runtime in dumps of the whole process.
pub(crate) fn register(runtime: &Arc<RuntimeState>) {
    let mut runtimes = RUNTIMES.lock();
    runtimes.retain(|runtime| runtime.strong_count() > 0);
    runtimes.push(Arc::downgrade(runtime));
}

/// Every runtime of the process, apart from simulations.
pub(crate) fn all_runtimes() -> Vec<Arc<RuntimeState>> {
    let runtimes = RUNTIMES.lock().clone();
    runtimes.iter().filter_map(Weak::upgrade).collect()
}

pub(crate) fn dump_all() -> ThreadDump {
    collect(&all_runtimes(), true)
}

/// One runtime's threads, and the OS threads that own their scopes.
pub(crate) fn dump_one(runtime: &Arc<RuntimeState>) -> ThreadDump {
    collect(std::slice::from_ref(runtime), false)
}

/// An OS thread whose threads go in the dump: a carrier, or a plain OS thread that uses loomlet.
struct Source<'a> {
    os_thread: &'static OsThreadEntry,
    remote: Option<&'a Remote>,
    statuses: StatusTable,
    request: Arc<Request>,
    threads: Vec<Reading>,
}

/// What is known of one thread so far.
struct Reading {
    info: ThreadInfo,
    slot: u32,
    wait_number: Option<u32>,
    trace: Option<Trace>,
    is_steady: bool,
}

fn collect(runtimes: &[Arc<RuntimeState>], all_os_waiters: bool) -> ThreadDump {
    let time = SystemTime::now();
    let unstarted = runtimes.iter().map(|runtime| runtime.backlog()).sum();
    let mut sources = read_sources(runtimes, all_os_waiters);

    let asked: Vec<_> = sources.iter().filter_map(Source::ask).collect();
    await_answers(&asked);
    // Every answer is taken before any status is read again.
    let answers: Vec<_> = sources.iter().map(|source| source.request.take_answers()).collect();
    sources.iter_mut().zip(answers).for_each(|(source, answers)| source.read_again(answers));

    let mut readings: Vec<_> = sources.into_iter().flat_map(|source| source.threads).collect();
    Context::with(|context| context.on_spare_stack(|| look_up_stacks(&mut readings)));
    let steady = readings.iter().filter(|it| it.is_steady).map(|it| it.info.id).collect();
    let mut threads: Vec<_> = readings.into_iter().map(|reading| reading.info).collect();
    threads.sort_by_key(|thread| thread.id);
    ThreadDump { time, unstarted, deadlocks: deadlock::find(&threads, &steady), threads }
}

fn read_sources(runtimes: &[Arc<RuntimeState>], all_os_waiters: bool) -> Vec<Source<'_>> {
    let remotes = runtimes.iter().flat_map(|runtime| runtime.remotes());
    let mut sources: Vec<_> = remotes
        .filter_map(|remote| Some(Source::read(remote.os_thread()?, Some(remote))))
        .collect();
    let virtual_threads = sources.iter().flat_map(|source| &source.threads);
    let owners: HashSet<_> = virtual_threads.filter_map(|it| it.info.owner).collect();

    let is_plain = |os_thread: &&OsThreadEntry| {
        let first = os_thread.statuses.lock().get(0).and_then(Status::identity);
        first.is_some_and(|it| it.site.is_none())
    };
    let is_wanted = |Reading { info, .. }: &Reading| {
        owners.contains(&info.id) || (all_os_waiters && info.wait.is_some())
    };
    let plain = OsThreadEntry::all().filter(is_plain).map(|it| Source::read(it, None));
    sources.extend(plain.filter(|source| source.threads.iter().any(is_wanted)));
    sources
}

fn await_answers(requests: &[&Request]) {
    let (mut answered, mut last_answer) = (0, Instant::now());
    while !requests.iter().all(|it| it.is_finished()) && last_answer.elapsed() < ANSWER_TIMEOUT {
        if clock::is_simulated() {
            _ = yield_now();
        } else {
            // An `async` admin handler is a tokio task, where an ordinary wait would panic.
            let wait = WaitKind::Sleep.wait().never_panicking();
            park_shielded(wait.until(Moment::after(Duration::from_millis(1))));
        }
        let count = requests.iter().map(|request| request.answer_count()).sum();
        if std::mem::replace(&mut answered, count) != count {
            last_answer = Instant::now();
        }
    }
}

fn look_up_stacks(readings: &mut [Reading]) {
    let mut symbols = Symbols::default();
    for reading in readings {
        if let Some(trace) = &reading.trace {
            reading.info.stack = symbols.stack(trace);
        }
    }
}

impl<'a> Source<'a> {
    fn read(os_thread: &'static OsThreadEntry, remote: Option<&'a Remote>) -> Self {
        let statuses = os_thread.statuses.lock().clone();
        let now = remote.and_then(|remote| remote.virtual_now()).unwrap_or_else(Moment::now);
        let running = remote.map(|remote| remote.progress.activity().running);
        let is_held = remote.is_some_and(|remote| remote.held.load().is_some());
        let no_stack: Arc<[String]> = Arc::default();
        let read = |(status, slot): (&Status, u32)| {
            let wait_number = status.wait_number();
            let (identity, names, waiting) = (status.identity()?, status.names(), status.waiting());
            let owner = Some(identity.owner).filter(|&owner| owner != 0);
            let scope_name = names.scope.or_else(|| ExecutorTag::name_of(identity.sibling_key));
            let info = ThreadInfo {
                id: identity.id,
                name: names.thread,
                site: identity.site,
                carrier: remote.map(|remote| remote.index),
                is_running: (waiting.is_none() || is_held)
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
            Some(Reading { info, slot, wait_number, trace: None, is_steady: false })
        };
        let threads = statuses.iter().zip(0..).filter_map(read).collect();
        Self { os_thread, remote, statuses, request: Arc::default(), threads }
    }

    /// Asks for stacks, unless this is a plain OS thread that is outside loomlet's waits.
    fn ask(&self) -> Option<&Request> {
        let can_answer =
            self.remote.is_some() || self.threads.iter().any(|it| it.info.wait.is_some());
        can_answer.then(|| {
            self.os_thread.requests.add(self.request.clone());
            self.os_thread.remote_queue.notify();
            &*self.request
        })
    }

    fn read_again(&mut self, mut answers: HashMap<u64, Answer>) {
        for reading @ &mut Reading { slot, wait_number, .. } in &mut self.threads {
            let (info, status) = (&mut reading.info, self.statuses.get(slot));
            let status = status.filter(|it| it.identity().is_some_and(|it| it.id == info.id));
            let Some(Answer { sample, is_parked }) = answers.remove(&info.id) else {
                let trace = status.and(self.remote).and_then(|remote| remote.backtrace_of(slot));
                reading.trace = trace.map(Trace::from);
                continue;
            };
            reading.trace = Some(sample.trace);
            info.wait = info.wait.filter(|_| is_parked);
            if let Some(wait) = &mut info.wait
                && wait_number.is_some()
                && wait_number == status.and_then(Status::wait_number)
            {
                // A lock names its waiter from when it is handed over until that thread runs.
                let is_handed_over = wait.kind == WaitKind::Lock && sample.on_thread == info.id;
                wait.on = Some(sample.on_thread).filter(|&id| id != 0 && !is_handed_over);
                reading.is_steady = true;
            }
        }
    }
}
