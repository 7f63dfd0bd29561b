//! The call sites whose threads keep blocking their carriers, and so start apart from the rest.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::engine::carrier::remote::Lane;
use crate::engine::observe::status::Site;
use crate::shim::SpinLock;

#[derive(Default)]
pub(crate) struct Quarantine {
    in_force: AtomicBool,
    /// Each with how many of its threads have started apart since the last [`set`](Self::set).
    sites: SpinLock<Vec<(Site, u32)>>,
}

impl Quarantine {
    #[inline]
    pub(crate) fn is_in_force(&self) -> bool {
        self.in_force.load(Relaxed)
    }

    /// Where a thread belongs that a carrier of lane `here` is about to start.
    pub(crate) fn lane_of(&self, site: Option<Site>, here: Lane) -> Lane {
        let mut sites = self.sites.lock();
        let Some((_, starts)) = sites.iter_mut().find(|(listed, _)| Some(*listed) == site) else {
            return Lane::General;
        };
        *starts = starts.saturating_add(u32::from(here == Lane::Isolation));
        Lane::Isolation
    }

    /// Replaces the sites, and gives the previous ones with their counts of starts.
    pub(crate) fn set(&self, sites: Vec<Site>) -> Vec<(Site, u32)> {
        self.in_force.store(!sites.is_empty(), Relaxed);
        let sites = sites.into_iter().map(|site| (site, 0)).collect();
        std::mem::replace(&mut self.sites.lock(), sites)
    }
}
