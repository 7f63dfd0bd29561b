//! One request looks up a user and their orders in parallel: a success, a failure and a deadline.
//!
//! `cargo run --release --example checkout`

use std::time::{Duration, Instant};

use loomlet::{Error, ScopedValue, scope, sleep, timeout};

static REQUEST_ID: ScopedValue<u64> = ScopedValue::new();

const DEADLINE: Duration = Duration::from_millis(200);

/// A simulated service, which answers after a delay.
struct Service {
    name: &'static str,
    millis: u64,
    answer: Result<&'static str, &'static str>,
}

impl Service {
    fn call(&self) -> Result<&'static str, Error> {
        let waited = sleep(Duration::from_millis(self.millis)).map_err(Error::from);
        let result = waited.and_then(|()| self.answer.map_err(Error::new));
        let outcome = result.as_ref().map_or_else(Error::to_string, ToString::to_string);
        println!("  [request {}] {}: {outcome}", REQUEST_ID.get(), self.name);
        result
    }
}

/// Both forks borrow, and see the request id and the deadline. If one fails, the other is cancelled.
fn checkout(users: &Service, orders: &Service) -> Result<String, Error> {
    timeout(DEADLINE, || {
        scope(|s| {
            let user = s.fork(|| users.call());
            let orders = s.fork(|| orders.call());
            Ok(format!("{} has {}", user.join()?, orders.join()?))
        })
    })
}

fn main() {
    let users = |millis, answer| Service { name: "users", millis, answer };
    let orders = |millis, answer| Service { name: "orders", millis, answer };
    let requests = [
        ("Both succeed, in 80 and 100 ms", users(80, Ok("Ada")), orders(100, Ok("3 orders"))),
        ("One fails after 30 ms", users(30, Err("no such user")), orders(5000, Ok("3 orders"))),
        ("One misses the 200 ms deadline", users(80, Ok("Ada")), orders(5000, Ok("3 orders"))),
    ];
    for (id, (story, users, orders)) in (1..).zip(requests) {
        println!("{story}");
        let start = Instant::now();
        match REQUEST_ID.run(id, || checkout(&users, &orders)) {
            Ok(page) => println!("  served in {:.1?}: {page}\n", start.elapsed()),
            Err(error) => println!("  failed in {:.1?}: {error}\n", start.elapsed()),
        }
    }
}
