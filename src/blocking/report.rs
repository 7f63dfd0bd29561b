//! Telling the user that a call has to queue because its pool is full.

use std::collections::BTreeSet;
use std::io::Write;

use super::pool::{Limit, Pool};
use crate::engine::Site;
use crate::platform::OsMutex;

static REPORTED: OsMutex<BTreeSet<(Site, Limit)>> = OsMutex::new(BTreeSet::new());

/// Prints to standard error, once for each site and limit.
#[cold]
pub(super) fn pool_is_full(pool: &Pool, limit: Limit, site: Site) {
    if !REPORTED.lock().insert((site, limit)) {
        return;
    }
    let cause = match limit {
        Limit::Active => format!(
            "it runs {} calls at once. Give slow calls a timeout of their own, or limit them with \
             a `Semaphore` so that they leave room for others",
            pool.max_active
        ),
        Limit::Threads => format!(
            "it is at its ceiling of {} OS threads, most of which wait through loomlet. If they \
             wait for calls that are queued, none will end. Move those waits out of `blocking`",
            pool.max_threads
        ),
    };
    let report = format!(
        "loomlet: the call at {site} is queued because the pool {} is full: {cause}.\n",
        pool.name
    );
    _ = std::io::stderr().write_all(report.as_bytes());
}
