//! The gateway's answers, its limit and its drain, on a virtual clock.

use std::io::Write;
use std::time::Duration;

use loomlet::net::{TcpListener, TcpStream};
use loomlet::{CancelToken, map_concurrent, scope, sleep, testing::simulate};

use crate::downstream::Downstream;
use crate::gateway::Gateway;
use crate::{ANY_PORT, http};

type Test = fn(&Gateway, std::net::SocketAddr, &CancelToken);

fn with_gateway(test: Test) {
    simulate(1, move || {
        let [front, back] = [ANY_PORT; 2].map(|address| TcpListener::bind(address).unwrap());
        let (address, gateway) = (front.local_addr()?, Gateway::new(back.local_addr()?));
        let (downstream, stop, drained) =
            (Downstream::default(), CancelToken::new(), CancelToken::new());
        scope(|s| {
            s.fork(|| http::serve(back, &drained, |request| downstream.handle(request)));
            let front = s.fork(|| http::serve(front, &stop, |request| gateway.handle(request)));
            test(&gateway, address, &stop);
            stop.cancel();
            front.join()?;
            drained.cancel();
            Ok::<_, std::io::Error>(())
        })
    })
    .unwrap();
}

#[test]
fn it_answers_200_502_and_504_within_its_limit() {
    with_gateway(|gateway, address, _| {
        let client = http::Client::new(address);
        let status = |path| client.get(path, 0).map(|response| response.status);
        assert_eq!(
            map_concurrent(["/ada", "/broken", "/slow"], 3, status).unwrap(),
            [200, 502, 504]
        );
        assert_eq!(map_concurrent(["/ada"; 100], 100, status).unwrap(), [200; 100]);
        assert_eq!(gateway.stats.calls.peak(), 64);

        let mut stream = TcpStream::connect(address).unwrap();
        stream.write_all(b"\0 nonsense\r\n\r\n").unwrap();
        assert!(std::io::read_to_string(stream).unwrap().starts_with("HTTP/1.1 400"));
    });
}

#[test]
fn stopping_closes_idle_connections_and_answers_requests_in_progress() {
    with_gateway(|_, address, stop| {
        let [idle, mut busy] = [address; 2].map(|address| TcpStream::connect(address).unwrap());
        busy.write_all(crate::wire::get("/slow", 0).as_bytes()).unwrap();
        sleep(Duration::from_millis(50)).unwrap();
        stop.cancel();
        assert_eq!(std::io::read_to_string(idle).unwrap(), "");
        let answer = std::io::read_to_string(busy).unwrap();
        assert!(answer.starts_with("HTTP/1.1 504") && answer.contains("Connection: close"));
        assert!(TcpStream::connect(address).is_err());
    });
}
