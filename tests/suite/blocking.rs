//! Calls that block their OS thread: `blocking`, files and name lookups.

use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, RwLock};
use std::time::Duration;

use loomlet::net::{TcpListener, TcpStream, lookup_host, with_resolver};
use loomlet::{
    Cancelled, Error, Runtime, ScopedValue, blocking, check_cancelled, for_each_concurrent, fs,
    is_virtual, scope, sleep, spawn, timeout,
};

use crate::common::*;

fn os_thread() -> std::thread::ThreadId {
    std::thread::current().id()
}

#[test]
fn a_call_borrows_and_frees_the_only_carrier() {
    runtime(1).run(|| {
        let (sender, receiver) = std::sync::mpsc::channel();
        spawn(move || sender.send(7));
        let mut received = 0;
        let slot = &mut received;
        let was_virtual = blocking(move || {
            *slot = receiver.recv().unwrap();
            is_virtual()
        });
        assert_eq!((was_virtual, received), (Ok(false), 7));
    });
}

#[test]
fn a_call_has_its_callers_bindings_deadline_and_runtime_but_not_its_carriers_state() {
    static USER: ScopedValue<&str> = ScopedValue::new();
    thread_local!(static ON_CARRIER: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });
    let builder = Runtime::builder().parallelism(1).max_pool_size(1).around_carrier(|run| {
        ON_CARRIER.set(true);
        run();
    });
    builder.build().unwrap().run(|| {
        let seen = || (USER.try_get(), ON_CARRIER.get(), spawn(os_thread).join().unwrap());
        assert_eq!(USER.run("ada", || blocking(seen)), Ok((Some("ada"), false, os_thread())));
        assert_eq!(blocking(|| USER.try_get()), Ok(None));
        let slept = timeout(5 * MILLI, || blocking(|| sleep(Duration::MAX)));
        assert!(slept.flatten().unwrap_err().is_timeout());
    });
}

#[test]
fn a_started_call_hears_of_a_cancel_and_still_gives_its_value() {
    let (runtime, has_started) = (runtime(1), Arc::new(Barrier::new(2)));
    let signal = has_started.clone();
    let caller = runtime.spawn(move || {
        blocking(|| {
            signal.wait();
            assert!(sleep(Duration::MAX).is_err());
            std::thread::sleep(5 * MILLI);
            "finished"
        })
    });
    has_started.wait();
    caller.cancel();
    assert_eq!(caller.join().unwrap(), Ok("finished"));
}

#[test]
fn a_panic_is_resumed_in_the_caller() {
    runtime(1).run(|| {
        assert_eq!(panic_message(|| blocking(|| panic!("in the pool"))), "in the pool");
        assert_eq!(blocking(|| 1), Ok(1));
    });
}

#[test]
fn with_no_carrier_to_free_a_call_runs_in_place_unless_cancelled() {
    let test = || {
        assert_eq!(blocking(os_thread), Ok(os_thread()));
        assert!(timeout(Duration::ZERO, || blocking(|| unreachable!())).is_err());
    };
    test();
    simulated(test);
    runtime(1).run(|| blocking(test)).unwrap();
}

#[test]
fn calls_that_wait_for_each_other_all_get_threads() {
    let barrier = Barrier::new(40);
    let meet = || for_each_concurrent(0..40, 40, |_| blocking(|| _ = barrier.wait()));
    runtime(2).run(|| (0..10).try_for_each(|_| meet())).unwrap();
}

#[test]
fn a_call_racing_its_deadline_gives_its_value_exactly_if_it_ran() {
    let (drops, ran, gave) = (Drops::default(), AtomicUsize::new(0), AtomicUsize::new(0));
    let race = |round: u64| -> Result<(), Cancelled> {
        let (token, ran) = (drops.token(), &ran);
        let call = move || (ran.fetch_add(1, SeqCst), token);
        let result = timeout(Duration::from_micros(round % 100), || blocking(call));
        Ok(_ = gave.fetch_add(usize::from(result.is_ok()), SeqCst))
    };
    runtime(2).run(|| for_each_concurrent(0..4000, 8, race)).unwrap();
    assert_eq!((ran.load(SeqCst), drops.count()), (gave.load(SeqCst), 4000));
}

