//! Tests a checkout handler against an hour of network trouble, for 100 seeds.
//!
//! The handler asks a stock service and then charges a payment service, over ordinary sockets. The
//! test slows the network, cuts the payment service off, and resets its connections. A second run
//! has a retry bug planted in it, which some seed finds.
//!
//! `cargo run --release --example outage`

use std::collections::HashSet;
use std::io::{self, ErrorKind, Write};
use std::net::{Shutdown, SocketAddr};
use std::panic::catch_unwind;
use std::sync::Arc;
use std::time::Duration;

use loomlet::net::{TcpListener, TcpStream};
use loomlet::sync::Mutex;
use loomlet::testing::{explore, network, simulate};
use loomlet::{Backoff, retry, sleep, spawn, time, timeout};

const MILLI: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const DEADLINE: Duration = Duration::from_secs(5);

/// Makes the key by which the payment service recognises a charge that it has made already.
type ChargeKey = fn(order: u32, attempt: u32) -> String;

const CORRECT: ChargeKey = |order, _| format!("{order}");
/// The bug: if only the reply was late, the retry looks like a new charge.
const BUGGY: ChargeKey = |order, attempt| format!("{order}/{attempt}");

/// The code under test. Nothing in it knows of the simulation.
fn checkout(order: u32, charge_key: ChargeKey) -> io::Result<()> {
    timeout(DEADLINE, || {
        call("stock.internal:80", |_| format!("{order}"))?;
        call("payments.internal:80", |attempt| charge_key(order, attempt))
    })
}

fn call(service: &str, request: impl Fn(u32) -> String) -> io::Result<()> {
    let mut attempts = 0;
    let attempt = || {
        attempts += 1;
        timeout(SECOND, || {
            let mut stream = TcpStream::connect(service)?;
            writeln!(stream, "{}", request(attempts))?;
            stream.shutdown(Shutdown::Write)?;
            if io::read_to_string(stream)? == "ok" {
                Ok(())
            } else {
                Err(ErrorKind::InvalidData.into())
            }
        })
    };
    retry(Backoff::new().attempts(4), |_| true, attempt)
}

/// Starts a mock of a downstream, and gives the set of requests that it has carried out.
fn serve(name: &str, address: SocketAddr) -> Arc<Mutex<HashSet<String>>> {
    network::host(name, [address.ip()]);
    let (listener, done) =
        (TcpListener::bind(address).unwrap(), Arc::<Mutex<HashSet<_>>>::default());
    let requests = done.clone();
    spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let requests = requests.clone();
            spawn(move || {
                let request = io::read_to_string(&stream)?;
                requests
                    .lock()
                    .insert(request.strip_suffix('\n').ok_or(ErrorKind::UnexpectedEof)?.to_owned());
                stream.write_all(b"ok")
            });
        }
    });
    done
}

/// Places an order each minute for an hour.
fn an_hour_of_trouble(charge_key: ChargeKey) {
    let [stock, payments] = [1, 2].map(|host| SocketAddr::from(([10, 0, 0, host], 80)));
    network::isolate();
    serve("stock.internal", stock);
    let charges = serve("payments.internal", payments);
    network::delay(stock, 20 * MILLI);
    network::delay(payments, 50 * MILLI);

    spawn(move || -> Result<(), loomlet::Cancelled> {
        sleep(10 * MINUTE)?;
        network::jitter(payments, 250 * MILLI); // now and then an attempt takes over a second
        sleep(20 * MINUTE)?;
        network::partition(payments);
        sleep(10 * MINUTE)?;
        network::reset(payments);
        network::jitter(payments, Duration::ZERO);
        network::heal(payments);
        Ok(())
    });

    let start = time::now();
    for order in 0..60 {
        time::sleep_until(start + order * MINUTE + SECOND).unwrap();
        let began = time::now();
        let is_placed = checkout(order, charge_key).is_ok();
        assert!(time::now() - began <= DEADLINE, "order {order} overran its deadline");
        match order {
            10..30 => {}
            30..40 => assert!(!is_placed, "order {order} was placed during the partition"),
            _ => assert!(is_placed, "order {order} failed on a healthy network"),
        }
        let is_its = |key: &&String| key.split('/').next() == Some(&order.to_string());
        let count = charges.lock().iter().filter(is_its).count();
        assert!(count <= 1, "order {order} was charged {count} times");
        assert!(count == 1 || !is_placed, "order {order} was placed without a charge");
    }
}

/// The message with which `test` fails.
fn failure(test: impl FnOnce() + std::panic::UnwindSafe) -> String {
    *catch_unwind(test).expect_err("the bug went unnoticed").downcast().unwrap()
}

fn main() {
    explore(0..100, || an_hour_of_trouble(CORRECT));
    println!("The handler survives 100 seeds.");

    let found = failure(|| explore(0..100, || an_hour_of_trouble(BUGGY)));
    let seed = found.split(' ').nth(1).unwrap().parse().unwrap();
    let repeated = failure(move || simulate(seed, || an_hour_of_trouble(BUGGY)));
    assert!(repeated.contains("charged 2 times") && found.ends_with(&repeated));
    println!("Seed {seed} finds the planted bug, and repeats it: {repeated}.");
}

#[test]
fn the_handler_survives_and_the_planted_bug_is_found() {
    main();
}
