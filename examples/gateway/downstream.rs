//! A stand-in for the user and order services.

use std::time::Duration;

use crate::stats::Gauge;
use crate::wire::{Request, Response};

#[derive(Default)]
pub struct Downstream {
    pub calls: Gauge,
}

impl Downstream {
    /// Answers in a millisecond, except that `slow`'s orders are late and `broken`'s fail.
    pub fn handle(&self, request: &Request) -> Response {
        let _call = self.calls.enter();
        let (millis, response) = match request.path.rsplit_once('/') {
            Some(("/users", name)) => (1, Response::new(200, format!(r#"{{"name":{name:?}}}"#))),
            Some(("/orders", "slow")) => (300, Response::new(200, "[]")),
            Some(("/orders", "broken")) => (1, Response::new(500, "the database is down")),
            Some(("/orders", _)) => (1, Response::new(200, "[17,42]")),
            _ => (0, Response::new(404, "no such service")),
        };
        _ = loomlet::sleep(Duration::from_millis(millis));
        response
    }
}
