//! The parking agent, against servers on its own carrier.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use loomlet::net::{TcpListener, TcpStream, with_resolver};
use loomlet::sync::CountDownLatch;
use loomlet::ureq::{agent, agent_with};
use loomlet::{for_each_concurrent, scope, sleep, spawn, timeout};
use rustls::{ServerConnection, StreamOwned};
use ureq::config::{Config, ConfigBuilder};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::typestate::AgentScope;
use ureq::{Agent, Error, Proxy, Timeout};

use crate::common::*;

pub const OK: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi";

/// Whatever proxy the environment names is left out.
pub fn direct() -> ConfigBuilder<AgentScope> {
    Config::builder().proxy(None)
}

/// Gives each connection a thread, and returns the port.
fn listen(handle: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> u16 {
    let (listener, handle) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(handle));
    let port = listener.local_addr().unwrap().port();
    spawn(move || {
        for stream in listener.incoming().flatten() {
            let handle = handle.clone();
            spawn(move || handle(stream));
        }
    });
    port
}

/// Reads a request's head, and gives its first line.
pub fn head(stream: impl Read) -> io::Result<String> {
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    head.into_iter().next().ok_or(ErrorKind::UnexpectedEof.into())
}

pub fn get(agent: &Agent, url: &str) -> Result<String, Error> {
    agent.get(url).call()?.body_mut().read_to_string()
}

#[test]
fn tls_calls_overlap_and_an_unknown_certificate_is_refused() {
    one_carrier().run(|| {
        let ((certificate, config), all_in) = (identity(), CountDownLatch::new(20));
        let port = listen(move |stream| {
            let mut tls = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream);
            head(&mut tls)?;
            all_in.count_down();
            all_in.wait()?;
            tls.write_all(OK).and(tls.flush())
        });
        let url = format!("https://localhost:{port}/");
        let roots = RootCerts::new_with_certs(&[Certificate::from_der(&certificate).to_owned()]);
        let agent =
            agent_with(direct().tls_config(TlsConfig::builder().root_certs(roots).build()).build());
        let call = |_| get(&agent, &url).map(|body| assert_eq!(body, "hi")).map_err(Error::into_io);
        for_each_concurrent(0..20, 20, call).unwrap();
        let refusal = get(&agent_with(direct().build()), &url).unwrap_err();
        assert!(refusal.to_string().contains("UnknownIssuer"), "{refusal}");
    });
}

#[test]
fn connections_are_reused_until_the_server_closes_them() {
    static CLOSED: AtomicUsize = AtomicUsize::new(0);
    one_carrier().run(|| {
        let port = listen(|mut stream| {
            (0..3).try_for_each(|_| head(&stream).and_then(|_| stream.write_all(OK)))?;
            drop(stream);
            Ok(_ = CLOSED.fetch_add(1, SeqCst))
        });
        let agent = agent_with(direct().build());
        for closed in 1..=2 {
            for _ in 0..3 {
                assert_eq!(get(&agent, &format!("http://127.0.0.1:{port}/")).unwrap(), "hi");
            }
            until(|| CLOSED.load(SeqCst) == closed);
        }
    });
    assert_eq!(agent().config().max_idle_connections_per_host(), 64);
}

#[test]
fn a_deadline_and_the_agents_own_timeout_both_end_a_drip_and_are_told_apart() {
    one_carrier().run(|| {
        let port = listen(|mut stream| {
            head(&stream)?;
            stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\n")?;
            loop {
                sleep(MILLI)?;
                stream.write_all(b".")?;
            }
        });
        let url = format!("http://127.0.0.1:{port}/");
        let limited = |limit| agent_with(direct().timeout_global(Some(limit)).build());
        let error =
            timeout(30 * MILLI, || get(&limited(Duration::from_secs(60)), &url)).unwrap_err();
        assert!(loomlet::Error::from(error.into_io()).is_timeout());
        assert!(matches!(get(&limited(30 * MILLI), &url), Err(Error::Timeout(Timeout::Global))));
    });
}

#[test]
fn an_upload_that_nobody_reads_and_a_stalled_lookup_time_out() {
    one_carrier().run(|| {
        let port = listen(|_stream| Ok(sleep(Duration::MAX)?));
        let agent = agent_with(
            direct().timeout_send_body(Some(30 * MILLI)).timeout_resolve(Some(30 * MILLI)).build(),
        );
        let sent = agent.post(format!("http://127.0.0.1:{port}/")).send(vec![0; 32 << 20]);
        assert!(matches!(sent, Err(Error::Timeout(Timeout::SendBody))), "{sent:?}");
        let stall = |_: &str, _| Ok(sleep(Duration::from_secs(5)).map(|()| Vec::new())?);
        let found = with_resolver(stall, || get(&agent, "http://stalled.test/"));
        assert!(matches!(found, Err(Error::Timeout(Timeout::Resolve))), "{found:?}");
    });
}

#[test]
fn an_http_proxy_tunnels_tls_and_a_socks_proxy_is_not_bypassed() {
    static TUNNELS: AtomicUsize = AtomicUsize::new(0);
    one_carrier().run(|| {
        let (certificate, config) = identity();
        let target = listen(move |stream| {
            let mut tls = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream);
            head(&mut tls).and_then(|_| tls.write_all(OK)).and(tls.flush())
        });
        let proxy = listen(move |near| {
            assert_eq!(head(&near)?, format!("CONNECT localhost:{target} HTTP/1.1"));
            TUNNELS.fetch_add(1, SeqCst);
            let far = TcpStream::connect(("127.0.0.1", target))?;
            (&near).write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            scope(|s| {
                s.fork(|| io::copy(&mut &near, &mut &far));
                io::copy(&mut &far, &mut &near).map(drop)
            })
        });
        let through = |scheme| {
            let roots =
                RootCerts::new_with_certs(&[Certificate::from_der(&certificate).to_owned()]);
            let proxy = Proxy::new(&format!("{scheme}://127.0.0.1:{proxy}")).unwrap();
            agent_with(
                direct()
                    .proxy(Some(proxy))
                    .tls_config(TlsConfig::builder().root_certs(roots).build())
                    .build(),
            )
        };
        assert_eq!(get(&through("http"), &format!("https://localhost:{target}/")).unwrap(), "hi");
        let refusal = get(&through("socks5"), &format!("https://localhost:{target}/")).unwrap_err();
        assert_eq!(refusal.into_io().kind(), ErrorKind::Unsupported);
        assert_eq!(TUNNELS.load(SeqCst), 1);
    });
}
