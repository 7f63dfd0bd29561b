//! The ticker, alone and in a `Select`.

use std::time::Duration;

use loomlet::channel::{Select, bounded};
use loomlet::time::{self, Ticker};
use loomlet::{sleep, spawn, timeout};

use crate::common::{HOUR, MILLI, SECOND, misuse, simulated};

#[test]
fn ticks_keep_their_schedule_and_a_stall_gives_one_late_tick() {
    simulated(|| {
        let (start, mut ticker) = (time::now(), Ticker::new(10 * SECOND));
        let ticks = [3, 9, 45, 0, 0].map(|work| {
            let times = [ticker.tick().unwrap(), time::now()].map(|at| (at - start).as_secs());
            sleep(work * SECOND).unwrap();
            times
        });
        assert_eq!(ticks, [[10, 10], [20, 20], [30, 30], [70, 75], [80, 80]]);
    });
}

#[test]
fn a_cancel_uses_up_no_tick_and_a_reset_starts_again() {
    simulated(|| {
        let start = time::now();
        let mut ticker = Ticker::starting_at(start, 10 * SECOND);
        assert!(timeout(Duration::ZERO, || ticker.tick()).is_err());
        assert_eq!([ticker.try_tick(), ticker.try_tick()], [Some(start), None]);
        assert!(timeout(4 * SECOND, || ticker.tick()).is_err());
        ticker.reset();
        assert_eq!(ticker.tick(), Ok(start + 14 * SECOND));
        assert!(timeout(HOUR, || Ticker::new(Duration::MAX).tick()).is_err());
    });
    assert!(misuse(|| Ticker::new(Duration::ZERO)).contains("a Ticker needs"));
}

#[test]
fn a_select_takes_ticks_between_items_and_loses_neither() {
    simulated(|| {
        let (sender, receiver) = bounded(0);
        spawn(move || {
            (0..3).for_each(|_| sleep(7 * SECOND).map(|()| _ = sender.send(())).unwrap())
        });
        let (start, mut ticker) = (time::now(), Ticker::new(10 * SECOND));
        let events = [(); 5].map(|()| {
            let select = Select::new().recv(&receiver, |_| 'r').tick(&mut ticker, |_| 't');
            (select.wait().unwrap(), (time::now() - start).as_secs())
        });
        assert_eq!(events, [('r', 7), ('t', 10), ('r', 14), ('t', 20), ('r', 21)]);
        assert_eq!(Select::new().tick(&mut ticker, drop).try_now(), None);
        sleep(9 * SECOND).unwrap();
        let closed = Select::new().recv(&receiver, |_| 'r').tick(&mut ticker, |_| 't').biased();
        assert_eq!(closed.try_now(), Some('r'));
        assert_eq!(Select::new().tick(&mut ticker, |due| due - start).try_now(), Some(30 * SECOND));
    });
}

#[test]
fn it_ticks_on_an_os_thread_by_the_real_clock() {
    let (start, mut ticker) = (time::now(), Ticker::new(MILLI));
    let first = ticker.tick().unwrap();
    let second = timeout(HOUR, || Select::new().tick(&mut ticker, |due| due).wait()).unwrap();
    assert!(start < first && first < second && second <= time::now());
    assert_eq!((second - first).as_nanos() % MILLI.as_nanos(), 0);
}
