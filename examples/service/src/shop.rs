//! The shop's logic, which knows nothing of HTTP.

use std::time::Duration;

use loomlet::{Backoff, CircuitBreaker, Downstream, Error, scope};

pub struct Product {
    pub name: String,
    pub stock: u32,
}

/// Where the data comes from. Each method makes one attempt.
pub trait Store: Send + Sync {
    /// Gives `None` for an unknown product. That is an answer, so it is not retried.
    fn name(&self, id: i32) -> Result<Option<String>, Error>;

    fn stock(&self, id: i32) -> Result<u32, Error>;
}

pub struct Shop {
    store: Box<dyn Store>,
    catalog: Downstream,
    warehouse: Downstream,
}

impl Shop {
    pub fn new(store: Box<dyn Store>) -> Self {
        Self { store, catalog: downstream("catalog"), warehouse: downstream("warehouse") }
    }

    /// Makes both calls at once. If one fails, or the caller is cancelled, the other is cancelled.
    pub fn product(&self, id: i32) -> Result<Option<Product>, Error> {
        scope(|s| {
            let name = s.fork(|| self.catalog.call(|| self.store.name(id)));
            let stock = s.fork(|| self.warehouse.call(|| self.store.stock(id)));
            let (name, stock) = (name.join()?, stock.join()?);
            Ok(name.map(|name| Product { name, stock }))
        })
    }
}

fn downstream(name: &'static str) -> Downstream {
    Downstream::builder(name)
        .max_concurrency(64)
        .attempt_timeout(Duration::from_millis(400))
        .retry(Backoff::new().attempts(2))
        .circuit_breaker(CircuitBreaker::new())
        .build()
}
