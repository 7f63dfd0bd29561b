//! Ways for a child process to make its own host look poorer than it is. None reaches any other.

use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::{fs, io, mem, ptr};

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter};

#[track_caller]
fn check(status: impl Into<i64>) {
    assert_eq!(status.into(), 0, "{}", io::Error::last_os_error());
}

/// A field of `/proc/self/status`.
pub fn status_kib(name: &str) -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with(name)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

pub fn mappings() -> usize {
    fs::read_to_string("/proc/self/maps").unwrap().lines().count()
}

pub fn mapping_limit() -> usize {
    fs::read_to_string("/proc/sys/vm/max_map_count").unwrap().trim().parse().unwrap()
}

pub fn limit(resource: impl Into<i64>, most: u64) {
    let limit = libc::rlimit { rlim_cur: most, rlim_max: most };
    // SAFETY: `limit` is valid for the call.
    check(unsafe { libc::setrlimit(resource.into() as _, &raw const limit) });
}

pub fn leave_address_space(bytes: u64) {
    limit(libc::RLIMIT_AS, (status_kib("VmSize") << 10) + bytes);
}

/// Confines this thread, and those that it starts, to the core that it is on.
pub fn keep_one_cpu() {
    pin(0);
}

fn pin(thread: libc::pid_t) {
    // SAFETY: all zeros is the empty set, and the size is its own.
    check(unsafe {
        let mut set = mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu() as usize, &mut set);
        libc::sched_setaffinity(thread, size_of_val(&set), &raw const set)
    });
}

/// The directory of the version 1 CPU cgroup that this process is in.
pub fn own_cpu_cgroup() -> PathBuf {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap();
    let own = groups.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        controllers.split(',').any(|name| name == "cpu").then_some(path)
    });
    Path::new("/sys/fs/cgroup/cpu").join(own.expect("this host has no version 1 CPU cgroup"))
}

/// Before Linux 6.13, `MADV_GUARD_INSTALL` was unknown advice.
pub fn kernel_without_guard_regions() {
    const GUARD_INSTALL: u32 = 102;
    refuse(libc::SYS_madvise, Some((2, GUARD_INSTALL)), libc::EINVAL);
    refuse(libc::SYS_process_madvise, Some((3, GUARD_INSTALL)), libc::EINVAL);
}

/// Has new threads fail as they do at `RLIMIT_NPROC`, which itself does not bind root.
pub fn refuse_os_threads() {
    refuse(libc::SYS_clone, None, libc::EAGAIN);
    refuse(libc::SYS_clone3, None, libc::EAGAIN);
}

/// Makes a system call fail on all threads: always, or if the argument at an index has a value.
fn refuse(call: libc::c_long, argument: Option<(usize, u32)>, error: i32) {
    let step = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    let load = |offset: usize| step(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0);
    let skip_unless = |value, steps| step(BPF_JMP | BPF_JEQ, value, steps);
    let arguments = mem::offset_of!(libc::seccomp_data, args);
    let (offset, value) = argument.map_or((0, call as u32), |(at, it)| (arguments + 8 * at, it));
    let mut steps = [
        load(0),
        skip_unless(call as u32, 3),
        load(offset),
        skip_unless(value, 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | error as u32, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_TSYNC);
    // SAFETY: the kernel copies the program during the call.
    unsafe {
        check(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64));
        check(libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program));
    }
}

/// Mappings of one page, which take no memory.
pub struct Mappings(Vec<*mut c_void>);

impl Mappings {
    /// Takes all that the kernel will give.
    pub fn take_all() -> Self {
        let mut pages = Vec::with_capacity(mapping_limit() + 1);
        // Neighbours with the same access would merge.
        for access in [libc::PROT_READ, libc::PROT_EXEC].into_iter().cycle() {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            // SAFETY: the kernel picks an unused range.
            match unsafe { libc::mmap(ptr::null_mut(), 1, access, flags, -1, 0) } {
                libc::MAP_FAILED => break,
                page => pages.push(page),
            }
        }
        Self(pages)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn give_up(&mut self, count: usize) {
        for page in self.0.drain(self.0.len() - count..).rev() {
            // SAFETY: nothing refers to the page.
            check(unsafe { libc::munmap(page, 1) });
        }
    }
}

impl Drop for Mappings {
    fn drop(&mut self) {
        self.give_up(self.len());
    }
}

/// The kernel's flags for the mapping that holds `address`, such as `lo` if it is locked.
pub fn mapping_flags(address: usize) -> Vec<String> {
    let holds_it = |line: &str| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let hex = |text| usize::from_str_radix(text, 16).ok();
        Some((hex(start)?..hex(end)?).contains(&address))
    };
    let smaps = fs::read_to_string("/proc/self/smaps").unwrap();
    let mut lines = smaps.lines().skip_while(|line| holds_it(line) != Some(true));
    let flags = lines.find_map(|line| line.strip_prefix("VmFlags:")).unwrap();
    flags.split_whitespace().map(Into::into).collect()
}

/// Whether memory is behind the page that holds `address`.
pub fn is_resident(address: usize) -> bool {
    let mut state = 0;
    // SAFETY: the call takes an integer, and then writes one byte for the one page.
    let status = unsafe {
        let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
        libc::mincore((address / page * page) as *mut _, 1, &raw mut state)
    };
    status == 0 && state & 1 == 1
}

/// How many times the OS thread with this name has gone to sleep.
pub fn context_switches(name: &str) -> u64 {
    let tasks = fs::read_dir("/proc/self/task").unwrap();
    let mut statuses = tasks.flat_map(|task| fs::read_to_string(task?.path().join("status")));
    let status = statuses.find(|it| it.starts_with(&format!("Name:\t{name}\n"))).unwrap();
    let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
    count.unwrap().trim().parse().unwrap()
}

/// How many CPUs an OS thread may run on. Zero stands for the caller.
pub fn cpu_count(thread: libc::pid_t) -> i32 {
    // SAFETY: all zeros is the empty set, and the size is its own.
    unsafe {
        let mut set = mem::zeroed();
        check(libc::sched_getaffinity(thread, size_of_val(&set), &raw mut set));
        libc::CPU_COUNT(&set)
    }
}

/// Confines the main thread to the core that the caller is on.
pub fn keep_main_thread_on_this_cpu() {
    pin(std::process::id() as libc::pid_t);
}

/// Makes `handler` the action for `signal`, with `masked` blocked while it runs.
pub fn handle(signal: i32, handler: extern "C" fn(i32), flags: i32, masked: &[i32]) {
    // SAFETY: all zeros is a valid `sigaction`, and without `SA_SIGINFO` this is its signature.
    check(unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handler as usize, flags);
        masked.iter().for_each(|&signal| check(libc::sigaddset(&raw mut action.sa_mask, signal)));
        libc::sigaction(signal, &raw const action, ptr::null_mut())
    });
}

pub fn is_blocked(signal: i32) -> bool {
    // SAFETY: all zeros is a valid set, and the call only fills it in.
    unsafe {
        let mut mask = mem::zeroed();
        check(libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &raw mut mask));
        libc::sigismember(&raw const mask, signal) == 1
    }
}

/// Sends a signal to the calling thread.
pub fn raise(signal: i32) {
    // SAFETY: the call takes only an integer.
    check(unsafe { libc::raise(signal) });
}
