//! Carriers that drive tokio themselves.

use std::io::{Read, Write};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Barrier, mpsc};

use loomlet::diagnostics::HoldCause;
use loomlet::sync::{CountDownLatch, Mutex, Semaphore};
use loomlet::thread::hold_carrier;
use loomlet::{
    BoxError, Cancelled, Runtime, RuntimeBuilder, VCompletableFuture, block_on, blocking, channel,
    is_virtual, net, scope, sleep, spawn, timeout, try_block_on, yield_now,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::common::*;

fn builder(carriers: usize) -> RuntimeBuilder {
    Runtime::builder().parallelism(carriers).on_pinned(|_| ()).start_tokio().unwrap()
}

/// Runs `f` on a runtime that has one carrier, and may start spares.
#[track_caller]
fn hosted(f: fn() -> Result<(), BoxError>) {
    without_hanging(move || builder(1).build().unwrap().run(f)).unwrap();
}

fn os_thread() -> String {
    std::thread::current().name().unwrap_or_default().to_owned()
}

/// Starts a tokio task that echoes one connection, and gives its address.
fn echo_task() -> Result<std::net::SocketAddr, BoxError> {
    let listener = try_block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        let (mut socket, _) = listener.accept().await?;
        while let Ok(byte) = socket.read_u8().await {
            tokio::time::sleep(MILLI).await;
            socket.write_u8(byte).await?;
        }
        std::io::Result::Ok(())
    });
    Ok(address)
}

fn assert_echoes(mut socket: impl Read + Write) {
    let mut echo = [0];
    socket.write_all(&[7]).and_then(|()| socket.read_exact(&mut echo)).unwrap();
    assert_eq!(echo, [7]);
}

/// The message of the panic that `f` must raise in a tokio task.
fn panic_in_task<T>(f: impl FnOnce() -> T + Send + 'static) -> String {
    try_block_on(tokio::spawn(async { panic_message(f) })).unwrap()
}

#[test]
fn a_threads_tasks_run_on_its_own_carrier() {
    without_hanging(|| {
        let (runtime, both) =
            (builder(2).max_pool_size(2).build().unwrap(), Arc::new(Barrier::new(2)));
        let threads = [both.clone(), both].map(|both| {
            runtime.spawn(move || {
                both.wait();
                // The barrier may have made the carrier look stuck, so that a stand-in ran the first tasks.
                until(|| try_block_on(tokio::spawn(async { os_thread() })).unwrap() == os_thread());
                (os_thread(), tokio::runtime::Handle::current().id())
            })
        });
        let [first, second] = threads.map(|thread| thread.join().unwrap());
        assert!(first.0 != second.0 && first.1 != second.1);
    });
}

#[test]
fn loomlets_sockets_and_tokios_share_a_carrier() {
    hosted(|| {
        let socket = net::TcpStream::connect(echo_task()?)?;
        (0..20).for_each(|_| assert_echoes(&socket));
        let listener = net::TcpListener::bind("127.0.0.1:0")?;
        let address = listener.local_addr()?;
        let call = |_| {
            let mut socket = try_block_on(tokio::net::TcpStream::connect(address))?;
            assert_eq!(try_block_on(socket.read_u8())?, 7);
            Ok::<_, BoxError>(())
        };
        scope(|s| {
            s.fork(|| (0..100).try_for_each(|_| Ok(listener.accept()?.0.write_all(&[7])?)));
            loomlet::for_each_concurrent(0..100, 100, call)
        })
    });
}

/// More sockets are ready at once than one poll reports, and nothing happens on them afterwards.
#[test]
#[cfg(unix)]
fn a_burst_on_loomlets_sockets_wakes_every_thread() {
    hosted(|| {
        let pairs: Vec<_> = (0..300).map(|_| net::UnixStream::pair()).collect::<Result<_, _>>()?;
        scope(|s| {
            pairs
                .iter()
                .for_each(|(near, _)| drop(s.fork(move || Ok((&*near).read_exact(&mut [0])?))));
            sleep(10 * MILLI)?;
            hold_carrier(|| pairs.iter().try_for_each(|(_, far)| Ok((&*far).write_all(&[7])?)))
        })
    });
}

/// tokio rounds up to a millisecond, so on its timers no sleep could be this short.
#[test]
#[cfg(target_os = "linux")]
fn loomlets_timers_stay_finer_than_a_millisecond() {
    hosted(|| {
        let _far_off = spawn(|| sleep(HOUR));
        until(|| {
            let start = std::time::Instant::now();
            (0..3).for_each(|_| sleep(MILLI / 20).unwrap());
            start.elapsed() < MILLI
        });
        Ok(())
    });
}

