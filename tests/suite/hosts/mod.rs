//! Linux hosts that are odd, or have run out of something. Each is set up in a child process.
#![cfg(target_os = "linux")]
#![allow(unsafe_code)]

mod crashes;
mod inheritance;
mod locked_memory;
mod setup;
mod trimming;

use std::fs::{self, File};
use std::hint::black_box;
use std::io::{Read, Write};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

use loomlet::continuation::Step;
use loomlet::net::{TcpListener, TcpStream, UnixStream};
use loomlet::sync::Semaphore;
use loomlet::thread::{self, Builder};
use loomlet::{
    CancelReason, Continuation, Error, JoinHandle, Runtime, blocking, channel, scope, sleep, spawn,
};

use crate::common::*;

/// A thread that starts before the trouble, and must go on through it.
struct Bystander(Arc<AtomicUsize>);

impl Bystander {
    fn on(runtime: &Runtime) -> Self {
        let ticks = Arc::new(AtomicUsize::new(0));
        let bystander = Self(ticks.clone());
        runtime.spawn(move || {
            while sleep(MILLI).is_ok() {
                ticks.fetch_add(1, SeqCst);
            }
        });
        bystander.goes_on();
        bystander
    }

    fn goes_on(&self) {
        let before = self.0.load(SeqCst);
        until(|| self.0.load(SeqCst) > before + 2);
    }
}

/// Threads that hold a stack each until they are released.
struct Parked {
    gate: Arc<Semaphore>,
    threads: Vec<JoinHandle<()>>,
}

impl Parked {
    /// Returns once each has parked or failed.
    fn on(runtime: &Runtime, count: usize) -> Self {
        let gate = Arc::new(Semaphore::new(0));
        let wait = |gate: Arc<Semaphore>| runtime.spawn(move || drop(gate.acquire().unwrap()));
        let threads: Vec<_> = (0..count).map(|_| wait(gate.clone())).collect();
        let failed = || threads.iter().filter(|thread| thread.is_finished()).count();
        while gate.queue_length() + failed() < count {
            sleep(MILLI).unwrap();
        }
        Self { gate, threads }
    }

    /// Returns how many ran. The others must say why they did not.
    fn release(self) -> usize {
        self.gate.add_permits(self.threads.len());
        let outcomes = self.threads.into_iter().map(JoinHandle::join);
        outcomes.filter(|outcome| outcome.as_ref().map_err(assert_no_stack).is_ok()).count()
    }
}

fn assert_no_stack(error: &Error) {
    assert!(matches!(error, Error::Cancelled(it) if it.reason() == CancelReason::NoStack));
    assert!(error.to_string().contains("address-space or mapping limit"), "{error}");
}

/// Two carriers, whose stacks take few page tables.
fn small_stacks() -> Runtime {
    Runtime::builder().parallelism(2).max_pool_size(2).stack_size(64 << 10).build().unwrap()
}

/// An address near the caller's frame.
#[inline(never)]
fn stack_address() -> usize {
    let local = 0_u8;
    std::ptr::from_ref(black_box(&local)).addr()
}

/// Calls `f` at least `kib` KiB down the stack, and checks that the frames above are intact after it.
#[inline(never)]
fn at_depth<R>(kib: usize, f: &dyn Fn() -> R) -> R {
    let mut frame = [kib | 1; 128];
    black_box(&mut frame);
    let result = if kib == 0 { f() } else { at_depth(kib - 1, f) };
    assert_eq!(black_box(&frame), &[kib | 1; 128]);
    result
}

/// The address that a continuation yields next, unless it ends.
fn resume(continuation: &mut Continuation<(), usize>) -> Option<usize> {
    if let Step::Yielded(address) = continuation.run(()).unwrap() { Some(address) } else { None }
}

/// Blocks until `condition` holds, and fails if that takes half a minute.
#[track_caller]
fn eventually(what: &str, condition: impl Fn() -> bool) {
    let holds = |_| condition() || (std::thread::sleep(20 * MILLI), false).1;
    assert!((0..1500).any(holds), "this never happened: {what}");
}

/// Runs `f` in a child on this kernel, and in another as on one without guard regions.
#[track_caller]
fn on_both_kernels(f: impl Fn()) {
    let old = || (setup::kernel_without_guard_regions(), f()).1;
    for exit in [in_child("new", &[], &f), in_child("old", &[], old)].into_iter().flatten() {
        assert!(exit.succeeded, "{}{}", exit.stdout, exit.stderr);
    }
}

