//! Stack sizes, overflows, and the memory that stacks take.

use std::hint::black_box;

use loomlet::thread::{self, Builder};
use loomlet::{Continuation, spawn};

use crate::common::*;

/// Recurses through at least this many KiB of stack.
fn descend(kib: usize) -> u8 {
    let frame = [1; 1024];
    black_box(&frame);
    if kib == 0 { 0 } else { descend(kib - 1) | black_box(&frame)[kib % 1024] }
}

#[inline(never)]
fn one_huge_frame() -> u8 {
    let frame = std::mem::MaybeUninit::<[u8; 8 << 20]>::uninit();
    black_box(&frame);
    descend(1)
}

#[track_caller]
fn assert_overflowed(exit: Option<Exit>, expected: &[&str]) {
    let Some(exit) = exit else { return };
    assert!(!exit.succeeded && expected.iter().all(|it| exit.stderr.contains(it)), "{exit:?}");
}

#[test]
fn an_overflow_names_the_thread_its_size_and_the_remedy() {
    let cases: [(_, fn() -> u8); 2] = [("deep", || descend(usize::MAX)), ("wide", one_huge_frame)];
    for (name, overflow) in cases {
        let exit = in_child(name, &[], || {
            let builder = Builder::new().name(name).stack_size(256 << 10);
            let runtime = runtime(1);
            let _neighbours = runtime.run(|| [(); 64].map(|()| builder.spawn(thread::park)));
            _ = runtime.run(|| builder.spawn(overflow).unwrap().join());
        });
        assert_overflowed(exit, &[&format!("{name:?}"), "stack of 256 KiB", "LOOMLET_STACK_SIZE"]);
    }
}

#[test]
fn the_stack_size_variable_is_read_as_people_write_it() {
    let sizes = [("262144", 256), ("256k", 256), ("512 KiB", 512), ("4MB", 4096), (" 1.5m ", 1536)];
    for (text, kib) in sizes {
        let overflow = || _ = spawn(|| descend(usize::MAX)).join();
        let exit = in_child(text, &[("LOOMLET_STACK_SIZE", text)], overflow);
        assert_overflowed(exit, &[&format!("stack of {kib} KiB")]);
    }
}

#[test]
fn an_overflow_in_a_continuation_is_named_on_both_kinds_of_thread() {
    let overflow = || {
        let body = |_, ()| descend(usize::MAX);
        _ = Continuation::<(), (), _>::with_stack_size(128 << 10, body).unwrap().run(());
    };
    let expected = ["a continuation", "stack of 128 KiB", "with_stack_size"];
    assert_overflowed(in_child("os", &[], overflow), &expected);
    assert_overflowed(in_child("virtual", &[], || _ = spawn(overflow).join()), &expected);
    let afterwards = in_child("afterwards", &[], || {
        let thread = Builder::new().stack_size(256 << 10).spawn(|| {
            let mut suspended: Continuation = Continuation::new(|it, ()| _ = it.suspend(()));
            suspended.run(()).map(|_| descend(usize::MAX))
        });
        _ = thread.unwrap().join();
    });
    assert_overflowed(afterwards, &["virtual thread", "stack of 256 KiB"]);
}

#[test]
fn a_thread_can_ask_for_a_larger_stack() {
    let thread = Builder::new().stack_size(32 << 20).spawn(|| descend(8 << 10) + one_huge_frame());
    assert_eq!(thread.unwrap().join().unwrap(), 2);
}

#[cfg(target_os = "linux")]
mod memory {
    use loomlet::JoinHandle;
    use loomlet::thread::State;

    use super::*;

    /// Leaves out the pages of the executable, which the kernel may map megabytes at a time.
    fn resident_mib() -> usize {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let line = status.lines().find(|line| line.starts_with("RssAnon")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() >> 10
    }

    #[test]
    fn the_memory_of_a_burst_of_threads_goes_back_to_the_os() {
        passes_alone(&[], || {
            let (runtime, before) = (runtime(2), resident_mib());
            let threads: Vec<JoinHandle<_>> =
                (0..3000).map(|_| runtime.spawn(|| (descend(16), thread::park()))).collect();
            until(|| threads.iter().all(|it| it.thread().state() == State::Waiting));
            assert!(resident_mib() > before + 40);
            threads.iter().for_each(|it| it.thread().unpark());
            let has_shrunk = |_| (std::thread::sleep(100 * MILLI), resident_mib() < before + 12).1;
            assert!((0..100).any(has_shrunk), "{} MiB, from {before}", resident_mib());
        });
    }

    #[test]
    fn the_memory_of_a_burst_of_continuations_goes_back_to_the_os() {
        passes_alone(&[], || {
            let before = resident_mib();
            let suspended = |_| {
                let mut it = Continuation::new(|it, ()| it.suspend(descend(16)));
                it.run(()).map(|_| it).unwrap()
            };
            let burst: Vec<_> = (0..3000).map(suspended).collect();
            assert!(resident_mib() > before + 40);
            drop(burst);
            assert!(resident_mib() < before + 12);
        });
    }
}