#[test]
fn busy_threads_and_busy_tasks_do_not_starve_each_other() {
    hosted(|| {
        let busy = spawn(|| while yield_now().is_ok() {});
        assert_echoes(net::TcpStream::connect(echo_task()?)?);
        busy.cancel();
        tokio::spawn(async {
            loop {
                tokio::task::yield_now().await;
            }
        });
        assert_echoes(net::TcpStream::connect(echo_task()?)?);
        sleep(MILLI)?;
        Ok(spawn(|| blocking(|| ())).join()??)
    });
}

#[test]
fn tasks_go_on_while_their_carrier_is_blocked_computing_or_held() {
    hosted(|| {
        for _ in 0..3 {
            assert_echoes(std::net::TcpStream::connect(echo_task()?)?);
            let timer = tokio::spawn(tokio::time::sleep(MILLI));
            while !timer.is_finished() {}
            let address = echo_task()?;
            hold_carrier(|| {
                assert_echoes(net::TcpStream::connect(address).unwrap());
                block_on(tokio::time::sleep(MILLI))
            })?;
            // Afterwards the carrier runs them again.
            until(|| try_block_on(tokio::spawn(async { os_thread() })).unwrap() == os_thread());
        }
        Ok(())
    });
}

#[test]
fn a_thread_on_a_spare_uses_tokio_while_the_carrier_is_blocked() {
    hosted(|| {
        let (report, reported) = mpsc::channel();
        spawn(move || {
            assert_echoes(net::TcpStream::connect(echo_task().unwrap()).unwrap());
            report.send(block_on(tokio::time::sleep(MILLI)))
        });
        Ok(reported.recv()??)
    });
}

#[test]
fn tokios_own_blocking_calls_work_on_a_virtual_thread() {
    hosted(|| {
        tokio::runtime::Handle::current().block_on(tokio::time::sleep(MILLI));
        let (sender, receiver) = tokio::sync::oneshot::channel();
        tokio::spawn(async { sender.send(7) });
        assert_eq!(receiver.blocking_recv()?, 7);
        let nested = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        nested.block_on(async { tokio::time::sleep(MILLI).await });
        Ok(try_block_on(tokio::task::spawn_blocking(|| block_on(tokio::time::sleep(MILLI))))??)
    });
}

#[test]
fn a_task_that_blocks_is_reported_and_new_threads_still_start() {
    without_hanging(|| {
        let (report, reports) = mpsc::channel();
        let builder = builder(1).pin_threshold(10 * MILLI);
        let runtime =
            builder.on_pinned(move |event| drop(report.send(event.clone()))).build().unwrap();
        let (_release, released) = mpsc::channel::<()>();
        runtime.run(|| drop(tokio::spawn(async move { released.recv() })));
        let event = reports.iter().find(|event| event.is_blocked).unwrap();
        assert_eq!((event.cause, event.site.file()), (Some(HoldCause::AsyncTask), file!()));
        assert!(event.to_string().contains("a tokio task"), "{event}");
        runtime.run(|| sleep(MILLI)).unwrap();
    });
}

#[test]
fn a_task_that_blocks_the_stand_in_is_reported_once_the_carrier_is_back() {
    without_hanging(|| {
        let (report, reports) = mpsc::channel();
        let builder = builder(1).pin_threshold(10 * MILLI);
        let runtime =
            builder.on_pinned(move |event| drop(report.send(event.clone()))).build().unwrap();
        let ((_release, released), (start, started)) = (mpsc::channel::<()>(), mpsc::channel());
        runtime.run(move || {
            tokio::spawn(async move { (start.send(()), released.recv()) });
            started.recv().unwrap();
        });
        assert!(
            reports
                .iter()
                .any(|event| event.cause == Some(HoldCause::AsyncTask) && event.is_blocked)
        );
    });
}

#[test]
fn a_stage_that_a_task_sets_off_runs_on_a_new_virtual_thread() {
    hosted(|| {
        let parks = |()| is_virtual() && sleep(MILLI).is_ok();
        let (promise, future) = VCompletableFuture::pending();
        let stage = future.then_apply(parks);
        let task = tokio::spawn(async move {
            promise.complete(());
            let attached_late = VCompletableFuture::completed(()).then_apply(parks);
            let (_promise, never) = VCompletableFuture::<()>::pending();
            let timed_out = never.or_timeout(MILLI).handle(move |_| parks(()));
            [stage.await, attached_late.await, timed_out.await].map(Result::unwrap)
        });
        assert_eq!(try_block_on(task)?, [true; 3]);
        Ok(())
    });
}

