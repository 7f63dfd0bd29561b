//! Processes that call `mlockall`.

use super::*;

/// Locks, and returns false if this process may not lock as much as its stacks span.
fn lock_all(flags: i32) -> bool {
    const CAP_IPC_LOCK: u64 = 1 << 14;
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let rights = status.lines().find_map(|line| line.strip_prefix("CapEff:")).unwrap();
    let may_lock = u64::from_str_radix(rights.trim(), 16).unwrap() & CAP_IPC_LOCK != 0;
    // SAFETY: the call takes only an integer.
    may_lock && unsafe { libc::mlockall(flags) } == 0
}

#[test]
fn stacks_are_locked_page_by_page_whenever_the_process_locks_its_memory() {
    let both = libc::MCL_CURRENT | libc::MCL_FUTURE;
    for (flags, earlier) in [(both, 0), (both, 300), (both | libc::MCL_ONFAULT, 300)] {
        let exit = in_child(&format!("{flags} after {earlier}"), &[], || {
            let started = (earlier > 0).then(|| runtime(1));
            let _earlier = started.as_ref().map(|runtime| Parked::on(runtime, earlier));
            if !lock_all(flags) {
                return println!("NOT TESTED: this process may not lock its memory");
            }
            let runtime = started.unwrap_or_else(|| runtime(1));
            let parked = Parked::on(&runtime, 600);
            assert!(setup::status_kib("RssAnon") < 60_000, "{}", setup::status_kib("RssAnon"));
            let deep = runtime.run(|| at_depth(500, &stack_address));
            assert!(setup::mapping_flags(deep).contains(&"lo".into()));
            assert!(setup::mappings() < 300);
            assert_eq!(parked.release(), 600);
            if flags & libc::MCL_ONFAULT != 0 {
                eventually("a trim", || !setup::is_resident(deep));
            }
            _ = runtime.spawn(|| recurse(0)).join();
        });
        if let Some(exit) = exit.filter(|exit| !exit.stdout.contains("NOT TESTED")) {
            assert!(exit.stderr.contains("has overflowed its stack"), "{exit:?}");
        }
    }
}
