//! What a carrier does when it has no thread to run.

use std::sync::mpsc;

use super::fixture::{MILLI, PollCounter, run, run_until_it_leaves, with_carriers};
use crate::engine::time::clock::Moment;
use crate::thread;

/// The clock stands still, so every idle spell is short, and a spin lasts until there is work.
#[test]
fn an_idle_carrier_spins_only_once_work_has_kept_coming_soon() {
    const SHORT_IDLES: usize = 8;
    with_carriers(1, |[carrier]| {
        let (runtime, (report, reports)) = (carrier.runtime.clone(), mpsc::channel());
        let observer = std::thread::spawn(move || {
            let falls_asleep = |(round, parked): (usize, thread::Thread)| {
                while !runtime.idle_set.is_anyone_idle() {
                    std::thread::yield_now();
                }
                // The first time, it must sleep in the end. Later it only gets the chance to.
                let chances = if round == 0 { usize::MAX } else { 10 };
                let is_asleep = (0..chances).any(|_| {
                    std::thread::sleep(MILLI);
                    runtime.idle_set.choose_sleeper().is_some()
                });
                parked.unpark();
                is_asleep
            };
            reports.iter().enumerate().map(falls_asleep).collect::<Vec<_>>()
        });
        run(carrier, move |_| {
            for _ in 0..=SHORT_IDLES {
                report.send(thread::current()).unwrap();
                thread::park().unwrap();
            }
        });
        let slept = observer.join().unwrap();
        assert_eq!((slept[0], slept[SHORT_IDLES]), (true, false));
    });
}

#[test]
fn an_unused_spare_leaves_after_half_a_minute() {
    with_carriers(1, |[_, spare]| {
        PollCounter::install();
        spare.remote.set_on_duty(false);
        let began = Moment::now();
        run_until_it_leaves(spare);
        assert_eq!(Moment::now().since(began).as_secs(), 30);
        assert_eq!(spare.runtime.os_threads().carriers, 1);
    });
}
