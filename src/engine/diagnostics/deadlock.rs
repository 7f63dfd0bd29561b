//! Finding cycles among waits for locks, threads and scopes.

use std::collections::{HashMap, HashSet};

use super::dump::ThreadInfo;

/// The cycles among the `steady` threads. A scope is a node too, and waits for each of its members.
pub(super) fn find(threads: &[ThreadInfo], steady: &HashSet<u64>) -> Vec<Vec<u64>> {
    let mut edges: HashMap<u64, Vec<u64>> = HashMap::new();
    let mut starts = Vec::new();
    for thread in threads.iter().filter(|thread| steady.contains(&thread.id)) {
        if let Some(target) =
            thread.wait.filter(|wait| wait.remaining.is_none()).and_then(|wait| wait.on)
        {
            starts.push(thread.id);
            edges.entry(thread.id).or_default().push(target);
            thread
                .scope
                .into_iter()
                .for_each(|scope| edges.entry(scope).or_default().push(thread.id));
        }
    }

    // A depth-first search that removes each edge as it follows it, so that it finds each cycle once.
    let mut cycles = Vec::new();
    for start in starts {
        let (mut path, mut depth_of) = (vec![start], HashMap::from([(start, 0)]));
        while let Some(&node) = path.last() {
            match edges.get_mut(&node).and_then(Vec::pop) {
                Some(next) if depth_of.contains_key(&next) => {
                    cycles.push(
                        path[depth_of[&next]..]
                            .iter()
                            .copied()
                            .filter(|id| steady.contains(id))
                            .collect(),
                    );
                }
                Some(next) => {
                    depth_of.insert(next, path.len());
                    path.push(next);
                }
                None => {
                    depth_of.remove(&node);
                    path.pop();
                }
            }
        }
    }
    cycles
}