#[test]
fn without_address_space_new_threads_fail_and_the_rest_go_on() {
    on_both_kernels(|| {
        let runtime = runtime(2);
        let bystander = Bystander::on(&runtime);
        setup::leave_address_space(512 << 20);
        let parked = Parked::on(&runtime, 2000);
        bystander.goes_on();
        let mut large: Continuation = Continuation::with_stack_size(1 << 30, |_, ()| ()).unwrap();
        assert!(large.run(()).unwrap_err().to_string().contains("no stack"));
        assert!((50..500).contains(&parked.release()));

        let nested = |gate: &Semaphore| {
            scope(|s| {
                (0..2000).for_each(|_| _ = s.fork(|| Ok::<_, Error>(gate.acquire()?.count())));
                Ok(())
            })
        };
        assert_no_stack(&runtime.run(|| nested(&Semaphore::new(0))).unwrap_err());
        assert_eq!(Parked::on(&runtime, 1).release(), 1);
    });
}

#[test]
fn a_thread_that_waits_for_a_stack_gets_the_next_free_one_on_a_busy_carrier() {
    /// Holds the reserve stack, if it is dropped there.
    struct Lingers(Arc<Semaphore>);
    impl Drop for Lingers {
        fn drop(&mut self) {
            _ = self.0.acquire();
        }
    }
    passes_alone(&[], || {
        let runtime = runtime(1);
        runtime.run(|| {
            let first = spawn(thread::park);
            until(|| first.thread().state() == thread::State::Waiting);
            setup::leave_address_space(256 << 20);
            let parked = Parked::on(&runtime, 500);
            let gate = Arc::new(Semaphore::new(0));
            let lingers = Lingers(gate.clone());
            spawn(move || drop(lingers));
            until(|| gate.queue_length() == 1);
            let starved = spawn(|| ());
            until(|| runtime.metrics().queued == 0);
            assert!(!starved.is_finished());

            first.thread().unpark();
            let has_run = (0..100_000).any(|_| (loomlet::yield_now(), starved.is_finished()).1);
            gate.add_permits(1);
            parked.release();
            assert!(has_run && starved.join().is_ok());
        });
    });
}

#[test]
fn stacks_leave_address_space_for_the_heap() {
    passes_alone(&[], || {
        let runtime = runtime(1);
        // Its OS threads reserve their heaps as they first work.
        Bystander::on(&runtime);
        setup::leave_address_space(256 << 20);
        let parked = Parked::on(&runtime, 500);
        black_box(Vec::<u8>::with_capacity(100 << 20));
        assert!(parked.release() < 500);
    });
}

#[test]
fn without_mappings_threads_run_or_say_why_not() {
    on_both_kernels(|| {
        let runtime = small_stacks();
        let bystander = Bystander::on(&runtime);
        let earlier = Parked::on(&runtime, 4);
        let taken = setup::Mappings::take_all();
        Parked::on(&runtime, 100).release();
        bystander.goes_on();
        assert_eq!(earlier.release(), 4);
        drop(taken);
        assert_eq!(Parked::on(&runtime, 200).release(), 200);
    });
}

#[test]
fn guards_do_not_keep_the_last_mappings() {
    passes_alone(&[], || {
        setup::kernel_without_guard_regions();
        let runtime = runtime(1);
        let mut taken = setup::Mappings::take_all();
        taken.give_up(1000);
        let parked = Parked::on(&runtime, 2000);
        assert!(setup::Mappings::take_all().len() > 100);
        assert_eq!(parked.release(), 2000);
    });
}

/// A new OS thread maps more memory once it runs, and std aborts if that fails.
#[test]
fn an_os_thread_that_would_not_fit_is_refused_before_it_starts() {
    passes_alone(&[], || {
        let runtime = runtime(1);
        runtime.run(|| ());
        let mut taken = setup::Mappings::take_all();
        let works = |_: &usize| (taken.give_up(1), runtime.run(|| blocking(|| ())).is_ok()).1;
        assert!((0..100).find(works).unwrap() > 0);
    });
}

