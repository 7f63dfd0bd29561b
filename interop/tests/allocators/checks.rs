//! Allocators keep their free lists in thread-locals, which go back and forth across waits. Debug
//! builds must not report those. A report fails a simulation, and `.ci/interop` looks for any other.

use std::cell::Cell;
use std::hint::black_box;
use std::time::Duration;

use loomlet::testing::{explore, simulate};
use loomlet::{Error, Runtime, block_on, for_each_concurrent, sleep};

const MILLI: Duration = Duration::from_millis(1);

fn keep_blocks_across_waits(size: usize) -> Result<(), Error> {
    for count in 1..20 {
        let blocks = black_box(vec![vec![0_u8; size]; count]);
        sleep(MILLI)?;
        drop(blocks);
        sleep(MILLI)?;
    }
    Ok(())
}

#[test]
fn memory_that_is_kept_across_a_wait_is_not_reported() {
    explore(0..8, || {
        for_each_concurrent([8, 8, 100, 5000, 1 << 20], 5, keep_blocks_across_waits).unwrap()
    });
}

#[test]
fn tokio_tasks_that_the_carrier_runs_between_threads_are_not_reported() {
    thread_local!(static IS_ODD: Cell<bool> = const { Cell::new(false) });
    tokio::task_local!(static ROUND: u32);
    let toggle = || async {
        tokio::time::sleep(MILLI).await;
        IS_ODD.set(!IS_ODD.get());
        ROUND.get()
    };
    let call = |round| -> Result<(), Error> {
        let task = tokio::spawn(ROUND.scope(round, toggle()));
        assert_eq!(block_on(task)?.map_err(Error::new)?, round);
        keep_blocks_across_waits(64)
    };
    let runtime = Runtime::builder().parallelism(1).start_tokio().unwrap().build().unwrap();
    runtime.run(|| for_each_concurrent(0..12, 3, call)).unwrap();
}

#[cfg(all(target_os = "linux", debug_assertions))]
#[test]
#[should_panic(expected = "PLANTED_GUARD")]
fn a_real_guard_is_still_reported() {
    thread_local!(static PLANTED_GUARD: Cell<bool> = const { Cell::new(false) });
    simulate(0, || {
        PLANTED_GUARD.set(true);
        keep_blocks_across_waits(8).unwrap();
        PLANTED_GUARD.set(false);
    });
}
