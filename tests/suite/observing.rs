//! Dumps, their signal and panic messages say what is so, and do no harm.

use std::hint::black_box;
use std::sync::{Arc, mpsc};

use loomlet::diagnostics::{self, ThreadDump, ThreadInfo, WaitKind};
use loomlet::sync::{Mutex, Semaphore};
use loomlet::testing::simulate;
use loomlet::thread::{self, Builder, State};
use loomlet::{Runtime, TracePinned, spawn};

use crate::common::*;

fn one_carrier() -> Runtime {
    let builder = Runtime::builder().parallelism(1).max_pool_size(1);
    builder.trace_pinned(TracePinned::Off).build().unwrap()
}

fn has_frame(thread: &ThreadInfo, function: &str) -> bool {
    thread.stack.iter().any(|frame| frame.contains(function))
}

#[inline(never)]
fn wait_at_the_gate(gate: &Semaphore) {
    drop(black_box(gate.acquire()));
}

#[cfg(target_os = "linux")]
mod blocked_in_the_kernel {
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;

    use super::*;

    /// Takes dumps until one shows `function` on a stack, and gives that thread.
    #[track_caller]
    fn thread_in(function: &str, dump: impl Fn() -> ThreadDump) -> ThreadInfo {
        let find = |_| dump().threads.into_iter().find(|thread| has_frame(thread, function));
        (0..200).find_map(find).unwrap_or_else(|| panic!("no {function} in {:#}", dump()))
    }

    /// With a timeout set, any signal would make this fail with `EINTR`.
    #[inline(never)]
    fn read_with_a_timeout(mut socket: UnixStream) -> std::io::Result<usize> {
        socket.set_read_timeout(Some(HOUR))?;
        black_box(socket.read(&mut [0]))
    }

    #[test]
    fn a_dump_shows_the_call_and_does_not_interrupt_it() {
        let (runtime, (near, mut far)) = (one_carrier(), UnixStream::pair().unwrap());
        let reader = runtime.spawn(|| read_with_a_timeout(near));
        let seen = thread_in("read_with_a_timeout", || runtime.dump());
        assert!(seen.is_running && !has_frame(&seen, "loomlet::engine"), "{seen:#?}");
        far.write_all(&[1]).unwrap();
        assert_eq!(reader.join().unwrap().unwrap(), 1);
    }

    #[test]
    fn the_stack_goes_on_from_a_continuation_into_its_thread() {
        #[inline(never)]
        fn run_a_continuation(released: mpsc::Receiver<()>) {
            let body = move |_, ()| receive_from_std(&released);
            black_box(loomlet::Continuation::<(), (), ()>::new(body).run(())).unwrap();
        }
        #[inline(never)]
        fn receive_from_std(released: &mpsc::Receiver<()>) {
            black_box(released.recv().ok());
        }
        let (runtime, (_release, released)) = (one_carrier(), mpsc::channel());
        runtime.spawn(|| run_a_continuation(released));
        let seen = thread_in("receive_from_std", || runtime.dump());
        assert!(has_frame(&seen, "run_a_continuation"), "{seen:#?}");
    }
}

#[test]
fn a_thread_in_a_held_wait_shows_its_stack_and_its_part_in_a_deadlock() {
    static FIRST: Mutex<()> = Mutex::new(());
    static SECOND: Mutex<()> = Mutex::new(());
    #[inline(never)]
    fn lock_while_holding() {
        let _own = FIRST.lock();
        until(|| SECOND.is_locked());
        drop(black_box(thread::hold_carrier(|| SECOND.lock_cancellable())));
    }
    let runtimes = [one_carrier(), one_carrier()];
    let holding = runtimes[0].spawn(lock_while_holding);
    let other = runtimes[1].spawn(|| {
        let _own = SECOND.lock();
        until(|| FIRST.is_locked());
        drop(FIRST.lock_cancellable());
    });
    until(|| [&holding, &other].iter().all(|it| it.thread().state() == State::Waiting));
    let id = holding.thread().id();
    let has_cycle = |dump: &ThreadDump| dump.deadlocks.iter().any(|cycle| cycle.contains(&id));
    let dump = std::iter::repeat_with(diagnostics::dump).take(50).find(has_cycle).unwrap();
    let seen = dump.threads.iter().find(|thread| thread.id == id).unwrap();
    assert!(seen.is_running && has_frame(seen, "lock_while_holding"), "{seen:#?}");
    assert!(dump.to_string().contains("holding its carrier"), "{dump}");
}

