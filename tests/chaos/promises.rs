//! The scheduler's promises, checked on a round's runtime. `resources` checks the one about memory.
//!
//! None of these is timed, so a slow machine cannot fail them. Most end only if a promise holds.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use loomlet::sync::CountDownLatch;
use loomlet::thread::hold_carrier;
use loomlet::{Cancelled, JoinHandle, Runtime, channel, scope, sleep, spawn, yield_now};

const MILLI: Duration = Duration::from_millis(1);

/// Threads that keep the carriers' queues full until this is dropped. Nothing may starve beside them.
pub struct Load(Arc<AtomicBool>);

impl Load {
    pub fn start(runtime: &Runtime) -> Self {
        fn respawn(is_on: Arc<AtomicBool>) {
            if is_on.load(Relaxed) {
                spawn(|| respawn(is_on));
            }
        }
        let load = Self(Arc::new(AtomicBool::new(true)));
        for _ in 0..runtime.parallelism() {
            let [for_yielder, for_sender, for_respawner] = [(); 3].map(|()| load.0.clone());
            let (sender, receiver) = channel::bounded(0);
            runtime.spawn(move || while for_yielder.load(Relaxed) && yield_now().is_ok() {});
            runtime.spawn(move || while for_sender.load(Relaxed) && sender.send(()).is_ok() {});
            runtime.spawn(move || while receiver.recv().is_ok() {});
            runtime.spawn(|| respawn(for_respawner));
        }
        load
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.0.store(false, Relaxed);
    }
}

/// Unstarted work never waits behind a stuck carrier. The runtime must have room for a second one.
pub fn stall_on_a_child(runtime: &Runtime, is_held: bool) -> JoinHandle<()> {
    runtime.spawn(move || {
        if is_held {
            hold_carrier(|| _ = spawn(|| ()).join());
        } else {
            let (alive, ended) = mpsc::channel::<()>();
            spawn(|| drop(alive));
            _ = ended.recv();
        }
    })
}

/// A cancelled thread ends ahead of a backlog that would take this many carriers 40 seconds.
pub fn cancel_behind_a_backlog(runtime: &Runtime, max_carriers: usize) {
    const BACKLOG: usize = 4000;
    let (started, is_over) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
    runtime.run(|| {
        for (started, is_over) in vec![(started.clone(), is_over.clone()); BACKLOG] {
            spawn(move || {
                started.fetch_add(1, Relaxed);
                let naps = (0..10 * max_carriers).take_while(|_| !is_over.load(Relaxed));
                naps.for_each(|_| std::thread::sleep(MILLI));
            });
        }
        let last = spawn(|| ());
        last.cancel();
        _ = last.join();
    });
    assert!(started.load(Relaxed) < BACKLOG, "a cancelled thread waited for its turn");
    is_over.store(true, Relaxed);
}

/// Whatever stalls there have been, a few long-lived siblings come to use every carrier. It may take
/// several tries, since a carrier that has lost its core is rightly passed over.
pub fn spread_workers(runtime: &Runtime) {
    let carriers = runtime.parallelism();
    let uses_all = || {
        let (all_started, used) = (CountDownLatch::new(2 * carriers), Mutex::new(Vec::new()));
        let work = || {
            used.lock().unwrap().extend(std::thread::current().name().map(String::from));
            all_started.count_down();
            all_started.wait()?;
            sleep(MILLI / 10).map(|()| std::thread::sleep(MILLI / 5))
        };
        let workers = scope(|s| -> Result<(), Cancelled> {
            (0..2 * carriers).for_each(|_| drop(s.fork(work)));
            Ok(())
        });
        workers.unwrap();
        let used = used.into_inner().unwrap();
        (0..carriers).all(|index| used.contains(&format!("loomlet-{index}")))
    };
    while !runtime.run(uses_all) {}
}
