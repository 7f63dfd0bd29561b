//! Bodies that a handler writes through `Write`.

use std::io::BufWriter;
use std::sync::mpsc;
use std::time::Duration;

use axum::routing::get;
use loomlet::web::{BodyWriter, RequestLayer, handler, stream};
use loomlet::{BoxError, ScopedValue, shield, sleep, thread, time};

use super::*;

const VERSIONS: [Version; 3] = [Version::HTTP_10, Version::HTTP_11, Version::HTTP_2];

fn streaming(
    write: impl Fn(&mut BodyWriter) -> Result<(), BoxError> + Clone + Send + Sync + 'static,
) -> Router {
    Router::new().route("/stream", get(handler(move || stream(write.clone()))))
}

#[test]
fn a_long_body_arrives_whole_and_in_order() {
    let lines = || (0..100_000).map(|n| format!("{n}\n"));
    let running = Running::new(streaming(move |out| {
        lines().try_for_each(|line| out.write_all(line.as_bytes()))?;
        Ok(out.write_all(&[b'x'; 1 << 20])?)
    }));
    let expected = lines().collect::<String>() + &"x".repeat(1 << 20);
    for version in VERSIONS {
        assert!(Client::new(running.address, version).get("/stream") == (200, expected.clone()));
    }
}

#[test]
fn the_writer_has_the_handlers_context_and_counts_against_the_limit() {
    static USER: ScopedValue<&str> = ScopedValue::new();
    let gate = Gate::leaked();
    let router = streaming(|out| {
        let (name, has_deadline) =
            (thread::current().name().map(String::from), time::remaining().is_some());
        write!(out, "{} {name:?} {has_deadline}", USER.get())?;
        Ok(gate.pass()?)
    });
    let layer = RequestLayer::new().timeout(PATIENCE).max_in_flight(1);
    let running =
        Running::new(router.layer(layer.around(|_, next| USER.run("ada", || next.run()))));
    let (client, mut seen) = (running.client(), Vec::new());
    let mut response = TOKIO.block_on(async { client.request("/stream").send().await }).unwrap();
    // The writer has neither flushed nor ended.
    while !seen.ends_with(b"true") {
        seen.extend(TOKIO.block_on(response.chunk()).unwrap().unwrap());
    }
    assert_eq!(seen, br#"ada Some("/stream") true"#);
    assert_eq!(client.get("/stream").0, 503);
    gate.open();
    assert_eq!(TOKIO.block_on(response.chunk()).unwrap(), None);
}

#[test]
fn a_slow_client_holds_the_writer_back_and_loses_nothing() {
    let (report, reports) = mpsc::channel();
    let running = Running::new(streaming(move |out| {
        let mut written = 0;
        while written < 1 << 28
            && let Ok(count) = timeout(200 * MILLI, || out.write(&[b'x'; 9999]))
        {
            written += count;
        }
        report.send(written)?;
        Ok(out.write_all(b"!")?)
    }));
    let connection = running.connect();
    connection.send("GET /stream HTTP/1.0\r\n\r\n");
    let written = reports.recv_timeout(PATIENCE).unwrap();
    assert!(written < 1 << 26, "{written} bytes were taken from the writer");
    assert_eq!((connection.status(), connection.rest().len()), (200, written + 1));
}

#[test]
fn a_client_that_leaves_cancels_the_writer_and_fails_even_its_shielded_writes() {
    for version in VERSIONS {
        let (report, reports) = mpsc::channel();
        let running = Running::new(streaming(move |out| {
            out.write_all(b"first")?;
            sleep(Duration::MAX).unwrap_err();
            Ok(report.send(shield(|| out.write(b"more")).unwrap_err().kind())?)
        }));
        let client = Client::new(running.address, version);
        TOKIO.block_on(async { client.request("/stream").send().await?.chunk().await }).unwrap();
        assert_eq!(reports.recv_timeout(PATIENCE), Ok(ErrorKind::BrokenPipe), "{version:?}");
    }
}

#[test]
fn no_client_takes_a_cut_body_for_a_whole_one() {
    type Ending = fn(&mut BodyWriter) -> Result<(), BoxError>;
    let endings: [(_, _, Ending); 5] = [
        ("an error", PATIENCE, |_| Err("the database has gone".into())),
        ("a panic", PATIENCE, |_| std::panic::resume_unwind(Box::new("a bug"))),
        ("a deadline", MILLI, |_| Ok(sleep(Duration::MAX)?)),
        ("a loop that a deadline ends", MILLI, |_| {
            while sleep(MILLI).is_ok() {}
            Ok(())
        }),
        ("a failed flush in a destructor", Duration::ZERO, |out| {
            Ok(BufWriter::new(out).write_all(b"the rest")?)
        }),
    ];
    for ((cause, limit, end), version) in
        endings.into_iter().flat_map(|it| VERSIONS.map(|version| (it, version)))
    {
        let gate = Gate::leaked();
        let write = move |out: &mut BodyWriter| {
            shield(|| out.write_all(b"the start").map(|()| gate.pass()))??;
            end(out)
        };
        let running = Running::new(
            Router::new().route("/stream", get(handler(move || timeout(limit, || stream(write))))),
        );
        let client = Client::new(running.address, version);
        let response = TOKIO.block_on(async { client.request("/stream").send().await }).unwrap();
        gate.open();
        let body = TOKIO.block_on(response.text());
        assert!(
            body.as_ref().is_err_and(|error| !error.is_timeout()),
            "{cause}, {version:?}: {body:?}"
        );
    }
}

#[test]
fn the_requests_deadline_cuts_a_body_unless_it_is_made_in_a_shield() {
    let slow = |out: &mut BodyWriter| {
        sleep(400 * MILLI)?;
        Ok(out.write_all(b"late")?)
    };
    let router = streaming(slow).route("/shielded", get(handler(move || shield(|| stream(slow)))));
    let running = Running::new(router.layer(RequestLayer::new().timeout(200 * MILLI)));
    // On a busy machine the deadline may pass before there is a response.
    until(|| TOKIO.block_on(running.client().begin("/stream")).unwrap().is_err());
    until(|| running.client().get("/shielded") == (200, "late".into()));
}