#[test]
fn a_waiter_on_a_stuck_carrier_whose_lock_is_free_is_in_no_deadlock() {
    static FIRST: Mutex<()> = Mutex::new(());
    static SECOND: Mutex<()> = Mutex::new(());
    let (stuck, healthy) = (one_carrier(), one_carrier());
    let (_release, released) = mpsc::channel::<()>();
    let gate = Arc::new(Semaphore::new(0));
    let opened = gate.clone();
    let former_holder = healthy.spawn(move || {
        let held = SECOND.lock();
        wait_at_the_gate(&opened);
        drop(held);
        drop(FIRST.lock());
    });
    until(|| SECOND.is_locked());
    let waiter = stuck.spawn(|| drop((FIRST.lock(), SECOND.lock())));
    until(|| waiter.thread().state() == State::Waiting);
    stuck.spawn(move || (gate.add_permits(1), released.recv()));

    let id = former_holder.thread().id();
    let waits_for_lock = |thread: &ThreadInfo| {
        thread.id == id && thread.wait.is_some_and(|wait| wait.kind == WaitKind::Lock)
    };
    let mut dumps = std::iter::repeat_with(diagnostics::dump).take(200);
    let dump = dumps.find(|dump| dump.threads.iter().any(waits_for_lock)).unwrap();
    assert!(!dump.deadlocks.iter().any(|cycle| cycle.contains(&id)), "{dump}");
}

#[test]
fn a_dump_takes_little_of_its_callers_stack() {
    #[inline(never)]
    fn dump_near_the_end() -> ThreadDump {
        let filler = black_box([1_u8; 8 << 10]);
        (diagnostics::dump(), black_box(&filler)).0
    }
    passes_alone(&[], || {
        let small = Builder::new().stack_size(32 << 10).spawn(dump_near_the_end).unwrap();
        let dump = small.join().unwrap();
        assert!(dump.threads.iter().any(|it| has_frame(it, "dump_near_the_end")), "{dump}");
    });
}

#[test]
fn text_puts_the_users_frames_first_and_folds_the_rest() {
    let dump = simulate(0, || {
        Builder::new().name("waiter").spawn(|| wait_at_the_gate(&Semaphore::new(0))).unwrap();
        settle();
        diagnostics::dump()
    });
    let below_waiter = |text: String| -> Vec<String> {
        let lines = text.lines().skip_while(|line| !line.contains("\"waiter\"")).skip(1);
        lines.map(|line| line.trim().to_owned()).collect()
    };
    let folded = below_waiter(format!("{dump}"));
    assert!(folded[0].contains("wait_at_the_gate at "), "{dump}");
    assert!(folded[1].starts_with("calls ") && folded[1].contains(" in loomlet"), "{dump}");
    assert!(!below_waiter(format!("{dump:#}"))[0].contains("wait_at_the_gate"), "{dump:#}");
}

#[cfg(unix)]
#[test]
fn the_dump_signal_does_not_end_a_process_that_has_no_runtime_yet() {
    let exit = in_child("early", &[("LOOMLET_DUMP_SIGNAL", "USR2")], || {
        signal_hook::low_level::raise(signal_hook::consts::SIGUSR2).unwrap();
    });
    let exit = exit.unwrap();
    assert!(exit.succeeded && exit.stderr.contains("no runtime has started"), "{exit:?}");
}

mod panic_messages {
    use super::*;

    const SPAWN_LINE: u32 = line!() + 2;
    fn panic_in_a_named_thread() {
        let named = Builder::new().name("billing\n7").spawn(|| panic!("out of stock"));
        assert!(named.unwrap().join().is_err());
    }

    #[test]
    fn name_the_virtual_thread_and_the_line_that_spawned_it() {
        let exit = in_child("named", &[], panic_in_a_named_thread).unwrap();
        let thread = format!(r#""billing\n7", spawned at {}:{SPAWN_LINE}:"#, file!());
        assert!(exit.stderr.contains("out of stock") && exit.stderr.contains(&thread), "{exit:?}");
    }

    #[test]
    fn are_left_to_a_hook_that_replaces_them_and_kept_for_one_that_adds_to_them() {
        for (case, calls_previous) in [("replaces", false), ("adds", true)] {
            let exit = in_child(case, &[], || {
                let previous = std::panic::take_hook();
                std::panic::set_hook(Box::new(move |info| {
                    eprintln!("my hook");
                    if calls_previous {
                        previous(info);
                    }
                }));
                panic_in_a_named_thread();
            });
            let Some(exit) = exit else { continue };
            assert!(exit.succeeded && exit.stderr.contains("my hook"), "{exit:?}");
            assert_eq!(exit.stderr.contains("billing"), calls_previous, "{exit:?}");
        }
    }

    #[test]
    fn give_a_hint_for_a_known_cause() {
        let exit = in_child("hint", &[], || {
            let borrow_twice = || {
                let cell = std::cell::RefCell::new(());
                drop((cell.borrow_mut(), cell.borrow_mut()));
            };
            assert!(spawn(borrow_twice).join().is_err());
        });
        let exit = exit.unwrap();
        assert!(exit.stderr.contains("help: ") && exit.stderr.contains("per_thread!"), "{exit:?}");
    }
}
