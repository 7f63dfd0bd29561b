//! Runs the service as a process, and calls it as a client would.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(20);

struct Service {
    process: Child,
    log: Receiver<String>,
    address: String,
}

impl Service {
    fn start(variables: &[(&str, &str)]) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_service"));
        command
            .env_remove("DATABASE_URL")
            .env("LISTEN", "127.0.0.1:0")
            .envs(variables.iter().copied());
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let (lines, (sender, log)) =
            (BufReader::new(process.stdout.take().unwrap()).lines(), mpsc::channel());
        std::thread::spawn(move || {
            lines.map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        let mut service = Self { process, log, address: String::new() };
        service.address = service.log_line("listening on").rsplit('/').next().unwrap().to_owned();
        service
    }

    /// The next line of the log that contains `text`.
    fn log_line(&self, text: &str) -> String {
        let mut lines = std::iter::from_fn(|| self.log.recv_timeout(PATIENCE).ok());
        lines.find(|line| line.contains(text)).unwrap_or_else(|| panic!("{text:?} was not logged"))
    }

    fn send(&self, path: &str, headers: &str) -> TcpStream {
        let mut socket = TcpStream::connect(&self.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        write!(socket, "GET {path} HTTP/1.1\r\nHost: test\r\nConnection: close\r\n{headers}\r\n")
            .unwrap();
        socket
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        _ = (self.process.kill(), self.process.wait());
    }
}

#[track_caller]
fn expect(mut socket: TcpStream, status: u16, text: &str) {
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    assert!(
        response.starts_with(&format!("HTTP/1.1 {status}")) && response.contains(text),
        "{response}"
    );
}

#[test]
fn it_answers_maps_errors_and_logs_them_with_the_requests_id() {
    let service = Service::start(&[]);
    expect(service.send("/health", ""), 200, "ok");
    expect(service.send("/products/1", ""), 200, r#"{"id":1,"name":"green tea","stock":12}"#);
    expect(service.send("/products/9", ""), 404, "no such product");
    expect(service.send("/products/tea", ""), 400, "x-request-id: ");
    expect(service.send("/products/3", "x-request-id: abc\r\n"), 502, "x-request-id: abc");
    assert!(service.log_line("a call failed").contains(r#"id="abc""#));
    assert!(service.log_line("status=502").contains(r#"id="abc""#));
}

#[test]
fn it_serves_metrics() {
    let service = Service::start(&[]);
    expect(service.send("/products/1", ""), 200, "green tea");
    expect(service.send("/metrics", ""), 200, r#"calls_total{downstream="catalog"} 1"#);
    expect(service.send("/metrics", ""), 200, "loomlet_wait_to_run_seconds_count");
}

#[test]
#[cfg(unix)]
fn it_answers_a_request_in_flight_before_it_stops() {
    let mut service = Service::start(&[]);
    let in_flight = service.send("/products/4", "x-request-id: abc\r\n");
    assert!(service.log_line("the warehouse hangs").contains("abc"));
    let terminate = format!("kill -TERM {}", service.process.id());
    assert!(Command::new("sh").args(["-c", &terminate]).status().unwrap().success());
    expect(in_flight, 504, "x-request-id: abc");
    service.log_line("stopped");
    assert!(service.process.wait().unwrap().success());
}

/// `.ci/interop` starts the servers.
#[test]
#[cfg(feature = "databases")]
fn it_reads_from_postgres_and_redis() -> Result<(), loomlet::BoxError> {
    use loomlet::try_block_on;

    let (postgres, redis) = (std::env::var("TEST_POSTGRES_URL")?, std::env::var("TEST_REDIS_URL")?);
    loomlet::Runtime::builder().start_tokio()?.build_default()?;
    let fill =
        "create table products (id int, name text); insert into products values (7, 'oolong')";
    try_block_on(sqlx::raw_sql(fill).execute(&try_block_on(sqlx::PgPool::connect(&postgres))?))?;
    redis::cmd("SET")
        .arg("stock:7")
        .arg(5)
        .exec(&mut redis::Client::open(&*redis)?.get_connection()?)?;

    let service = Service::start(&[("DATABASE_URL", &postgres), ("REDIS_URL", &redis)]);
    expect(service.send("/products/7", ""), 200, r#"{"id":7,"name":"oolong","stock":5}"#);
    expect(service.send("/products/1", ""), 404, "no such product");
    Ok(())
}
