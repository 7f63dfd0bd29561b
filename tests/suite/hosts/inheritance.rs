//! What OS threads and child processes inherit from the thread that starts them.

use std::time::Duration;

use loomlet::VCompletableFuture;

use super::*;

fn timer_slack() -> i32 {
    // SAFETY: the call takes only an integer.
    unsafe { libc::prctl(libc::PR_GET_TIMERSLACK) }
}

#[test]
fn threads_keep_the_timer_slack_that_their_children_will_inherit() {
    passes_alone(&[], || {
        let usual = timer_slack();
        let sleep_and_check = move || {
            for micros in [5, 20, 40, 2000] {
                sleep(Duration::from_micros(micros)).unwrap();
                assert_eq!(timer_slack(), usual);
            }
            assert_eq!(blocking(timer_slack).unwrap(), usual);
        };
        spawn(sleep_and_check).join().unwrap();
        sleep_and_check();
    });
}

/// Has the caller start one of each of the OS threads that serve the whole process.
fn start_shared_threads() {
    blocking(|| ()).unwrap();
    UnixStream::pair().unwrap();
    let (_promise, never) = VCompletableFuture::<()>::pending();
    never.or_timeout(MILLI).join().unwrap_err();
}

/// The library's OS threads, each with how many CPUs it may run on.
fn cpus_by_thread() -> Vec<(String, i32)> {
    let read = |task: std::io::Result<fs::DirEntry>| {
        let task = task.ok()?;
        let name = fs::read_to_string(task.path().join("comm")).ok()?;
        let id = task.file_name().to_str()?.parse().ok()?;
        Some((name.strip_prefix("loomlet-")?.trim().to_owned(), setup::cpu_count(id)))
    };
    fs::read_dir("/proc/self/task").unwrap().filter_map(read).collect()
}

/// Checks that all but `pinned` have this many CPUs, once there are `at_least` of them.
#[track_caller]
fn assert_cpus(cpus: i32, at_least: usize, pinned: &str) {
    eventually("the threads have their names", || cpus_by_thread().len() >= at_least);
    let threads = cpus_by_thread();
    let is_right = |(name, count): &(String, i32)| *count == if name == pinned { 1 } else { cpus };
    assert!(threads.iter().all(is_right), "{threads:?}");
}

#[test]
fn threads_that_a_pinned_carrier_starts_are_not_pinned() {
    passes_alone(&[], || {
        let cpus = setup::cpu_count(0);
        let builder = Runtime::builder().parallelism(1).max_pool_size(1);
        let runtime = builder.around_carrier(|run| (setup::keep_one_cpu(), run()).1).build();
        runtime.as_ref().unwrap().run(start_shared_threads);
        assert_cpus(cpus, 5, "0");
    });
}

#[test]
fn threads_that_a_pinned_os_thread_happens_to_start_are_not_pinned() {
    passes_alone(&[], || {
        let cpus = setup::cpu_count(0);
        setup::keep_one_cpu();
        start_shared_threads();
        assert_cpus(cpus, 5, "");
        assert_eq!(setup::cpu_count(0), 1);
        assert_eq!(runtime(1).run(|| setup::cpu_count(0)), 1, "a runtime is confined on purpose");
    });
}

#[test]
fn new_threads_do_not_escape_when_the_whole_process_is_confined() {
    passes_alone(&[], || {
        let on_pool = runtime(1).run(|| {
            setup::keep_one_cpu();
            setup::keep_main_thread_on_this_cpu();
            blocking(|| setup::cpu_count(0))
        });
        assert_eq!(on_pool.unwrap(), 1);
    });
}