#[test]
fn without_os_threads_what_needs_one_says_so() {
    passes_alone(&[], || {
        let builder = Runtime::builder().parallelism(1).pin_threshold(MILLI);
        let runtime = builder.build().unwrap();
        let bystander = Bystander::on(&runtime);
        setup::refuse_os_threads();

        let refused = runtime.run(|| blocking(|| ())).unwrap_err();
        assert_eq!(refused.reason(), CancelReason::NoOsThread);
        let messages = [
            refused.to_string(),
            Runtime::builder().build().unwrap_err().to_string(),
            UnixStream::pair().unwrap_err().to_string(),
            misuse(|| spawn(|| ())),
        ];
        messages.iter().for_each(|it| assert!(it.contains("no OS thread"), "{it}"));

        // No spare can stand in for this one, so the next waits its turn. The stall still counts.
        let (release, released) = mpsc::channel();
        let stuck = runtime.spawn(move || released.recv().unwrap());
        let next = runtime.spawn(|| 7);
        until(|| runtime.metrics().pin_events > 0);
        release.send(1).unwrap();
        assert_eq!(stuck.join().unwrap() + next.join().unwrap(), 8);
        assert_eq!(Parked::on(&runtime, 100).release(), 100);
        let (_promise, never) = loomlet::VCompletableFuture::<()>::pending();
        let overdue = runtime.run(|| never.or_timeout(MILLI).join());
        assert!(matches!(overdue, Err(Error::Cancelled(it)) if it.is_timeout()));
        bystander.goes_on();
    });
}

#[test]
fn without_descriptors_open_sockets_work_and_new_ones_fail() {
    passes_alone(&[], || {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let _queued = TcpStream::connect(address).unwrap();
        let (mut near, mut far) = UnixStream::pair().unwrap();
        setup::limit(libc::RLIMIT_NOFILE, 64);
        let mut files: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();

        let runtime = runtime(2);
        let echo = runtime.spawn(move || std::io::copy(&mut &far, &mut &far).and(far.flush()));
        until(|| echo.thread().state() == thread::State::Waiting);
        runtime.run(|| {
            let mut reply = [0; 2];
            near.write_all(b"hi").and_then(|()| near.read_exact(&mut reply)).unwrap();
            assert_eq!(&reply, b"hi");
            let failures = [
                listener.accept().unwrap_err(),
                TcpStream::connect(address).unwrap_err(),
                loomlet::fs::read("/dev/null").unwrap_err(),
            ];
            assert_eq!(failures.map(|error| error.raw_os_error()), [Some(libc::EMFILE); 3]);
        });
        assert_eq!(
            runtime.dump().threads.iter().filter(|it| it.id == echo.thread().id()).count(),
            1
        );
        files.truncate(8);
        runtime.run(|| listener.accept()).unwrap();
        drop(near);
        echo.join().unwrap().unwrap();
    });
}

fn recurse(depth: u64) -> u64 {
    if black_box(depth) == u64::MAX { 0 } else { black_box(recurse(depth + 1)) }
}

/// Parks many threads, and then has the first of them overflow.
fn park_and_overflow(count: usize, has_guard_regions: bool) {
    let exit = in_child(&has_guard_regions.to_string(), &[], || {
        if !has_guard_regions {
            setup::kernel_without_guard_regions();
        }
        let runtime = small_stacks();
        let builder = Builder::new().name("oldest");
        let oldest = runtime.run(|| builder.spawn(|| (thread::park(), recurse(0)))).unwrap();
        until(|| oldest.thread().state() == thread::State::Waiting);
        let parked = Parked::on(&runtime, count);
        let mappings = setup::mappings();
        assert!(mappings < setup::mapping_limit() / 2 + 1000, "{mappings} mappings");
        assert!(has_guard_regions || mappings > 10_000, "{mappings} mappings");
        assert!(setup::status_kib("VmRSS") + setup::status_kib("VmPTE") < 1_000_000);
        println!("{} ran", parked.release());
        oldest.thread().unpark();
        _ = oldest.join();
    });
    let Some(exit) = exit else { return };
    assert!(exit.stdout.contains(&format!("{count} ran")), "{exit:?}");
    let is_named = ["\"oldest\"", "stack of 64 KiB"].iter().all(|it| exit.stderr.contains(it));
    assert!(!exit.succeeded && is_named, "{exit:?}");
}

