//! `Receiver::recv_batch`.

use std::time::Duration;

use loomlet::channel::{RecvError, bounded, unbounded};
use loomlet::{sleep, spawn, time, timeout};

use crate::common::{HOUR, SECOND, misuse, settle, simulated};

#[test]
fn a_batch_ends_when_it_is_full_or_has_lingered_since_its_first_item() {
    simulated(|| {
        let ((sender, receiver), start) = (bounded(0), time::now());
        spawn(move || {
            for (item, pause) in [100, 1, 1, 10, 4, 4, 1].into_iter().enumerate() {
                sleep(pause * SECOND).unwrap();
                sender.send(item).unwrap();
            }
        });
        let next = || (receiver.recv_batch(3, 5 * SECOND), (time::now() - start).as_secs());
        assert_eq!(next(), (Ok(vec![0, 1, 2]), 102));
        assert_eq!(next(), (Ok(vec![3, 4]), 117));
        assert_eq!(next(), (Ok(vec![5, 6]), 121));
        assert_eq!(next(), (Err(RecvError::Closed), 121));
    });
}

#[test]
fn with_no_linger_it_takes_what_is_buffered_and_what_senders_offer() {
    simulated(|| {
        let (sender, receiver) = bounded(2);
        for item in 0..4 {
            let sender = sender.clone();
            spawn(move || sender.send(item));
            settle();
        }
        assert_eq!(receiver.recv_batch(usize::MAX, Duration::ZERO), Ok(vec![0, 1, 2, 3]));
    });
}

#[test]
fn a_cancel_gives_what_was_gathered_and_fails_only_with_nothing() {
    simulated(|| {
        let (sender, receiver) = unbounded();
        (0..2).for_each(|item| sender.send(item).unwrap());
        let cancelled = timeout(Duration::ZERO, || receiver.recv_batch(9, HOUR));
        assert!(matches!(cancelled, Err(RecvError::Cancelled(_))));
        let batch = || timeout(SECOND, || receiver.recv_batch(9, Duration::MAX));
        assert_eq!(batch(), Ok(vec![0, 1]));
        assert!(matches!(batch(), Err(RecvError::Cancelled(_))));
    });
    assert!(misuse(|| unbounded::<()>().1.recv_batch(0, HOUR)).contains("batch of 0"));
}
