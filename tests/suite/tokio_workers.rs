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

#[cfg(feature = "web")]
#[test]
fn a_server_that_blocks_the_only_worker_still_answers_and_stops() {
    use std::io::{Read, Write};

    use loomlet::{CancelToken, net, spawn, web};

    without_hanging(|| {
        let listener = net::TcpListener::bind("127.0.0.1:0").unwrap();
        let mut socket = net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let stop = CancelToken::new();
        let done = stop.clone();
        let client = spawn(move || {
            let mut status = [0; 12];
            socket.write_all(b"GET / HTTP/1.1\r\nhost: test\r\n\r\n").unwrap();
            socket.read_exact(&mut status).unwrap();
            done.cancel();
            status
        });
        let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        tokio.block_on(async { stop.run(|| web::serve(listener, axum::Router::new())) }).unwrap();
        assert_eq!(&client.join().unwrap(), b"HTTP/1.1 404");
    });
}
