//! Random graphs of combinators, settled in random orders, beside a model that is plain to read.
//!
//! Each graph is a tree whose leaves are promises, or consumers of shared ones. After every event the
//! root and each promise must be in the model's state. At the end every closure has run as often as
//! the model says, every value has been dropped once, and nothing is pending.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use fastrand::Rng;
use loomlet::future::FutureState;
use loomlet::{Error, Promise, SharedFuture, VCompletableFuture as Future};

use super::Log;
use crate::common::*;

const SHARED_SOURCES: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
enum End {
    Value(u64),
    Failed(usize),
    Cancelled,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    /// A promise of its own, with this index.
    Leaf(usize),
    Consumer(usize),
    Apply,
    Fail,
    Handle,
    Recover,
    CleanUp,
    /// Goes on with the second input, which is dropped if the first fails.
    Compose,
    Combine,
    All,
    Settled,
    Any,
    FirstSuccess,
}

#[derive(Debug)]
struct Node {
    kind: Kind,
    inputs: Vec<usize>,
    moves: bool,
    end: Option<End>,
    /// Its closure has run.
    ran: bool,
    /// When it ended, in events.
    ended_at: usize,
}

/// Inputs come before the nodes that use them, and the root is last.
#[derive(Debug, Default)]
struct Model {
    nodes: Vec<Node>,
    promises: usize,
    events: usize,
}

fn mix(values: impl IntoIterator<Item = u64>) -> u64 {
    values.into_iter().fold(1, |sum: u64, value| sum.wrapping_mul(31).wrapping_add(value))
}

impl End {
    fn of(outcome: &Result<Value, Error>) -> Self {
        match outcome {
            Ok(value) => Self::Value(value.0),
            Err(Error::Cancelled(_)) => Self::Cancelled,
            Err(error) => Self::Failed(error.to_string().parse().unwrap()),
        }
    }

    fn code(self) -> u64 {
        match self {
            Self::Value(value) => value,
            Self::Failed(id) => 1000 + id as u64,
            Self::Cancelled => 999,
        }
    }

    fn is_value(self) -> bool {
        matches!(self, Self::Value(_))
    }
}

impl Model {
    /// Each shared source has at most one consumer in the tree, so that an event has one path.
    fn grow(&mut self, random: &mut Rng, depth: u32, unused: &mut Vec<usize>) -> usize {
        use Kind::*;
        let kinds = [
            Apply,
            Fail,
            Handle,
            Recover,
            CleanUp,
            Compose,
            Combine,
            All,
            Settled,
            Any,
            FirstSuccess,
        ];
        let kind = match depth {
            1.. if random.u8(..8) > 0 => kinds[random.usize(..kinds.len())],
            _ if random.u8(..4) == 0 && !unused.is_empty() => Consumer(unused.remove(0)),
            _ => (Leaf(self.promises), self.promises += 1).0,
        };
        let count = match kind {
            Leaf(_) | Consumer(_) => 0,
            Apply | Fail | Handle | Recover | CleanUp => 1,
            Compose | Combine => 2,
            All | Settled | Any | FirstSuccess => random.usize(1..4),
        };
        let inputs = (0..count).map(|_| self.grow(random, depth - 1, unused)).collect();
        let moves = random.u8(..4) == 0;
        self.nodes.push(Node { kind, inputs, moves, end: None, ran: false, ended_at: 0 });
        self.nodes.len() - 1
    }

    fn settle(&mut self, promise: usize, end: End) {
        self.events += 1;
        for id in 0..self.nodes.len() {
            let outcome = match self.nodes[id].kind {
                _ if self.nodes[id].end.is_some() => None,
                Kind::Leaf(source) | Kind::Consumer(source) => (source == promise).then_some(end),
                _ => self.evaluate(id),
            };
            if outcome.is_some() {
                (self.nodes[id].end, self.nodes[id].ended_at) = (outcome, self.events);
                if self.nodes[id].kind != Kind::Compose {
                    self.nodes[id].inputs.clone().into_iter().for_each(|input| self.cancel(input));
                }
            }
        }
    }