#[test]
fn a_wait_in_a_task_panics_naming_the_way_out_and_leaves_no_trace() {
    static LOCK: Mutex<()> = Mutex::new(());
    static PERMITS: Semaphore = Semaphore::new(0);
    static LATCH: CountDownLatch = CountDownLatch::new(1);
    hosted(|| {
        let (held, (sender, receiver)) = (LOCK.lock(), channel::bounded::<u8>(0));
        let (receiving, selecting, sending) = (receiver.clone(), receiver.clone(), sender.clone());
        let messages = [
            panic_in_task(|| sleep(HOUR)),
            panic_in_task(|| drop(LOCK.lock())),
            panic_in_task(|| PERMITS.acquire().map(drop)),
            panic_in_task(|| LATCH.wait()),
            panic_in_task(move || receiving.recv()),
            panic_in_task(move || channel::Select::new().recv(&selecting, drop).wait()),
            panic_in_task(move || sending.send(1)),
            panic_in_task(|| spawn(|| sleep(HOUR)).join()),
            panic_in_task(|| block_on(tokio::time::sleep(HOUR))),
            panic_in_task(|| net::TcpListener::bind("127.0.0.1:0")?.accept()),
            panic_in_task(|| scope(|s| s.fork(|| sleep(HOUR)).join())),
            panic_in_task(|| {
                scope(|s| Ok::<_, Cancelled>(_ = s.fork(|| block_on(tokio::time::sleep(HOUR)))))
            }),
        ];
        for message in messages {
            assert!(
                message.contains("`.await`") && message.contains("RuntimeBuilder::tokio"),
                "{message}"
            );
        }
        drop(held);
        PERMITS.add_permits(1);
        assert!(LOCK.try_lock().is_some() && PERMITS.try_acquire().is_some());
        assert!(sender.try_send(2).is_err() && receiver.try_recv().is_err());
        Ok(())
    });
}

#[test]
fn a_tasks_refused_wait_takes_no_wake_up_from_another_user_of_the_socket() {
    hosted(|| {
        let listener = Arc::new(net::TcpListener::bind("127.0.0.1:0")?);
        let (address, shared) = (listener.local_addr()?, listener.clone());
        let accepting =
            VCompletableFuture::supply_async(move || Ok(blocking(|| shared.accept())??));
        // The pauses only make it likely that the other thread waits both before and after.
        sleep(20 * MILLI)?;
        panic_in_task(move || listener.accept());
        sleep(20 * MILLI)?;
        let _client = net::TcpStream::connect(address)?;
        Ok(accepting.join().map(drop)?)
    });
}

#[test]
fn a_task_may_make_calls_that_need_not_wait_and_await_the_rest() {
    hosted(|| {
        let task = tokio::spawn(async {
            let (lock, (sender, receiver)) = (Mutex::new(0), channel::bounded(1));
            for _ in 0..300 {
                sender.send(1)?;
                *lock.lock() += receiver.recv()?;
            }
            let thread = spawn(move || sleep(MILLI).map(|()| (sender.send(2), os_thread())));
            let total = lock.into_inner() + receiver.recv_async().await?;
            Ok::<_, BoxError>((total, thread.await??.1.starts_with("loomlet-")))
        });
        assert_eq!(try_block_on(task)??, (302, true));
        Ok(())
    });
}

#[test]
fn a_programs_own_tokio_lets_its_tasks_block() {
    without_hanging(|| {
        let tokio = tokio::runtime::Runtime::new().unwrap();
        let runtime = Runtime::builder().tokio(tokio.handle().clone()).build().unwrap();
        let task = async { tokio::task::block_in_place(|| sleep(MILLI).map(|()| os_thread())) };
        let worker = runtime.run(|| try_block_on(tokio::spawn(task))).unwrap().unwrap();
        assert!(worker.starts_with("tokio"), "{worker}");
    });
}

#[test]
fn the_set_up_covers_blocking_calls() {
    hosted(|| Ok(blocking(|| block_on(tokio::time::sleep(MILLI)))??));
}

#[test]
fn the_default_set_up_covers_main_and_other_os_threads() {
    passes_alone(&[], || {
        builder(2).build_default().unwrap();
        timeout(30 * SECOND, || {
            block_on(tokio::time::sleep(MILLI)).unwrap();
            assert_echoes(net::TcpStream::connect(echo_task().unwrap()).unwrap());
        });
        without_hanging(|| block_on(async { tokio::time::sleep(MILLI).await })).unwrap();
    });
}

#[test]
fn without_the_set_up_the_failure_names_it() {
    let on_virtual_thread = || drop(spawn(|| block_on(tokio::time::sleep(MILLI))).join());
    let on_main = || _ = block_on(async { tokio::time::sleep(MILLI).await });
    let in_blocking = || drop(spawn(|| blocking(|| block_on(tokio::time::sleep(MILLI)))).join());
    let cases: [(_, fn()); 3] =
        [("virtual", on_virtual_thread), ("main", on_main), ("blocking", in_blocking)];
    for (case, f) in cases {
        let exit = in_child(case, &[], f);
        assert!(
            exit.as_ref().is_none_or(|exit| exit.stderr.contains("start_tokio")),
            "{case}: {exit:?}"
        );
    }
}

