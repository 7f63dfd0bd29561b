//! A dump for people to read: a tree of scopes, with alike threads folded together.
//!
//! Names are written with `{:?}`, so that none can break a line or forge one.

use std::collections::HashMap;
use std::fmt::{self, Display, Formatter};
use std::hash::Hash;

use super::dump::{ThreadDump, ThreadInfo};
use crate::engine::observe::fold::fold;
use crate::engine::observe::status::{Label, WaitKind};

const NAMED_IN_A_FOLD: usize = 3;
/// Deeper levels are not indented further, so that a deep tree stays linear in size.
const MAX_INDENT: usize = 40;

enum Entry<'a> {
    /// Threads to sort by scope.
    Level(Vec<&'a ThreadInfo>),
    /// Threads in scopes of one name.
    Scope(Vec<&'a ThreadInfo>),
    Alike(Vec<&'a ThreadInfo>),
}

impl Display for ThreadDump {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (count, pid) = (self.threads.len(), std::process::id());
        let plural = if count == 1 { "" } else { "s" };
        writeln!(
            f,
            "loomlet thread dump of process {pid}: {count} thread{plural}, and {} not started",
            self.unstarted
        )?;
        for cycle in &self.deadlocks {
            writeln!(f, "DEADLOCK among {} threads:", cycle.len())?;
            for thread in cycle.iter().filter_map(|&id| self.thread(id)) {
                writeln!(f, "  {}", Summary(self, &[thread]))?;
            }
        }

        let mut members: HashMap<Option<u64>, Vec<&ThreadInfo>> = HashMap::new();
        for thread in &self.threads {
            members
                .entry(thread.owner.filter(|&owner| self.thread(owner).is_some()))
                .or_default()
                .push(thread);
        }
        let mut pending = vec![(0, Entry::Level(members.remove(&None).unwrap_or_default()))];
        while let Some((depth, entry)) = pending.pop() {
            let indent = " ".repeat((2 * depth).min(MAX_INDENT));
            match entry {
                Entry::Level(threads) => {
                    let scopes =
                        partition(threads, |thread| (thread.scope.is_some(), &thread.scope_name));
                    pending.extend(scopes.map(|threads| (depth, Entry::Scope(threads))));
                }
                Entry::Scope(threads) => {
                    match (threads[0].scope, &threads[0].scope_name) {
                        (None, _) => {}
                        (_, Some(name)) => writeln!(f, "{indent}scope {name:?}")?,
                        (_, None) => writeln!(f, "{indent}scope")?,
                    }
                    let depth = depth + usize::from(threads[0].scope.is_some());
                    let alike = partition(threads, |it| {
                        (it.site, it.is_running, it.wait.map(|wait| wait.kind), it.stack.as_ptr())
                    });
                    pending.extend(alike.map(|threads| (depth, Entry::Alike(threads))));
                }
                Entry::Alike(threads) => {
                    writeln!(f, "{indent}{}", Summary(self, &threads))?;
                    let stack = &threads[0].stack;
                    for line in if f.alternate() { stack.to_vec() } else { fold(stack) } {
                        writeln!(f, "{indent}    {line}")?;
                    }
                    let below = threads
                        .iter()
                        .filter_map(|thread| members.remove(&Some(thread.id)))
                        .flatten();
                    pending.push((depth + 1, Entry::Level(below.collect())));
                }
            }
        }
        Ok(())
    }
}

impl ThreadDump {
    fn thread(&self, id: u64) -> Option<&ThreadInfo> {
        self.threads
            .binary_search_by_key(&id, |thread| thread.id)
            .ok()
            .map(|index| &self.threads[index])
    }
}

/// Groups threads by `key`. The group of the oldest thread comes last, to be popped first.
fn partition<'a, K: Eq + Hash>(
    threads: Vec<&'a ThreadInfo>,
    key: impl Fn(&'a ThreadInfo) -> K,
) -> impl Iterator<Item = Vec<&'a ThreadInfo>> {
    let mut groups: HashMap<K, Vec<_>> = HashMap::new();
    threads.into_iter().for_each(|thread| groups.entry(key(thread)).or_default().push(thread));
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| group[0].id);
    groups.into_iter().rev()
}

/// One line for some threads that are alike. Times are those of the longest waiter.
struct Summary<'a>(&'a ThreadDump, &'a [&'a ThreadInfo]);

impl Display for Summary<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(dump, threads) = self;
        let labels: Vec<_> = threads
            .iter()
            .take(NAMED_IN_A_FOLD)
            .map(|it| Label(it.id, it.name.as_deref()).to_string())
            .collect();
        let Some(thread) = threads.iter().max_by_key(|thread| thread.wait.map(|wait| wait.elapsed))
        else {
            return Ok(());
        };
        match threads.len() {
            1 => write!(f, "{}", labels[0])?,
            count => write!(
                f,
                "{count} threads ({}{})",
                labels.join(", "),
                if count > labels.len() { ", ..." } else { "" }
            )?,
        }
        write!(f, " {}", thread.state())?;
        if let Some(wait) = thread.wait {
            write!(f, " {:.1?} for {}", wait.elapsed, wait.kind)?;
            if let Some(id) = wait.on.filter(|_| wait.kind != WaitKind::Scope) {
                let relation = if wait.kind == WaitKind::Lock { "held by" } else { "of" };
                write!(
                    f,
                    " {relation} {}",
                    Label(id, dump.thread(id).and_then(|other| other.name.as_deref()))
                )?;
            }
            match wait.remaining {
                Some(left) if left.is_zero() => write!(f, ", overdue")?,
                Some(left) => write!(f, ", {left:.1?} left")?,
                None => {}
            }
        }
        if thread.is_running && thread.wait.is_some() {
            write!(f, ", holding its carrier")?;
        }
        if let Some(carrier) =
            thread.carrier.filter(|_| threads.iter().all(|other| other.carrier == thread.carrier))
        {
            write!(f, ", on carrier {carrier}")?;
        }
        match thread.site {
            Some(site) => write!(f, ", spawned at {site}"),
            None => write!(f, ", an OS thread"),
        }
    }
}
