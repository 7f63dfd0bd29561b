//! The limits of the control groups that the process is in, of either version.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};

/// The directories of the process's groups, and of every visible group above them.
#[derive(Debug)]
pub(super) struct Cgroups(Vec<PathBuf>);

impl Cgroups {
    /// Looks in the file system below `root`.
    pub(super) fn find(root: &Path) -> Self {
        let read = |path| read_to_string(root.join(path)).unwrap_or_default();
        let (groups, mounts) = (read("proc/self/cgroup"), read("proc/self/mountinfo"));
        let visible = mounts.lines().filter_map(|mount| locate(mount, &groups));
        let levels = visible.flat_map(|(point, group)| {
            group.ancestors().map(move |level| root.join(point).join(level))
        });
        Self(levels.collect())
    }

    /// The tightest quota of CPU time, in cores, or infinity.
    pub(super) fn cores(&self) -> f64 {
        self.tightest(|group| {
            let share = |quota: Option<f64>, period: Option<f64>| Some(quota? / period?);
            share(number(group, "cpu.max", 0), number(group, "cpu.max", 1)).or_else(|| {
                share(number(group, "cpu.cfs_quota_us", 0), number(group, "cpu.cfs_period_us", 0))
            })
        })
    }

    /// The tightest limit on memory, in bytes, or infinity. Above `memory.high` the kernel throttles
    /// the process, so that is a limit too.
    pub(super) fn memory(&self) -> f64 {
        self.tightest(|group| {
            let files = ["memory.max", "memory.high", "memory.limit_in_bytes"];
            let own = files.into_iter().filter_map(|file| number(group, file, 0));
            own.chain(inherited_memory_limit(group)).reduce(f64::min)
        })
    }

    fn tightest(&self, limit: impl Fn(&Path) -> Option<f64>) -> f64 {
        self.0.iter().filter_map(|group| limit(group)).fold(f64::INFINITY, f64::min)
    }
}

/// For a line of `mountinfo` that shows limits: its mount point, and the process's group below that.
fn locate<'a>(mount: &'a str, groups: &'a str) -> Option<(&'a str, &'a Path)> {
    let (location, kind) = mount.split_once(" - ")?;
    let mut location = location.split(' ').skip(3);
    let (mounted_group, point) = (location.next()?, location.next()?);
    let kind: Vec<_> = kind.split([' ', ',']).collect();
    // Version 2 has one hierarchy, which lists no controller by name.
    let controller = match *kind.first()? {
        "cgroup2" => "",
        "cgroup" => ["cpu", "memory"].into_iter().find(|name| kind.contains(name))?,
        _ => return None,
    };
    let group = groups.lines().find_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        controllers.split(',').any(|name| name == controller).then_some(group)
    })?;
    Some((point.trim_start_matches('/'), Path::new(group).strip_prefix(mounted_group).ok()?))
}

/// Version 1's tightest limit on a group and all those above it, which a container may not see.
fn inherited_memory_limit(group: &Path) -> Option<f64> {
    // Version 2's `memory.stat` has no such field, and is costly to read.
    number(group, "memory.limit_in_bytes", 0)?;
    let stat = read_to_string(group.join("memory.stat")).ok()?;
    field(&stat, "hierarchical_memory_limit ")?.parse().ok()
}

/// The first word after `name`, on the line that starts with it.
pub(super) fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()
}

/// A word of a file, if it is a limit: `max` and `-1` are not.
fn number(group: &Path, file: &str, word: usize) -> Option<f64> {
    let text = read_to_string(group.join(file)).ok()?;
    text.split_whitespace().nth(word)?.parse().ok().filter(|number| *number > 0.0)
}
