//! A carrier's side of a [stack request](crate::engine::observe::stack_request).

use crate::engine::carrier::local::Carrier;
use crate::engine::fiber::table::Fibers;
use crate::engine::observe::stack_request;
use crate::engine::task::context::Resume;
use crate::engine::wake::ready_queue::ReadyQueue;

/// How many stacks are taken before the carrier's threads get to run again.
const BATCH: usize = 128;

/// Has a batch of threads show their stacks, and notifies the carrier again if more remain.
/// Every fiber must have a thread, so the caller first ends the cached ones.
#[cold]
pub(crate) fn answer_stack_requests(carrier: &Carrier, fibers: &mut Fibers) {
    let registration = &carrier.registration;
    for request in registration.requests.take() {
        let mut next = fibers.next_occupied(request.next_slot());
        for _ in 0..BATCH {
            let Some(slot) = next else { break };
            fibers.resume(slot, Resume::Inspect);
            if let Some(sample) = stack_request::take_left() {
                request.answer(sample, ReadyQueue::with(|queue| queue.is_parked(slot)));
            }
            next = fibers.next_occupied(slot + 1);
        }
        match next {
            None => request.finish(),
            Some(slot) => {
                request.set_next_slot(slot);
                registration.requests.add(request);
                registration.remote_queue.notify();
            }
        }
    }
}