#[test]
fn in_a_full_pool_calls_queue_and_a_cancelled_one_never_runs() {
    passes_alone(&[], || {
        let (gate, started, drops) = (RwLock::new(()), AtomicUsize::new(0), Drops::default());
        let hold = || blocking(|| drop((started.fetch_add(1, SeqCst), gate.read())));
        let test = || {
            scope(|s| {
                let closed = gate.write();
                (0..520).for_each(|_| drop(s.fork(hold)));
                until(|| started.load(SeqCst) >= 512);
                let token = drops.token();
                let late = timeout(20 * MILLI, || blocking(move || unreachable!("{token:?}")));
                assert!(late.is_err());
                assert_eq!((drops.count(), started.load(SeqCst)), (1, 512));
                drop(closed);
                Ok::<_, Cancelled>(())
            })
        };
        runtime(1).run(test).unwrap();
        assert_eq!(started.load(SeqCst), 520);
    });
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "takes half a minute"]
fn idle_pool_threads_leave() {
    passes_alone(&[], || {
        let (runtime, barrier) = (runtime(1), Barrier::new(20));
        let workers = || {
            let tasks = std::fs::read_dir("/proc/self/task").unwrap().flatten();
            let names = tasks.flat_map(|task| std::fs::read_to_string(task.path().join("comm")));
            names.filter(|name| name.starts_with("loomlet-block")).count()
        };
        runtime
            .run(|| for_each_concurrent(0..20, 20, |_| blocking(|| _ = barrier.wait())))
            .unwrap();
        sleep(28 * SECOND).unwrap();
        assert!(workers() >= 20);
        sleep(4 * SECOND).unwrap();
        assert_eq!((workers(), runtime.run(|| blocking(|| 1))), (0, Ok(1)));
    });
}

#[test]
fn stalled_lookups_time_out_leave_the_queue_and_starve_nothing() {
    passes_alone(&[], || {
        static GATE: RwLock<()> = RwLock::new(());
        static STARTED: AtomicUsize = AtomicUsize::new(0);
        let (closed, path) = (GATE.write(), TempPath::new());
        let stall = |_: &str, _| {
            STARTED.fetch_add(1, SeqCst);
            drop(GATE.read());
            Ok(Vec::new())
        };
        let give_up = |_| {
            let error = timeout(20 * MILLI, || TcpStream::connect("stalled.test:1")).unwrap_err();
            assert!(Error::from(error).is_timeout());
            Ok::<_, Cancelled>(())
        };
        with_resolver(stall, || {
            while STARTED.load(SeqCst) < 64 {
                runtime(1).run(|| for_each_concurrent(0..600, 600, give_up)).unwrap();
            }
            give_up(0).unwrap();
            runtime(1).run(|| {
                fs::write(&*path, "small").unwrap();
                assert_eq!(fs::read(&*path).unwrap(), b"small");
                assert_eq!(lookup_host("127.0.0.1:1").unwrap().count(), 1);
            });
        });
        drop(closed);
        assert!(lookup_host("localhost:1").unwrap().count() > 0);
        assert_eq!(STARTED.load(SeqCst), 64);
    });
}

#[test]
fn a_resolver_is_given_the_name_and_its_failure_is_passed_on() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let resolver = move |name: &str, port| match (name, port) {
        ("db.test", 5432) => Ok(vec![address]),
        _ => Err(ErrorKind::NotFound.into()),
    };
    with_resolver(resolver, || {
        assert_eq!(TcpStream::connect(("db.test", 5432)).unwrap().peer_addr().unwrap(), address);
        assert_eq!(TcpStream::connect("db.test:1").unwrap_err().kind(), ErrorKind::NotFound);
        assert_eq!(
            lookup_host("[::1]:80").unwrap().chain(lookup_host(("::1", 80)).unwrap()).count(),
            2
        );
    });
}

#[test]
fn a_file_reads_writes_and_seeks() {
    let path = TempPath::new();
    let test = || -> io::Result<()> {
        assert_eq!(fs::File::open(&*path).unwrap_err().kind(), ErrorKind::NotFound);
        let mut file = fs::File::create(&*path)?;
        file.write_all(b"hello world")?;
        file.seek(SeekFrom::Start(6))?;
        (&file).write_all(b"there!")?;
        file.set_len(11).and(file.sync_data())?;
        assert_eq!(
            (file.metadata()?.len(), fs::read_to_string(&*path)?),
            (11, "hello there".into())
        );

        let (mut file, mut word) = (fs::File::open(&*path)?, [0; 6]);
        file.read_exact(&mut word)?;
        timeout(Duration::ZERO, || {
            assert_eq!(file.read(&mut word).unwrap_err().kind(), ErrorKind::TimedOut);
            assert!(fs::write(&*path, "").is_err() && check_cancelled().is_err());
        });
        assert_eq!((&word, io::read_to_string(&file)?.as_str()), (b"hello ", "there"));
        assert!(file.write(b"read only").is_err());
        Ok(())
    };
    runtime(1).run(test).unwrap();
}

#[test]
#[cfg(unix)]
fn a_file_that_blocks_does_not_hold_the_carrier() {
    runtime(1).run(|| {
        let (reader, mut writer) = io::pipe().unwrap();
        let file = fs::File::from(std::fs::File::from(std::os::fd::OwnedFd::from(reader)));
        spawn(move || writer.write_all(b"late"));
        assert_eq!(io::read_to_string(file).unwrap(), "late");
    });
}
