//! In debug builds, finding a thread-local that a thread changes, keeps across a wait and restores.
//!
//! A *run* is a thread's time on its carrier between two switches. The carrier's thread-locals are
//! compared before and after each run, so whatever happens between runs is never blamed on a thread.
//! A thread remembers its latest change to each word. When a later run undoes that change, the thread
//! has kept a guard or a borrow across a wait.

use std::cell::RefCell;
use std::sync::{Arc, LazyLock};

use super::frames;
use super::program::{self, Variable};
use crate::engine::observe::status::Label;
use crate::engine::observe::symbols::Symbols;
use crate::engine::observe::{fold, violation};
use crate::engine::task::context::Context;
use crate::engine::time::clock;
use crate::platform::OsMutex;
use crate::platform::introspect::ThreadLocalBlock;

const WORD: usize = size_of::<usize>();
/// Only this much of a variable is watched, so that a large buffer does not slow every switch.
const WATCHED_BYTES: usize = 32 * WORD;
/// A `RefCell`'s borrow count and the tag of an `Option` in it lie within this many bytes of the start.
const HEADER_BYTES: usize = 2 * WORD;

static WORDS: LazyLock<Vec<Word>> =
    LazyLock::new(|| program::get().variables.iter().flat_map(Word::all_of).collect());
static ALLOWED: OsMutex<Vec<String>> = OsMutex::new(Vec::new());
static REPORTED: OsMutex<Vec<&str>> = OsMutex::new(Vec::new());

thread_local! {
    static RUN: RefCell<Run> = RefCell::new(Run {
        block: ThreadLocalBlock::current(),
        values: vec![0; WORDS.len()],
        changes: Changes::default(),
    });
}

/// The part of a variable that lies in one aligned word.
struct Word {
    variable: &'static Variable,
    offset: usize,
    /// How many bits of the aligned word lie below and above the part.
    bits_below: usize,
    bits_above: usize,
}

/// The run in progress on a carrier.
struct Run {
    block: ThreadLocalBlock,
    /// Each of [`WORDS`] as it was when last read.
    values: Vec<usize>,
    changes: Changes,
}

/// A thread's latest change to each word that it has changed.
#[derive(Default)]
pub(crate) struct Changes(Vec<Change>);

struct Change {
    /// An index into [`WORDS`].
    word: usize,
    from: usize,
    to: usize,
    /// The stack of the wait that came next.
    trace: Arc<[usize]>,
}

/// Called as a thread starts or resumes, with what its last [`end_run`] gave.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(crate) fn begin_run(changes: Changes) {
    with_run(|run| {
        run.read_changes();
        run.changes = changes;
    });
}

/// Called before a thread gives up its carrier.
#[inline(always)]
pub(crate) fn end_run(context: &Context) -> Changes {
    review(context);
    with_run(|run| std::mem::take(&mut run.changes)).unwrap_or_default()
}

/// Reports what the running thread has restored so far.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(crate) fn review(context: &Context) {
    if let Some(undone) = with_run(|run| run.review(context)) {
        undone.iter().for_each(|change| report(context, change));
    }
}

/// Stops reports of the thread-locals that have `name` in their paths.
pub(crate) fn allow(name: &str) {
    let mut allowed = ALLOWED.lock();
    if !allowed.iter().any(|it| it == name) {
        allowed.push(name.to_owned());
    }
}

#[inline(always)]
fn with_run<R>(f: impl FnOnce(&mut Run) -> R) -> Option<R> {
    if !cfg!(debug_assertions) || WORDS.is_empty() {
        return None;
    }
    RUN.try_with(|run| Some(f(&mut *run.try_borrow_mut().ok()?))).ok()?
}

impl Word {
    fn all_of(variable: &'static Variable) -> impl Iterator<Item = Self> {
        let start = variable.offsets.start;
        let end = variable.offsets.end.min(start + WATCHED_BYTES);
        (start..end).filter(move |&it| it == start || it % WORD == 0).map(move |offset| {
            let word_end = (offset + 1).next_multiple_of(WORD);
            let (bits_below, bits_above) = (8 * (offset % WORD), 8 * word_end.saturating_sub(end));
            Self { variable, offset, bits_below, bits_above }
        })
    }
}