#[test]
fn without_guard_regions_a_thread_gets_its_guard_back_before_it_runs() {
    park_and_overflow(20_000, false);
}

#[test]
#[ignore = "takes most of a gigabyte"]
fn a_hundred_thousand_threads_park_within_the_mapping_limit() {
    park_and_overflow(100_000, false);
    park_and_overflow(100_000, true);
}

#[test]
fn without_guard_regions_a_burst_gives_back_its_memory_and_mappings() {
    passes_alone(&[], || {
        setup::kernel_without_guard_regions();
        let runtime = runtime(2);
        let (kib, mappings) = (setup::status_kib("RssAnon"), setup::mappings());
        let parked = Parked::on(&runtime, 6000);
        assert!(
            setup::status_kib("RssAnon") > kib + 24_000 && setup::mappings() > mappings + 10_000
        );
        assert_eq!(parked.release(), 6000);
        let has_shrunk = |_| {
            sleep(100 * MILLI).unwrap();
            setup::status_kib("RssAnon") < kib + 12_000 && setup::mappings() < mappings + 6000
        };
        assert!((0..200).any(has_shrunk), "{} mappings", setup::mappings());
    });
}

#[test]
fn stacks_opt_out_of_huge_pages() {
    if Path::new("/sys/kernel/mm/transparent_hugepage").exists() {
        let flags = || setup::mapping_flags(stack_address());
        passes_alone(&[], || assert!(spawn(flags).join().unwrap().contains(&"nh".into())));
    }
}

/// How many carriers a runtime gets by default.
fn default_parallelism() -> usize {
    Runtime::builder().build().unwrap().parallelism()
}

#[test]
fn one_cpu_gets_one_carrier_and_can_run_many() {
    passes_alone(&[], || {
        setup::keep_one_cpu();
        assert_eq!(default_parallelism(), 1);
        let (sender, receiver) = channel::bounded(1);
        let runtime = runtime(4);
        for sender in vec![sender; 8] {
            runtime.spawn(move || (0..100).try_for_each(|n| sender.send(blocking(|| n).unwrap())));
        }
        assert_eq!(std::iter::from_fn(|| receiver.recv().ok()).sum::<u32>(), 8 * 4950);
    });
}

#[test]
#[ignore = "needs two cores, and the right to make a version 1 cgroup"]
fn the_default_parallelism_follows_the_tightest_cpu_quota() {
    for level in ["outer", "outer/inner"] {
        let groups = setup::own_cpu_cgroup().join(format!("loomlet-test-{}", std::process::id()));
        let exit = in_child(level, &[("GROUPS_AT", groups.to_str().unwrap())], || {
            let groups = std::env::var("GROUPS_AT").unwrap();
            let path = |below: &str| Path::new(&groups).join(below);
            fs::create_dir_all(path("outer/inner")).unwrap();
            fs::write(path("outer/inner/cgroup.procs"), std::process::id().to_string()).unwrap();
            assert!(default_parallelism() > 1);

            let one_core = fs::read(path("cpu.cfs_period_us")).unwrap();
            fs::write(path(level).join("cpu.cfs_quota_us"), one_core).unwrap();
            assert_eq!(default_parallelism(), 1);
            assert_eq!(runtime(3).parallelism(), 3);
        });
        let Some(exit) = exit else { continue };
        ["outer/inner", "outer", ""].iter().for_each(|it| _ = fs::remove_dir(groups.join(it)));
        assert!(exit.succeeded, "{}{}", exit.stdout, exit.stderr);
    }
}

#[test]
fn the_process_exits_while_threads_compute_wait_and_block() {
    let exit = in_child("exit", &[("LOOMLET_PARALLELISM", "3")], || {
        static BEGUN: AtomicUsize = AtomicUsize::new(0);
        let forever: [fn(); 4] = [
            || until(|| false),
            || _ = sleep(HOUR),
            || _ = blocking(|| std::thread::sleep(HOUR)),
            || std::thread::sleep(HOUR),
        ];
        for work in forever {
            spawn(move || (BEGUN.fetch_add(1, SeqCst), work()));
        }
        until(|| BEGUN.load(SeqCst) == forever.len());
    });
    assert!(exit.as_ref().is_some_and(|exit| exit.succeeded), "{exit:?}");
}
