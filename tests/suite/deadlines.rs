//! Reading a deadline, and setting one by the clock.

use std::num::ParseIntError;
use std::time::Duration;

use loomlet::time::{now, remaining, sleep_until};
use loomlet::{
    Cancelled, blocking, scope, shield, sleep, spawn, timeout, timeout_at, try_block_on,
};

use crate::common::*;

#[test]
fn the_time_left_is_that_of_the_earliest_deadline_that_applies() {
    simulated(|| {
        timeout(10 * SECOND, || {
            sleep(SECOND).unwrap();
            let left = Some(9 * SECOND);
            assert_eq!(
                [remaining(), timeout(HOUR, remaining), blocking(remaining).unwrap()],
                [left; 3]
            );
            assert_eq!(scope(|s| s.fork(|| Ok::<_, Cancelled>(remaining())).join()), Ok(left));
            assert_eq!(timeout(SECOND, remaining), Some(SECOND));
            assert_eq!([shield(remaining), spawn(remaining).join().unwrap()], [None; 2]);
            shield(|| sleep(HOUR)).unwrap();
            assert_eq!(remaining(), Some(Duration::ZERO));
        });
        assert_eq!([remaining(), timeout(Duration::MAX, remaining)], [None; 2]);
    });
}

#[test]
fn sleeps_and_deadlines_end_at_their_instants() {
    simulated(|| {
        let start = now();
        sleep_until(start + SECOND).unwrap();
        sleep_until(start).unwrap();
        assert_eq!(now(), start + SECOND);
        assert!(
            timeout_at(start + HOUR, || sleep_until(start + 2 * HOUR)).unwrap_err().is_timeout()
        );
        assert_eq!(now(), start + HOUR);
        assert!(timeout_at(start, || sleep_until(start)).unwrap_err().is_timeout());
        assert_eq!(timeout(SECOND, || timeout_at(start + 2 * HOUR, remaining)), Some(SECOND));
    });
}

#[test]
fn try_block_on_tells_a_futures_own_error_from_a_deadline() {
    simulated(|| {
        assert_eq!(try_block_on(async { "7".parse::<u8>() }).unwrap(), 7);
        let failed = try_block_on(async { "x".parse::<u8>() }).unwrap_err();
        assert!(failed.downcast_ref::<ParseIntError>().is_some() && !failed.is_cancelled());
        let never = std::future::pending::<Result<(), ParseIntError>>();
        assert!(timeout(SECOND, || try_block_on(never)).unwrap_err().is_timeout());
    });
}