impl Run {
    /// The words that differ from when they were last read, as `(index, from, to)`.
    fn read_changes(&mut self) -> Vec<(usize, usize, usize)> {
        let (words, values) = (&WORDS[..], &mut self.values[..]);
        let (mut changed, mut index) = (Vec::new(), 0);
        // An iterator would make each switch several times slower in a debug build.
        while index < words.len() {
            let Word { offset, bits_below, bits_above, .. } = words[index];
            let value = self.block.word(offset) << bits_above >> (bits_above + bits_below);
            if value != values[index] {
                changed.push((index, values[index], value));
                values[index] = value;
            }
            index += 1;
        }
        changed
    }

    /// Notes the thread's new changes, and gives the earlier ones that they undo.
    fn review(&mut self, context: &Context) -> Vec<Change> {
        let changed = self.read_changes();
        if changed.is_empty() {
            return Vec::new();
        }
        let (trace, mut undone) = (Arc::<[usize]>::from(frames::trace(context)), Vec::new());
        let kept = &mut self.changes.0;
        for in_variable in
            changed.chunk_by(|a, b| std::ptr::eq(WORDS[a.0].variable, WORDS[b.0].variable))
        {
            let mut restored = Vec::new();
            for &(word, from, to) in in_variable {
                match kept.iter().position(|it| it.word == word).map(|at| kept.swap_remove(at)) {
                    Some(earlier) if earlier.is_undone_by(from, to) => restored.push(earlier),
                    _ => kept.push(Change { word, from, to, trace: trace.clone() }),
                }
            }
            // A cache that grows can bring one of its words back by chance, but not all of them.
            let is_whole = restored.len() == in_variable.len();
            undone.extend(restored.into_iter().find(|it| is_whole || it.is_in_header()));
        }
        undone
    }
}

impl Change {
    /// A guard puts the old value back, and a count goes back by the same amount. Either way,
    /// neighbours may have changed the word in between.
    fn is_undone_by(&self, from: usize, to: usize) -> bool {
        // A small variable shares its word with the flag that std sets as it first initialises it.
        let size = WORDS[self.word].variable.offsets.len();
        let is_initial = self.from == 0 && size <= WORD && to == 1 << (4 * size);
        to == self.from || is_initial || to.wrapping_sub(from) == self.from.wrapping_sub(self.to)
    }

    fn is_in_header(&self) -> bool {
        let word = &WORDS[self.word];
        word.offset - word.variable.offsets.start < HEADER_BYTES
    }
}

/// Each variable is reported once, but it fails every simulation that it occurs in.
#[cold]
fn report(context: &Context, change: &Change) {
    let name = WORDS[change.word].variable.name.as_str();
    let path = format!("::{}::", name.trim_start_matches('<'));
    let covers = |allowed: &String| allowed == name || path.contains(&format!("::{allowed}::"));
    if ALLOWED.lock().iter().any(covers) {
        return;
    } else if clock::is_simulated() {
        if violation::first().get().is_some() {
            return;
        }
    } else {
        let mut reported = REPORTED.lock();
        if reported.contains(&name) {
            return;
        }
        reported.push(name);
    }

    let task = context.task();
    let stack = context.on_spare_stack(|| Symbols::default().stack(&change.trace));
    let lines = fold::fold(&stack.unwrap_or_default());
    let message = format!(
        "loomlet: virtual thread {}{} kept the thread-local `{name}` set or borrowed across a wait{}.\n  \
         The other threads on its carrier share that variable, and ran during the wait. Use \
         `per_thread!` or a `ScopedValue`, or wrap the code in `thread::hold_carrier`.\n  \
         If it is harmless, call `loomlet::diagnostics::allow_thread_local({name:?})`.",
        Label(task.id, task.name()),
        task.site().map(|site| format!(", spawned at {site},")).unwrap_or_default(),
        lines.first().map(|line| format!(", in {line}")).unwrap_or_default(),
    );
    violation::print(&message);
    violation::record(&message);
}