#[test]
#[cfg(target_os = "linux")]
fn an_idle_runtime_does_not_wake_up() {
    passes_alone(&[], || {
        let runtime = builder(4).build().unwrap();
        let _open = runtime.run(|| {
            tokio::spawn(tokio::time::sleep(HOUR));
            spawn(|| sleep(HOUR));
            spawn(|| net::TcpListener::bind("127.0.0.1:0")?.accept());
            timeout(5 * MILLI, || sleep(MILLI)).ok();
            // This blocks the carrier, so there is a stand-in too.
            let socket = std::net::TcpStream::connect(echo_task().unwrap()).unwrap();
            assert_echoes(&socket);
            socket
        });
        assert!(falls_silent());
    });
}

#[test]
fn threads_that_are_shutting_down_still_use_the_tasks_of_a_carrier_that_has_left() {
    without_hanging(|| {
        let (runtime, both) =
            (builder(2).max_pool_size(2).build().unwrap(), Arc::new(Barrier::new(2)));
        let servers =
            [both.clone(), both].map(|both| runtime.spawn(move || (both.wait(), echo_task()).1));
        let addresses = servers.map(|server| server.join().unwrap().unwrap());
        let (start, started) = mpsc::channel();
        let cleaning_up = runtime.spawn(move || {
            start.send(()).unwrap();
            sleep(HOUR).unwrap_err();
            loomlet::shield(|| {
                until(|| loomlet::diagnostics::metrics().carriers.len() == 1);
                addresses.map(|address| assert_echoes(net::TcpStream::connect(address).unwrap()))
            })
        });
        started.recv().unwrap();
        drop(runtime);
        cleaning_up.join().unwrap();
    });
}

#[test]
fn dropping_a_runtime_drops_its_tasks_and_closes_their_sockets() {
    without_hanging(|| {
        for _ in 0..10 {
            let (runtime, drops) = (builder(2).build().unwrap(), Drops::default());
            let all_blocked = Barrier::new(6);
            let start_tasks = |_| {
                all_blocked.wait();
                let kept = (drops.token(), spawn(|| sleep(HOUR)).cancel_on_drop());
                tokio::spawn(async move { (std::future::pending::<()>().await, kept) });
                let socket = std::net::TcpStream::connect(echo_task()?)?;
                assert_echoes(&socket);
                Ok::<_, BoxError>(socket)
            };
            let sockets = runtime.run(|| loomlet::map_concurrent(0..6, 6, start_tasks)).unwrap();
            assert!(runtime.metrics().spares > 0);
            drop(runtime);
            assert_eq!(drops.count(), 6);
            sockets
                .into_iter()
                .for_each(|mut socket| assert_eq!(socket.read(&mut [0]).unwrap(), 0));
        }
    });
}

#[test]
fn a_task_may_drop_its_own_runtime() {
    static HAS_ENDED: AtomicBool = AtomicBool::new(false);
    without_hanging(|| {
        let (runtime, drops) = (builder(2).build().unwrap(), Drops::default());
        let (tokio, kept) = (runtime.run(tokio::runtime::Handle::current), drops.token());
        tokio.spawn(async move {
            drop(runtime);
            HAS_ENDED.store(true, SeqCst);
            (std::future::pending::<()>().await, kept)
        });
        until(|| drops.count() == 1);
        assert!(HAS_ENDED.load(SeqCst));
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_runtime_leaves_no_thread_or_descriptor_behind() {
    passes_alone(&[], || {
        let count = || {
            ["task", "fd"].map(|it| std::fs::read_dir(format!("/proc/self/{it}")).unwrap().count())
        };
        let cycle = || {
            builder(2).build().unwrap().run(|| {
                assert_echoes(std::net::TcpStream::connect(echo_task().unwrap()).unwrap());
                assert_echoes(net::TcpStream::connect(echo_task().unwrap()).unwrap());
            });
        };
        without_hanging(move || {
            cycle();
            let before = count();
            (0..10).for_each(|_| cycle());
            until(|| count().iter().zip(before).all(|(now, before)| *now <= before));
        });
    });
}

#[test]
fn a_task_can_take_a_dump() {
    hosted(|| {
        let waiter = loomlet::thread::Builder::new().name("awaits the dump").spawn(|| {
            let runtime = loomlet::RuntimeHandle::current();
            try_block_on(tokio::spawn(async move { runtime.dump().to_string() }))
        })?;
        let dump = waiter.join()??;
        assert!(dump.contains("awaits the dump"), "{dump}");
        Ok(())
    });
}
