//! How much of what the process may use it is using.

use std::fmt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::cgroup::{Cgroups, field};
use crate::platform;

/// The shares of the allowed CPU time and memory that are in use, where 1 means all of it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Load {
    /// CPU time, over the time since the last sample.
    pub cpu: f64,
    /// Memory, at the moment of the sample.
    pub memory: f64,
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CPU {:.1}%, memory {:.1}%", 100.0 * self.cpu, 100.0 * self.memory)
    }
}

/// Measures this process's [`Load`] against what its container allows.
///
/// The allowance of CPU is the cores that it may run on, or the tightest quota of its cgroup and
/// those above it, fractions included. Its resident memory and page tables count against the
/// machine's memory, or the tightest limit, `memory.high` included. Mapped files do not count, as
/// the kernel can take their pages back. Both cgroup versions are read, at every sample, so a resize
/// is followed. On Linux without `/proc`, memory reads as zero. On macOS and Windows the allowance
/// is the whole machine.
///
/// ```
/// let mut sampler = loomlet::executor::ProcessSampler::new();
/// assert!(sampler.sample().memory < 1.0);
/// ```
#[derive(Debug)]
pub struct ProcessSampler {
    root: PathBuf,
    cgroups: Cgroups,
    last: (Instant, Duration),
}

impl ProcessSampler {
    /// A sampler whose first sample covers the time from now.
    pub fn new() -> Self {
        Self::under("/".into())
    }

    fn under(root: PathBuf) -> Self {
        Self { cgroups: Cgroups::find(&root), root, last: clocks() }
    }

    /// The load since the last sample.
    pub fn sample(&mut self) -> Load {
        let now = clocks();
        let (then, used_then) = std::mem::replace(&mut self.last, now);
        let elapsed = (now.0 - then).max(Duration::from_nanos(1));
        let busy_cores = now.1.saturating_sub(used_then).div_duration_f64(elapsed);
        let load = self.load(busy_cores, allowed_cores());
        Load { memory: platform::memory_share().unwrap_or(load.memory), ..load }
    }

    fn load(&self, busy_cores: f64, cores: u32) -> Load {
        let read = |path| std::fs::read_to_string(self.root.join(path)).unwrap_or_default();
        let (status, machine) = (read("proc/self/status"), read("proc/meminfo"));
        let bytes = |text, name| Some(field(text, name)?.parse::<f64>().ok()? * 1024.0);

        // Before Linux 4.5, and in some sandboxes, only the total is given.
        let anonymous = bytes(&status, "RssAnon:").or_else(|| bytes(&status, "VmRSS:"));
        let parts = [anonymous, bytes(&status, "RssShmem:"), bytes(&status, "VmPTE:")];
        let used: f64 = parts.into_iter().flatten().sum();
        let memory = bytes(&machine, "MemTotal:").unwrap_or(f64::INFINITY);
        Load {
            cpu: busy_cores / f64::from(cores).min(self.cgroups.cores()),
            memory: used / memory.min(self.cgroups.memory()),
        }
    }
}

impl Default for ProcessSampler {
    fn default() -> Self {
        Self::new()
    }
}

fn allowed_cores() -> u32 {
    let by_std = || std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
    platform::process_cpu_count().unwrap_or_else(by_std)
}

fn clocks() -> (Instant, Duration) {
    (Instant::now(), Duration::from_nanos(platform::process_cpu_nanos()))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// The load of one busy core and 1 MiB, on a machine with 8 cores, 64 MiB and these files.
    fn load_with(name: &str, files: &[(&str, &str)]) -> (f64, f64) {
        let root = std::env::temp_dir().join(format!("loomlet-{}-{name}", std::process::id()));
        let status = "VmRSS:\t9000 kB\nRssAnon:\t900 kB\nRssFile:\t8000 kB\nRssShmem:\t100 kB\n\
                      VmPTE:\t24 kB\nCpus_allowed:\tffffffff,ffffffff\n";
        let machine = [("proc/self/status", status), ("proc/meminfo", "MemTotal: 65536 kB\n")];
        for (path, text) in machine.iter().chain(files) {
            fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
            fs::write(root.join(path), text).unwrap();
        }
        let load = ProcessSampler::under(root.clone()).load(1.0, 8);
        fs::remove_dir_all(root).unwrap();
        (load.cpu, load.memory)
    }

    #[test]
    fn without_cgroups_the_machine_is_the_limit() {
        assert_eq!(load_with("bare", &[]), (1.0 / 8.0, 1.0 / 64.0));
    }

    #[test]
    fn the_resident_size_counts_where_its_parts_are_not_given() {
        let files = [("proc/self/status", "VmRSS:\t2048 kB\n")];
        assert_eq!(load_with("total", &files).1, 2.0 / 64.0);
    }

    #[test]
    fn the_lower_of_memory_high_and_memory_max_counts() {
        for (high, max, share) in [("2097152", "4194304", 0.5), ("8388608", "4194304", 0.25)] {
            let files = [
                ("proc/self/cgroup", "0::/app\n"),
                ("proc/self/mountinfo", "30 25 0:26 / /cg rw - cgroup2 cgroup2 rw\n"),
                ("cg/app/memory.high", high),
                ("cg/app/memory.max", max),
            ];
            assert_eq!(load_with("high", &files).1, share);
        }
    }

    #[test]
    fn a_version_1_limit_counts_though_its_group_is_above_the_mount() {
        let stat = "rss 4096\nhierarchical_memory_limit 4194304\nhierarchical_memsw_limit 1\n";
        let files = [
            ("proc/self/cgroup", "4:memory:/pod/app\n"),
            ("proc/self/mountinfo", "2 0 0:2 /pod/app /cg rw - cgroup cgroup rw,memory\n"),
            ("cg/memory.limit_in_bytes", "9223372036854771712\n"),
            ("cg/memory.stat", stat),
        ];
        assert_eq!(load_with("hierarchy", &files).1, 0.25);
    }

    #[test]
    fn the_tightest_version_2_limit_counts_wherever_it_is() {
        let files = [
            ("proc/self/cgroup", "0::/pod/app\n"),
            ("proc/self/mountinfo", "30 25 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw\n"),
            ("cg/pod/cpu.max", "250000 100000\n"),
            ("cg/pod/memory.max", "max\n"),
            ("cg/pod/app/cpu.max", "max 100000\n"),
            ("cg/pod/app/memory.max", "4194304\n"),
            ("cg/other/cpu.max", "1000 100000\n"),
        ];
        assert_eq!(load_with("v2", &files), (0.4, 0.25));
    }

    #[test]
    fn version_1_limits_are_found_below_the_root_of_their_mount() {
        let mounts = "1 0 0:1 /docker /cg/cpu rw - cgroup cgroup rw,cpu,cpuacct\n\
                      2 0 0:2 /docker/id /cg/memory rw - cgroup cgroup rw,memory\n";
        let files = [
            ("proc/self/cgroup", "5:cpuset:/\n4:memory:/docker/id\n3:cpu,cpuacct:/docker/id\n"),
            ("proc/self/mountinfo", mounts),
            ("cg/cpu/cpu.cfs_quota_us", "-1\n"),
            ("cg/cpu/cpu.cfs_period_us", "100000\n"),
            ("cg/cpu/id/cpu.cfs_quota_us", "50000\n"),
            ("cg/cpu/id/cpu.cfs_period_us", "100000\n"),
            ("cg/memory/memory.limit_in_bytes", "2097152\n"),
        ];
        assert_eq!(load_with("v1", &files), (2.0, 0.5));
    }
}
