//! Clients that leave while the server is not reading from them.

use std::io::Write;
use std::time::Duration;

use axum::{Router, body::Body, routing::any};
use loomlet::net::{TcpListener, TcpStream};
use loomlet::{Runtime, channel, sleep, web};

use crate::common::*;

#[test]
fn a_handler_is_cancelled_when_its_client_leaves_unread_bytes_behind() {
    let with_body =
        |path| format!("POST {path} HTTP/1.1\r\nhost: test\r\ncontent-length: 99\r\n\r\nabc");
    let get = "GET /ignores HTTP/1.1\r\nhost: test\r\n\r\n";
    let requests =
        [get.repeat(2), format!("{get}\r\n"), with_body("/ignores"), with_body("/keeps")];
    without_hanging(move || {
        let (sender, events) = channel::unbounded();
        let wait = move || {
            sender.send("began").unwrap();
            _ = sleep(Duration::MAX);
            sender.try_send("cancelled").unwrap();
        };
        let router = Router::new()
            .route("/ignores", any(web::handler(wait.clone())))
            .route("/keeps", any(web::handler(move |_unread: Body| wait())));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let runtime = Runtime::builder().parallelism(1).start_tokio().unwrap().build().unwrap();
        runtime.spawn(|| web::serve(listener, router));

        let clients = requests.map(|request| {
            let mut client = TcpStream::connect(address).unwrap();
            client.write_all(request.as_bytes()).unwrap();
            assert_eq!(events.recv(), Ok("began"));
            client
        });
        for _ in clients.map(drop) {
            assert_eq!(events.recv(), Ok("cancelled"));
        }
    });
}
