//! The queues that `lowlevel` offers for building primitives.

use std::collections::VecDeque;

use loomlet::lowlevel::{Ticket, WaitQueue};

#[test]
fn a_wait_queue_acts_like_a_list_under_random_operations() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut queue, mut model) = (WaitQueue::new(), VecDeque::<(Ticket, u32)>::new());
    let mut issued: Vec<Ticket> = Vec::new();
    for step in 0..5000 {
        match random.u8(0..5) {
            0 | 1 => {
                let ticket = queue.push(step);
                assert!(issued.last().is_none_or(|last| *last < ticket));
                issued.push(ticket);
                model.push_back((ticket, step));
            }
            2 => assert_eq!(queue.pop(), model.pop_front()),
            _ => {
                let Some(&ticket) = issued.iter().rev().nth(random.usize(0..8)) else { continue };
                let index = model.iter().position(|(queued, _)| *queued == ticket);
                assert_eq!(queue.remove(ticket), index.and_then(|at| Some(model.remove(at)?.1)));
            }
        }
        assert!(queue.iter().eq(model.iter().map(|(_, waiter)| waiter)));
        assert_eq!(queue.front(), model.front().map(|(_, waiter)| waiter));
    }
}

#[test]
#[cfg(debug_assertions)]
fn waiting_under_a_lists_lock_panics_in_a_debug_build() {
    use loomlet::lowlevel::{Offer, Resource, WaitList};

    struct Never;
    impl Resource for Never {
        type State = ();
        type Request = ();

        fn offer(&self, _: &mut (), _: &mut (), _: bool) -> Offer {
            Offer::Wait
        }
    }
    let list = WaitList::new(Never, ());
    let message =
        crate::common::panic_message(|| list.update(|()| loomlet::sleep(crate::common::MILLI)));
    assert!(message.contains("spin locks is held"), "{message}");
    assert!(!list.try_acquire(()));
}
