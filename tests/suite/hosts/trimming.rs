//! Memory follows what is live: stacks give back the pages and page tables that they no longer use.

use std::sync::atomic::AtomicBool;

use super::*;

/// Goes `kib` KiB down the stack and comes back, and returns an address from down there.
fn visit_depth(kib: usize) -> usize {
    at_depth(kib, &stack_address)
}

fn park_until(flag: &AtomicBool) {
    while !flag.load(SeqCst) {
        thread::park().unwrap();
    }
}

/// A continuation that goes deep, and then yields where it was until it is dropped.
fn once_deep() -> Continuation<(), usize, ()> {
    Continuation::new(|it, ()| {
        let address = visit_depth(300);
        at_depth(2, &|| while it.suspend(address).is_ok() {});
    })
}

#[test]
fn a_stack_that_was_deep_gives_its_pages_back_whatever_it_does_next() {
    type Case = fn(report: &dyn Fn(usize), wait: fn());
    static IS_OVER: AtomicBool = AtomicBool::new(false);
    let cases: [(&str, Case); 7] = [
        ("parked", |report, wait| (report(visit_depth(300)), at_depth(20, &wait)).1),
        ("large", |report, wait| (report(visit_depth(5000)), wait()).1),
        ("yielding", |report, _| (report(visit_depth(300)), until(|| IS_OVER.load(SeqCst))).1),
        ("below a continuation", |report, wait| {
            report(visit_depth(300));
            Continuation::<(), (), ()>::new(move |_, ()| wait()).run(()).unwrap();
        }),
        ("parked in a continuation", |report, wait| {
            let mut inner = Continuation::new(move |it, ()| {
                it.suspend(visit_depth(300)).unwrap();
                at_depth(20, &wait);
            });
            report(resume(&mut inner).unwrap());
            assert_eq!(resume(&mut inner), None);
        }),
        ("suspended and ended continuations", |report, wait| {
            let (mut suspended, mut ended) = (once_deep(), once_deep());
            [resume(&mut suspended), resume(&mut ended)].into_iter().flatten().for_each(report);
            drop(ended);
            wait();
            assert!(resume(&mut suspended).is_some());
        }),
        ("ended", |report, _| report(visit_depth(300))),
    ];
    on_both_kernels(|| {
        let runtime = runtime(1);
        let (sender, addresses) = mpsc::channel();
        let threads = cases.map(|(name, case)| {
            let sender = sender.clone();
            let report = move |address| sender.send((name, address)).unwrap();
            let builder = Builder::new();
            let builder = if name == "large" { builder.stack_size(32 << 20) } else { builder };
            runtime.run(|| builder.spawn(move || case(&report, || park_until(&IS_OVER)))).unwrap()
        });
        for (name, address) in addresses.iter().take(cases.len() + 1) {
            eventually(name, || !setup::is_resident(address));
        }
        IS_OVER.store(true, SeqCst);
        threads.iter().for_each(|it| it.thread().unpark());
        threads.into_iter().for_each(|it| it.join().unwrap());
    });
}

/// Coming up takes no page fault, which is how a stack is usually seen to have been deep.
#[test]
fn a_thread_that_was_parked_deep_during_a_trim_is_trimmed_once_it_comes_up() {
    static MAY_COME_UP: AtomicBool = AtomicBool::new(false);
    passes_alone(&[], || {
        let (runtime, (sender, addresses)) = (runtime(1), mpsc::channel());
        let diver = runtime.spawn(move || {
            at_depth(300, &|| {
                sender.send((stack_address(), visit_depth(100))).unwrap();
                park_until(&MAY_COME_UP);
            });
            sleep(HOUR)
        });
        let (parked_at, below) = addresses.recv().unwrap();
        eventually("a first trim", || !setup::is_resident(below));

        let carrier_switches = || setup::context_switches("loomlet-0");
        let sleeps_on = |_| {
            let before = carrier_switches();
            std::thread::sleep(1200 * MILLI);
            carrier_switches() == before
        };
        assert!((0..4).any(sleeps_on), "an idle carrier keeps waking");

        assert!(setup::is_resident(parked_at));
        MAY_COME_UP.store(true, SeqCst);
        diver.thread().unpark();
        eventually("a second trim", || !setup::is_resident(parked_at));
    });
}

/// The switch's own frames lie below the saved pointer, and grow with the values that pass through.
#[test]
fn a_trim_spares_frames_wherever_in_a_page_they_end() {
    fn descend(frames: usize, f: &mut dyn FnMut()) {
        if frames == 0 {
            f()
        } else {
            descend(black_box(frames) - 1, f)
        }
        black_box(());
    }
    fn echo<const N: usize>(frames: usize, between: impl Fn() + 'static) -> impl FnMut() {
        let mut it = Continuation::new(move |it, mut value: [u8; N]| {
            descend(frames, &mut || {
                while let Ok(next) = it.suspend(value) {
                    (value, ()) = (next, between());
                }
            });
        });
        move || assert_eq!(it.run([7; N]).unwrap(), Step::Yielded([7; N]))
    }
    passes_alone(&[], || {
        static GATE: Semaphore = Semaphore::new(0);
        let wait = || drop(GATE.acquire().unwrap());
        let runtime = runtime(1);
        let parked_at = |frames| {
            runtime.spawn(move || {
                let (mut small, mut large) = (echo::<8>(frames, || ()), echo::<3000>(frames, wait));
                descend(frames, &mut || (small(), large(), large(), small()).0);
            })
        };
        let threads: Vec<_> = (0..200).map(parked_at).collect();
        until(|| GATE.queue_length() == threads.len());
        // Continuations' stacks are trimmed last, in the order in which they were made.
        let last = runtime.run(|| resume(&mut once_deep()).unwrap());
        eventually("a trim", || !setup::is_resident(last));
        GATE.add_permits(threads.len());
        threads.into_iter().for_each(|it| it.join().unwrap());
    });
}

#[test]
fn a_plain_thread_trims_its_continuations_as_it_runs_them() {
    passes_alone(&[], || {
        let mut suspended = once_deep();
        let address = resume(&mut suspended).unwrap();
        assert!(setup::is_resident(address));
        assert!((0..1000).all(|_| resume(&mut suspended).is_some()));
        assert!(!setup::is_resident(address));
    });
}

/// Afterwards, a stack that was mapped afresh must get its guard again.
#[test]
fn a_few_survivors_do_not_keep_the_page_tables_of_a_burst() {
    for has_guard_regions in [true, false] {
        let exit = in_child(&has_guard_regions.to_string(), &[], || {
            if !has_guard_regions {
                setup::kernel_without_guard_regions();
            }
            let runtime = runtime(1);
            let (tables, mappings) = (setup::status_kib("VmPTE"), setup::mappings());
            let groups = [(); 40].map(|()| (Parked::on(&runtime, 1), Parked::on(&runtime, 99)));
            assert!(setup::status_kib("VmPTE") > tables + 6000);
            let _survivors = groups.map(|(survivor, rest)| (survivor, rest.release()).0);
            eventually("fewer page tables", || setup::status_kib("VmPTE") < tables + 1000);
            // A trim goes in steps, so it may not have ended yet.
            let most = mappings + if has_guard_regions { 40 } else { 400 };
            eventually("fewer mappings", || setup::mappings() < most);
            let _again = Parked::on(&runtime, 500);
            _ = runtime.spawn(|| recurse(0)).join();
        });
        if let Some(exit) = exit {
            assert!(exit.stderr.contains("has overflowed its stack"), "{exit:?}");
        }
    }
}
