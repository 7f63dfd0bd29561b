//! The call sites whose threads keep blocking their carriers, and so start apart from the rest.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::record::Site;
use super::station::Lane;
use crate::shim::Lock;

#[derive(Default)]
pub(super) struct Quarantine {
    in_force: AtomicBool,
    sites: Lock<Vec<Site>>,
}

impl Quarantine {
    #[inline]
    pub(super) fn is_in_force(&self) -> bool {
        self.in_force.load(Relaxed)
    }

    pub(super) fn lane_of(&self, site: Option<Site>) -> Lane {
        let listed = site.is_some_and(|site| self.sites.lock().contains(&site));
        if listed { Lane::Isolation } else { Lane::General }
    }

    pub(super) fn set(&self, sites: Vec<Site>) {
        self.in_force.store(!sites.is_empty(), Relaxed);
        *self.sites.lock() = sites;
    }
}
