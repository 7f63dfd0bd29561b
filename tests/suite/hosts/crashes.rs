//! Signal handlers that the program has of its own, and core files.

use std::sync::atomic::AtomicBool;

use super::*;

/// Whether `SIGSEGV`, and `SIGUSR1`, were blocked in the last call of [`note_mask`].
static WERE_BLOCKED: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];

extern "C" fn note_mask(_: i32) {
    WERE_BLOCKED[0].store(setup::is_blocked(libc::SIGSEGV), SeqCst);
    WERE_BLOCKED[1].store(setup::is_blocked(libc::SIGUSR1), SeqCst);
}

fn is_in_core_files(address: usize) -> bool {
    !setup::mapping_flags(address).contains(&"dd".into())
}

#[test]
fn an_earlier_handler_runs_with_its_own_flags_and_mask() {
    passes_alone(&[], || {
        setup::handle(libc::SIGSEGV, note_mask, libc::SA_NODEFER, &[libc::SIGUSR1]);
        setup::handle(libc::SIGBUS, note_mask, 0, &[libc::SIGSEGV]);
        let mask_in_handler = |signal| {
            setup::raise(signal);
            WERE_BLOCKED.each_ref().map(|it| it.load(SeqCst))
        };
        let check = || {
            assert_eq!(mask_in_handler(libc::SIGSEGV), [false, true]);
            assert_eq!(mask_in_handler(libc::SIGBUS), [true, false]);
        };
        check();
        runtime(1).run(|| {
            check();
            assert!(!is_in_core_files(stack_address()), "a fault that is survived leaves no trace");
        });
        check();
    });
}

#[test]
fn an_earlier_handler_for_one_use_runs_once() {
    let exit = in_child("once", &[], || {
        setup::limit(libc::RLIMIT_CORE, 0);
        setup::handle(libc::SIGSEGV, note_mask, libc::SA_RESETHAND, &[]);
        runtime(1).run(|| (setup::raise(libc::SIGSEGV), println!("survived the first")));
        setup::raise(libc::SIGSEGV);
    });
    let exit = exit.unwrap();
    assert!(!exit.succeeded && exit.stdout.contains("survived the first"), "{exit:?}");
}

/// signal-hook calls the handler that it replaces.
#[test]
fn a_later_handler_can_survive_the_signal_of_a_crash() {
    passes_alone(&[], || {
        let (runtime, has_come) = (runtime(1), Arc::new(AtomicBool::new(false)));
        signal_hook::flag::register(libc::SIGABRT, has_come.clone()).unwrap();
        runtime.run(|| setup::raise(libc::SIGABRT));
        assert!(has_come.load(SeqCst));
    });
}

/// Starts a runtime whose one thread keeps its carrier for good, with `marker` on its stack.
fn stick_a_carrier(marker: u8) -> usize {
    let runtime = std::mem::ManuallyDrop::new(runtime(1));
    let (sender, address) = mpsc::channel();
    runtime.spawn(move || {
        with_marker(marker, || (sender.send(stack_address()), std::thread::sleep(HOUR)))
    });
    address.recv().unwrap()
}

/// Runs `f` with a run of 256 of these bytes on the stack, and nowhere else.
fn with_marker<R>(marker: u8, f: impl FnOnce() -> R) -> R {
    let run = [black_box(marker); 256];
    (black_box(&run), f(), black_box(&run)).1
}

#[test]
fn an_abort_puts_only_the_running_stacks_in_the_core_file() {
    passes_alone(&[], || {
        setup::handle(libc::SIGABRT, note_mask, 0, &[]);
        let crashing = runtime(1);
        let mut running = vec![stick_a_carrier(0)];
        crashing.run(|| {
            let (sender, address) = channel::bounded(1);
            spawn(move || (sender.send(stack_address()), sleep(HOUR)));
            let parked = address.recv().unwrap();
            running.push(stack_address());
            assert!(!running.iter().any(|&it| is_in_core_files(it)));
            let mut aborts: Continuation<(), usize, ()> = Continuation::new(|it, ()| {
                setup::raise(libc::SIGABRT);
                _ = it.suspend(stack_address());
            });
            running.extend(resume(&mut aborts));
            assert!(running.iter().all(|&it| is_in_core_files(it)) && !is_in_core_files(parked));
        });
    });
}

#[test]
#[ignore = "needs the kernel to write core files to the working directory"]
fn a_core_file_is_small_and_has_the_running_stacks() {
    let crashes: [(&str, fn()); 4] = [
        ("abort", || std::process::abort()),
        ("overflow", || _ = recurse(0)),
        ("illegal", || setup::raise(libc::SIGILL)),
        // SAFETY: no program maps this address, so the process ends before the call returns.
        ("fault", || unsafe { _ = libc::strlen(black_box(std::ptr::dangling())) }),
    ];
    for (name, crash) in crashes {
        let folder = TempPath::new();
        let exit = in_child(name, &[("FOLDER", folder.to_str().unwrap())], || {
            let folder = std::env::var("FOLDER").unwrap();
            fs::create_dir(&folder).and_then(|()| std::env::set_current_dir(folder)).unwrap();
            setup::limit(libc::RLIMIT_CORE, 1 << 30);
            let crashing = runtime(1);
            let _parked = Parked::on(&crashing, 2000);
            stick_a_carrier(0xA1);
            crashing.run(|| with_marker(0xB2, crash));
        });
        let Some(exit) = exit else { continue };
        let file = fs::read_dir(&*folder).unwrap().next();
        let core = file.map(|file| fs::read(file.unwrap().path()).unwrap());
        fs::remove_dir_all(&*folder).unwrap();
        let core = core.unwrap_or_else(|| panic!("{name} left no core file: {exit:?}"));
        assert!(core.len() < 500 << 20, "{name}: {} MiB", core.len() >> 20);
        for marker in [0xA1, 0xB2] {
            assert!(core.chunks(128).any(|chunk| chunk == [marker; 128]), "{name}: {marker:x}");
        }
    }
}
