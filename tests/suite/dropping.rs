//! What dropping an executor, a runtime or a buffered file waits for, and what it does not lose.

use std::io::{BufWriter, LineWriter, Read, Seek, SeekFrom, Write};
use std::panic::resume_unwind;
use std::time::Duration;

use loomlet::sync::CountDownLatch;
use loomlet::{
    Continuation, Error, OverloadRejectingExecutor, Rejection, VCompletableFuture,
    VirtualThreadPerTaskExecutor, fs, shield, sleep, spawn, timeout,
};

use crate::common::*;

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

fn fail() {
    resume_unwind(Box::new("a bug"))
}

fn sleeper(executor: &VirtualThreadPerTaskExecutor, time: Duration) -> VCompletableFuture<()> {
    executor.submit(move || Ok(sleep(time)?))
}

/// Whether a panic that drops an executor cancels its task, which otherwise sleeps for a minute.
fn panic_cancels<E>(executor: E, of: fn(&E) -> &VirtualThreadPerTaskExecutor) -> bool {
    let task = sleeper(of(&executor), 60 * SECOND);
    panic_message(move || {
        let _executor = executor;
        let _waits_first = OnDrop(settle);
        settle();
        fail();
    });
    task.join().is_err()
}

#[test]
fn a_panic_that_drops_an_executor_cancels_its_tasks() {
    assert!(panic_cancels(VirtualThreadPerTaskExecutor::new(), |it| it));
    simulated(|| {
        assert!(panic_cancels(VirtualThreadPerTaskExecutor::new(), |it| it));
        assert!(panic_cancels(OverloadRejectingExecutor::new().unwrap(), |it| it));
    });
}

#[test]
fn a_neighbours_panic_cancels_no_task_then_and_hides_no_panic_later() {
    simulated(|| {
        let executor = VirtualThreadPerTaskExecutor::new();
        let task = sleeper(&executor, SECOND);
        let neighbour = spawn(|| {
            let _slow = OnDrop(|| sleep(HOUR).unwrap());
            fail();
        });
        settle();
        assert!(std::thread::panicking());
        // This thread parks during the panic, and is still parked after it.
        spawn(|| sleep(Duration::MAX));
        drop(executor);
        task.join().unwrap();
        neighbour.join().unwrap_err();
        assert!(panic_cancels(VirtualThreadPerTaskExecutor::new(), |it| it));
    });
}

#[test]
fn a_continuation_that_is_suspended_in_its_panic_cancels_no_task() {
    simulated(|| {
        let executor = VirtualThreadPerTaskExecutor::new();
        let task = sleeper(&executor, SECOND);
        let mut suspended = Continuation::new(|yielder, ()| {
            panic_message(|| {
                let _suspends = OnDrop(|| _ = yielder.suspend(()));
                fail();
            });
        });
        suspended.run(()).unwrap();
        assert!(std::thread::panicking());
        drop(executor);
        task.join().unwrap();
    });
}

#[test]
fn an_executor_that_clean_up_code_makes_during_a_panic_finishes_its_tasks() {
    simulated(|| {
        let mut task = None;
        panic_message(|| {
            let _clean_up =
                OnDrop(|| task = Some(sleeper(&VirtualThreadPerTaskExecutor::new(), SECOND)));
            fail();
        });
        task.unwrap().join().unwrap();
    });
}

#[test]
fn a_drop_that_waits_long_says_what_for() {
    let exit = in_child("slow", &[], || {
        let nap = || _ = shield(|| sleep(8000 * MILLI));
        let other = std::thread::spawn(move || {
            let (runtime, has_started) = (runtime(1), std::sync::Arc::new(CountDownLatch::new(1)));
            let started = has_started.clone();
            runtime.spawn(move || loomlet::blocking(|| (started.count_down(), nap())));
            has_started.wait().unwrap();
        });
        VirtualThreadPerTaskExecutor::builder().name("mail").build().execute(nap).unwrap();
        other.join().unwrap();
    });
    let stderr = exit.unwrap().stderr;
    let expected = [
        "the executor \"mail\", which was built at tests",
        "for sleep",
        "a runtime to shut down",
        "a blocking call from tests",
    ];
    assert!(expected.iter().all(|text| stderr.contains(text)), "{stderr}");
}

#[test]
fn try_submit_now_refuses_where_try_submit_would_wait() {
    simulated(|| {
        let executor = VirtualThreadPerTaskExecutor::builder().max_concurrency(1).build();
        let first = executor.try_submit_now(|| Ok(sleep(HOUR)?)).unwrap();
        let refusal = executor.try_submit_now(|| Ok(())).unwrap_err();
        assert!(matches!(refusal, Error::Rejected(Rejection::AtCapacity)));
        assert_eq!(executor.in_flight(), 1);
        first.join().unwrap();
        executor.try_submit_now(|| Ok(())).unwrap().join().unwrap();
    });
}

#[test]
fn what_a_destructor_writes_to_an_open_file_survives_a_cancel() {
    let test = || {
        let paths = [(); 3].map(|()| TempPath::new());
        let [buffered, lines, mut archive] =
            paths.each_ref().map(|path| fs::File::create(&**path).unwrap());
        let mut reader = fs::File::open(&*paths[0]).unwrap();
        timeout(Duration::ZERO, || {
            BufWriter::new(buffered).write_all(b"kept").unwrap();
            LineWriter::new(lines).write_all(b"kept").unwrap();
            archive.write_all(b"?ept and more").unwrap();
            // As an archive's writer does, which fills in its header last.
            drop(OnDrop(|| {
                archive.seek(SeekFrom::Start(0)).unwrap();
                archive.write_all(b"k").and(archive.set_len(4)).and(archive.sync_all()).unwrap();
            }));
            assert!(reader.read(&mut [0]).is_err());
        });
        assert_eq!(paths.map(|path| std::fs::read_to_string(&*path).unwrap()), ["kept"; 3]);
    };
    runtime(1).run(test);
    test();
}
