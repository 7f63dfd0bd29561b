//! When a carrier fetches a stack into the caches ahead of its thread.

use super::fixture::{empty_task, with_carriers};
use crate::engine::fiber::table::Fibers;
use crate::engine::scheduler::run::Scheduler;
use crate::engine::tuning::MANY;
use crate::engine::wake::ready_queue::ReadyQueue;

#[test]
fn the_next_stack_is_prefetched_once_there_are_many() {
    with_carriers(1, |[carrier]| {
        let mut scheduler = Scheduler::new(carrier, Fibers::new(64 << 10).unwrap());
        let mut prefetched = Vec::new();
        for _ in 0..=MANY {
            let slot = scheduler.fibers.launch(empty_task()).unwrap();
            ReadyQueue::with(|queue| queue.woken.push_back(slot));
            prefetched.push(scheduler.worth_prefetching());
        }
        assert_eq!(prefetched[MANY - 1..], [None, Some(0)]);
        carrier.runtime.close();
        carrier.install(|| scheduler.run());
    });
}