    fn evaluate(&mut self, id: usize) -> Option<End> {
        let inputs = self.nodes[id].inputs.iter().map(|&input| &self.nodes[input]);
        let ends: Vec<_> = inputs.clone().map(|input| input.end).collect();
        let first = |wanted: fn(End) -> bool| {
            let ended = inputs.clone().filter(|input| input.end.is_some_and(wanted));
            ended.min_by_key(|input| input.ended_at)?.end
        };
        let mixed = || {
            Some(End::Value(mix(ends
                .iter()
                .map(|end| Some((*end)?.code()))
                .collect::<Option<Vec<_>>>()?)))
        };
        let succeeded = ends[0].is_some_and(End::is_value);
        let (end, ran) = match self.nodes[id].kind {
            Kind::Apply if succeeded => (mixed(), true),
            Kind::Fail if succeeded => (Some(End::Failed(100 + id)), true),
            Kind::Compose if succeeded => (ends[1], true),
            Kind::Recover if !succeeded => (mixed(), ends[0].is_some()),
            Kind::Handle => (mixed(), ends[0].is_some()),
            Kind::CleanUp => (ends[0], ends[0].is_some()),
            Kind::Combine | Kind::All => {
                let end = first(|end| !end.is_value()).or_else(mixed);
                (end, end.is_some_and(End::is_value))
            }
            Kind::Settled => (mixed(), mixed().is_some()),
            Kind::Any => (first(|_| true), false),
            Kind::FirstSuccess => (first(End::is_value).or(mixed().and(first(|_| true))), false),
            _ => (ends[0], false),
        };
        self.nodes[id].ran = ran;
        end
    }

    fn cancel(&mut self, id: usize) {
        let node = &mut self.nodes[id];
        if node.end.is_none() {
            node.end = Some(End::Cancelled);
            node.ran |= node.kind == Kind::CleanUp;
            // A future that a closure only holds is dropped with it, which detaches it.
            let reached =
                if node.kind == Kind::Compose && !node.ran { 1 } else { node.inputs.len() };
            node.inputs.clone().into_iter().take(reached).for_each(|input| self.cancel(input));
        }
    }
}

/// Counts itself among the live values.
#[derive(Debug)]
struct Value(u64, Live);

#[derive(Debug, Default)]
struct Live(Arc<AtomicUsize>);

