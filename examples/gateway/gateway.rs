//! The gateway itself: one page from two lookups.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use loomlet::sync::{Permit, Semaphore};
use loomlet::{ScopedValue, scope, timeout};

use crate::http::Client;
use crate::stats::Stats;
use crate::wire::{Request, Response};

const DEADLINE: Duration = Duration::from_millis(200);

static REQUEST_ID: ScopedValue<u64> = ScopedValue::new();

pub struct Gateway {
    downstream: Client,
    permits: Semaphore,
    pub stats: Stats,
}

impl Gateway {
    pub fn new(downstream: SocketAddr) -> Self {
        let downstream = Client::new(downstream);
        Self { downstream, permits: Semaphore::new(64), stats: Stats::default() }
    }

    pub fn handle(&self, request: &Request) -> Response {
        if !request.is_get {
            return Response::new(400, "only GET is served");
        }
        let (id, name) = (self.stats.next_request_id(), request.path.trim_start_matches('/'));
        let _span = tracing::info_span!("request", id, name).entered();
        let response = match REQUEST_ID.run(id, || timeout(DEADLINE, || self.page(name))) {
            Ok(page) => Response::new(200, page),
            Err(error) if error.kind() == ErrorKind::TimedOut => {
                Response::new(504, error.to_string())
            }
            Err(error) => Response::new(502, error.to_string()),
        };
        tracing::debug!(response.status, response.body, "answered");
        self.stats.count_answer(response.status);
        response
    }

    /// If either lookup fails, or the deadline passes, the other is cancelled.
    fn page(&self, name: &str) -> io::Result<String> {
        // Queueing before the forks means that a waiting request holds one stack, not three.
        let mut first = self.permits.acquire_many(2)?;
        let second = first.split(1).expect("it holds two");
        scope(|s| {
            let user = s.fork(|| self.look_up("users", name, first));
            let orders = s.fork(|| self.look_up("orders", name, second));
            s.join()?;
            Ok(format!(r#"{{"user":{},"orders":{}}}"#, user.join()?, orders.join()?))
        })
    }

    fn look_up(&self, service: &str, name: &str, _permit: Permit<'_>) -> io::Result<String> {
        let _call = self.stats.calls.enter();
        tracing::debug!(service, "calling");
        match self.downstream.get(&format!("/{service}/{name}"), REQUEST_ID.get())? {
            Response { status: 200, body } => Ok(body),
            Response { status, .. } => {
                Err(io::Error::other(format!("{service} answered {status}")))
            }
        }
    }
}
