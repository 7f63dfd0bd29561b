//! The report of a loomlet wait on a worker of the program's own tokio runtime.

use crate::common::*;

/// Outlasts the report's threshold.
#[inline(never)]
fn wait_for_long() {
    loomlet::sleep(150 * MILLI).unwrap();
}

fn reports(case: &str, f: impl FnOnce(&tokio::runtime::Runtime)) -> Option<Vec<String>> {
    let exit = in_child(case, &[], || f(&tokio::runtime::Runtime::new().unwrap()))?;
    assert!(exit.succeeded, "{exit:?}");
    Some(exit.stderr.lines().filter(|it| it.contains("tokio worker")).map(Into::into).collect())
}

#[test]
fn a_long_wait_in_a_task_is_reported_once_with_its_line() {
    let Some(reports) = reports("task", |tokio| {
        let task = async {
            wait_for_long();
            wait_for_long();
            assert!(tokio::task::coop::has_budget_remaining());
        };
        tokio.block_on(tokio.spawn(task)).unwrap();
    }) else {
        return;
    };
    assert_eq!(reports.len(), 1, "{reports:?}");
    assert!(reports[0].contains("wait_for_long") || !cfg!(feature = "backtrace"), "{reports:?}");
}

#[test]
fn a_wait_that_leaves_the_workers_free_is_not_reported() {
    let reports = reports("free", |tokio| {
        tokio.block_on(async {
            let in_place = tokio::spawn(async { tokio::task::block_in_place(wait_for_long) });
            let blocking = tokio::task::spawn_blocking(wait_for_long);
            wait_for_long();
            in_place.await.and(blocking.await).unwrap();
        });
    });
    assert_eq!(reports.unwrap_or_default(), [""; 0]);
}