impl Clone for Live {
    fn clone(&self) -> Self {
        self.0.fetch_add(1, SeqCst);
        Self(self.0.clone())
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

impl Clone for Value {
    fn clone(&self) -> Self {
        Self(self.0, self.1.clone())
    }
}

/// The real futures of a model.
struct Graph {
    promises: Vec<Option<Promise<Value>>>,
    leaves: Vec<Option<Future<Value>>>,
    shared: Vec<SharedFuture<Value>>,
    runs: Log<usize>,
    live: Live,
}

impl Graph {
    fn build(&mut self, model: &Model, id: usize) -> Future<Value> {
        let Node { kind, ref inputs, moves, .. } = model.nodes[id];
        let mut inputs: Vec<_> = inputs.iter().map(|&input| self.build(model, input)).collect();
        let (log, live) = (self.runs.writer(), self.live.clone());
        let run = move |codes: &[u64]| (log(id), Value(mix(codes.iter().copied()), live)).1;
        let mut next = || if moves { inputs.remove(0).on_new_thread() } else { inputs.remove(0) };
        let code = |outcome| End::of(&outcome).code();
        match kind {
            Kind::Leaf(promise) => self.leaves[promise].take().unwrap(),
            Kind::Consumer(source) => self.shared[source].clone().into(),
            Kind::Apply => next().then_apply(|value| run(&[value.0])),
            Kind::Fail => {
                next().try_then_apply(move |_| Err((run(&[]), (100 + id).to_string()).1.into()))
            }
            Kind::Handle => next().handle(move |input| run(&[code(input)])),
            Kind::Recover => next().exceptionally(move |error| run(&[code(Err(error))])),
            Kind::CleanUp => next().when_complete(|_| drop(run(&[]))),
            Kind::Compose => {
                let (first, second) = (next(), next());
                first.then_compose(|_| (run(&[]), second).1)
            }
            Kind::Combine => next().then_combine(next(), |a, b| run(&[a.0, b.0])),
            Kind::All => Future::all_of(inputs)
                .then_apply(|values| run(&values.iter().map(|value| value.0).collect::<Vec<_>>())),
            Kind::Settled => Future::all_settled(inputs)
                .then_apply(move |ends| run(&ends.into_iter().map(code).collect::<Vec<_>>())),
            Kind::Any => Future::any_of(inputs),
            Kind::FirstSuccess => Future::first_success(inputs),
        }
    }
}

fn check_one_graph(random: &mut Rng) {
    let mut model = Model { promises: SHARED_SOURCES, ..Model::default() };
    let root = model.grow(random, 4, &mut (0..SHARED_SOURCES).collect());
    let pairs = (0..model.promises).map(|_| Future::pending());
    let (promises, mut leaves): (_, Vec<_>) = pairs.map(|(p, f)| (Some(p), Some(f))).unzip();
    let shared =
        leaves[..SHARED_SOURCES].iter_mut().map(|leaf| leaf.take().unwrap().shared()).collect();
    let mut graph = Graph { promises, leaves, shared, runs: Log::new(), live: Live::default() };
    let future = graph.build(&model, root);

    let mut order: Vec<_> = (0..model.promises).collect();
    random.shuffle(&mut order);
    let (cancel_at, mut source_ends) = (random.usize(..2 * order.len()), [None; SHARED_SOURCES]);
    for (step, index) in order.into_iter().enumerate() {
        if step == cancel_at {
            assert_eq!(future.cancel(), model.nodes[root].end.is_none());
            model.cancel(root);
        }
        let promise = graph.promises[index].take().unwrap();
        let leaf = model.nodes.iter().find(|node| node.kind == Kind::Leaf(index));
        assert!(promise.is_abandoned() || leaf.is_none_or(|leaf| leaf.end.is_none()), "{model:#?}");
        let end = match random.u8(..8) {
            0 => End::Cancelled,
            1 | 2 => End::Failed(index),
            _ => End::Value(random.u64(..100)),
        };
        match end {
            End::Value(value) => promise.complete(Value(value, graph.live.clone())),
            End::Failed(id) => promise.fail(id.to_string()),
            End::Cancelled => {
                promise.fail(loomlet::Cancelled::from(loomlet::CancelReason::Requested))
            }
        }
        source_ends.get_mut(index).into_iter().for_each(|slot| *slot = Some(end));
        model.settle(index, end);
        settle();
        assert_eq!(
            future.state() == FutureState::Pending,
            model.nodes[root].end.is_none(),
            "{model:#?}"
        );
    }

    assert_eq!(Some(End::of(&future.try_join().unwrap())), model.nodes[root].end, "{model:#?}");
    for (source, end) in graph.shared.drain(..).zip(source_ends) {
        assert_eq!(Some(End::of(&source.try_join().unwrap())), end);
    }
    let mut runs = graph.runs.take();
    runs.sort_unstable();
    let expected: Vec<_> = (0..=root).filter(|&id| model.nodes[id].ran).collect();
    assert_eq!(runs, expected, "{model:#?}");
    assert_eq!(graph.live.0.load(SeqCst), 0, "a value or a closure was leaked, or dropped twice");
}

#[test]
fn random_graphs_behave_as_the_model_does() {
    passes_alone(&[], || {
        loomlet::set_failure_hook(|_, _| ());
        for seed in 0..20 {
            loomlet::testing::explore([seed], move || {
                let mut random = Rng::with_seed(seed);
                (0..100).for_each(|_| check_one_graph(&mut random));
            });
        }
    });
}
