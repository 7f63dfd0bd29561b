//! What a `Select` may conclude while another thread changes its channels.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use loomlet::channel::{Receiver, Select, unbounded};

/// Empty channels between the two that matter make one pass over the cases take long.
fn select<'a>([first, idle, last]: [&'a Receiver<()>; 3]) -> Select<'a, &'static str> {
    let select = Select::new().recv(first, |_| "first");
    (0..100).fold(select, |select, _| select.recv(idle, |_| "idle")).recv(last, |_| "last")
}

/// Runs `ours` against `theirs` on another OS thread, many times, and `reset` after each time.
fn race(theirs: impl Fn() + Sync, ours: impl Fn() -> bool, reset: impl Fn()) -> usize {
    const ROUNDS: usize = 400;
    let is_their_turn = AtomicBool::new(false);
    let wait_for = |wanted| {
        while is_their_turn.load(SeqCst) != wanted {
            std::thread::yield_now();
        }
    };
    std::thread::scope(|threads| {
        threads.spawn(|| {
            for round in 0..ROUNDS {
                wait_for(true);
                (0..round * 10).for_each(|_| std::hint::spin_loop());
                theirs();
                is_their_turn.store(false, SeqCst);
            }
        });
        let is_wrong = |_: &usize| {
            reset();
            is_their_turn.store(true, SeqCst);
            let is_right = ours();
            wait_for(false);
            !is_right
        };
        (0..ROUNDS).filter(is_wrong).count()
    })
}

#[test]
fn try_now_finds_an_item_while_one_of_its_channels_always_has_one() {
    let [(to_first, first), (_open, idle), (to_last, last)] = [(); 3].map(|()| unbounded());
    let move_item = || _ = (to_first.send(()), last.try_recv());
    let reset = || _ = (first.try_recv(), last.try_recv(), to_last.send(()));
    let finds = || select([&first, &idle, &last]).try_now().is_some();
    assert_eq!(race(move_item, finds, reset), 0);
}

#[test]
fn a_biased_select_never_takes_a_later_item_past_an_earlier_one() {
    let [(to_first, first), (_open, idle), (to_last, last)] = [(); 3].map(|()| unbounded());
    let send_both = || _ = (to_first.send(()), to_last.send(()));
    let reset = || _ = (first.try_recv(), last.try_recv());
    let keeps_order = || select([&first, &idle, &last]).biased().try_now() != Some("last");
    assert_eq!(race(send_both, keeps_order, reset), 0);
}
