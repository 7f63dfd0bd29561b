//! A carrier's timers against its falling asleep, and against wake-ups from other OS threads.

use std::sync::Arc;
use std::time::Duration;

use loom::sync::mpsc;

use super::{advance_clock, model, with_carriers};
use crate::engine::{SpawnOptions, waker};
use crate::sync::Semaphore;
use crate::{sleep, timeout};

const LIMIT: Duration = Duration::from_millis(5);

#[test]
fn a_timer_outlasts_a_stray_wake_up() {
    model(2, || {
        with_carriers(1, |_| {
            let ((start, started), (report, reports)) = (mpsc::channel(), mpsc::channel());
            let wait = move || {
                start.send(waker()).unwrap();
                sleep(Duration::MAX)
            };
            SpawnOptions::new()
                .detached(move |_| report.send(timeout(LIMIT, wait)).unwrap())
                .start();
            started.recv().unwrap().wake();
            advance_clock(LIMIT);
            assert!(reports.recv().unwrap().unwrap_err().is_timeout());
        });
    });
}

#[test]
fn a_permit_granted_against_a_deadline_is_kept_or_left() {
    fn race<const IS_PERMIT_FIRST: bool>() {
        let semaphore = Arc::new(Semaphore::new(0));
        with_carriers(1, |_| {
            let ((start, started), (report, reports)) = (mpsc::channel(), mpsc::channel());
            let shared = semaphore.clone();
            let wait = move || {
                start.send(()).unwrap();
                shared.acquire().map(|permit| permit.forget()).is_ok()
            };
            SpawnOptions::new()
                .detached(move |_| report.send(timeout(LIMIT, wait)).unwrap())
                .start();
            started.recv().unwrap();
            semaphore.add_permits(usize::from(IS_PERMIT_FIRST));
            advance_clock(LIMIT);
            semaphore.add_permits(usize::from(!IS_PERMIT_FIRST));
            let is_kept = reports.recv().unwrap();
            assert_eq!(semaphore.available_permits(), usize::from(!is_kept));
        });
    }
    model(2, race::<true>);
    model(2, race::<false>);
}
