//! The OS threads that can be woken: carriers, and plain threads that have waited in loomlet.
//!
//! Hosts are never freed, only passed on to a later OS thread, so an [`Address`] is always safe to
//! use. Their number is bounded by the most OS threads that were ever in loomlet at once.

use std::ops::Deref;

use crossbeam_utils::CachePadded;

use super::address::Address;
use super::inspect::Requests;
use super::mailbox::Mailbox;
use super::record::Records;
use crate::shim::Lock;

static HOSTS: boxcar::Vec<Host> = boxcar::Vec::new();
static VACANT: Lock<Vec<u32>> = Lock::new(Vec::new());

#[derive(Default)]
pub(crate) struct Host {
    pub(super) mailbox: CachePadded<Mailbox>,
    pub(crate) records: Lock<Records>,
    pub(super) requests: Requests,
}

impl Host {
    #[inline]
    pub(crate) fn get(id: u32) -> Option<&'static Self> {
        HOSTS.get((id as usize).checked_sub(1)?)
    }

    /// Every host there has been.
    pub(crate) fn all() -> impl Iterator<Item = &'static Self> {
        HOSTS.iter().map(|(_, host)| host)
    }
}

/// One OS thread's sole use of a host.
pub(super) struct Lease {
    pub(super) id: u32,
    pub(super) host: &'static Host,
}

impl Lease {
    pub(super) fn new() -> Self {
        let vacant = VACANT.lock().pop();
        let id = vacant.unwrap_or_else(|| HOSTS.push(Host::default()) as u32 + 1);
        assert!(id as usize <= Address::MAX_HOSTS, "over a million OS threads use loomlet at once");
        Self { id, host: Host::get(id).expect("the host was added") }
    }
}

impl Deref for Lease {
    type Target = Host;

    #[inline]
    fn deref(&self) -> &Host {
        self.host
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.mailbox.collect(&mut Vec::new());
        drop(std::mem::take(&mut *self.records.lock()));
        VACANT.lock().push(self.id);
    }
}
