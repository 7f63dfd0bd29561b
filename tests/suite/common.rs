//! What many tests need.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Command, Output};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex, Once};
use std::time::Duration;

use loomlet::{Error, Runtime};

pub const MILLI: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);
pub const HOUR: Duration = Duration::from_secs(3600);

/// Runs `f` on the virtual clock, under a number of schedules.
#[track_caller]
pub fn simulated(f: impl Fn() + Send + Sync + 'static) {
    loomlet::testing::explore(0..16, f);
}

/// In a simulation, returns once every other thread has run as far as it can.
pub fn settle() {
    loomlet::shield(|| loomlet::sleep(Duration::from_nanos(1))).unwrap();
}

/// A runtime with exactly this many carriers, and no spares.
pub fn runtime(carriers: usize) -> Runtime {
    Runtime::builder().parallelism(carriers).max_pool_size(carriers).build().unwrap()
}

/// Runs `f` on an OS thread of its own, and fails if that hangs.
#[track_caller]
pub fn without_hanging<T: Send + 'static>(f: impl FnOnce() -> T + Send + 'static) -> T {
    within(30 * SECOND, f)
}

/// Like [`without_hanging`], for a test that may need longer on a loaded machine.
#[track_caller]
pub fn within<T: Send + 'static>(limit: Duration, f: impl FnOnce() -> T + Send + 'static) -> T {
    let (alive, ended) = std::sync::mpsc::channel::<()>();
    let thread = std::thread::spawn(move || (f(), drop(alive)).0);
    let waited = ended.recv_timeout(limit);
    assert_ne!(waited, Err(std::sync::mpsc::RecvTimeoutError::Timeout), "it hangs");
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Yields until `condition` holds, and fails if it never does.
#[track_caller]
pub fn until(condition: impl Fn() -> bool) {
    let began = std::time::Instant::now();
    while !condition() {
        assert!(began.elapsed() < 120 * SECOND, "it hangs");
        _ = loomlet::yield_now();
    }
}

/// Whether there soon comes a while in which none of this process's other OS threads wakes.
#[cfg(target_os = "linux")]
pub fn falls_silent() -> bool {
    use std::fs;

    let switches = || -> u64 {
        let me = fs::read_link("/proc/thread-self").unwrap();
        let tasks = fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path());
        let others = tasks.filter(|task| task.file_name() != me.file_name());
        let status: String =
            others.flat_map(|task| fs::read_to_string(task.join("status"))).collect();
        let counts = status.lines().filter(|line| line.contains("ctxt_switches"));
        counts.map(|line| line.split_whitespace().last().unwrap().parse::<u64>().unwrap()).sum()
    };
    (0..12).any(|_| {
        let before = switches();
        std::thread::sleep(600 * MILLI);
        switches() == before
    })
}

/// Counts the drops of its [`Token`]s.
#[derive(Clone, Debug, Default)]
pub struct Drops(Arc<AtomicUsize>);

#[derive(Debug)]
pub struct Token(Drops);

impl Drops {
    pub fn token(&self) -> Token {
        Token(self.clone())
    }

    pub fn count(&self) -> usize {
        self.0.load(SeqCst)
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        self.0.0.fetch_add(1, SeqCst);
    }
}

/// The message of the panic that `f` must raise.
#[track_caller]
pub fn panic_message<R>(f: impl FnOnce() -> R) -> String {
    let Err(payload) = catch_unwind(AssertUnwindSafe(f)) else { panic!("it did not panic") };
    let text = payload.downcast_ref::<&str>().map(|text| text.to_string());
    text.or_else(|| payload.downcast_ref::<String>().cloned()).unwrap_or_default()
}

/// Like [`panic_message`], and also checks that the panic blames the calling file.
#[track_caller]
pub fn misuse<R>(f: impl FnOnce() -> R) -> String {
    static FILES: LazyLock<Mutex<HashMap<String, String>>> = LazyLock::new(|| {
        let previous = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            let message = panic.payload_as_str().unwrap_or_default().to_owned();
            FILES.lock().unwrap().insert(message, panic.location().unwrap().file().to_owned());
            previous(panic);
        }));
        Mutex::default()
    });
    LazyLock::force(&FILES);
    let message = panic_message(f);
    let blamed = FILES.lock().unwrap()[&message].clone();
    assert!(blamed.starts_with("tests"), "{message:?} blames {blamed}");
    message
}

/// How many unread failures have mentioned `marker`. The first call starts the count.
pub fn unread_failures(marker: &str) -> usize {
    static SEEN: Mutex<Vec<Error>> = Mutex::new(Vec::new());
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        loomlet::set_failure_hook(|error, _| SEEN.lock().unwrap().push(error.clone()))
    });
    SEEN.lock().unwrap().iter().filter(|error| error.to_string().contains(marker)).count()
}

/// How a child process ended.
#[derive(Debug)]
pub struct Exit {
    pub succeeded: bool,
    pub stdout: String,
    pub stderr: String,
}

/// A command that runs the tests again, under the emulator that they run under, if any.
fn this_program() -> Command {
    let emulator = std::env::var_os("TEST_EMULATOR");
    let mut words = emulator.into_iter().chain([std::env::current_exe().unwrap().into()]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    command
}

/// Runs `f` in a process of its own, with these environment variables, and fails if that hangs.
///
/// The child runs the calling test again, as far as this call. A test that makes several calls
/// gives each a different `case`; the child skips the others, which give it `None`.
pub fn in_child(case: &str, variables: &[(&str, &str)], f: impl FnOnce()) -> Option<Exit> {
    const CASE: &str = "TEST_CHILD_CASE";
    match std::env::var(CASE) {
        Ok(wanted) if wanted == case => {
            f();
            std::process::exit(0)
        }
        Ok(_) => None,
        Err(_) => {
            let test =
                std::thread::current().name().expect("call this on the test's thread").to_owned();
            let mut child = this_program();
            child.args([&test, "--exact", "--nocapture", "--include-ignored"]);
            child.env(CASE, case).envs(variables.iter().copied());
            let Output { status, stdout, stderr } =
                within(300 * SECOND, move || child.output()).unwrap();
            let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
            Some(Exit { succeeded: status.success(), stdout: text(&stdout), stderr: text(&stderr) })
        }
    }
}

/// Runs `f` in a process of its own, where it must pass.
#[track_caller]
pub fn passes_alone(variables: &[(&str, &str)], f: impl FnOnce()) {
    let exit = in_child("alone", variables, f).unwrap();
    assert!(exit.succeeded, "{}{}", exit.stdout, exit.stderr);
}

/// An unused path, whose file is removed at the end.
pub struct TempPath(std::path::PathBuf);

impl TempPath {
    pub fn new() -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("loomlet-{}-{}", std::process::id(), COUNT.fetch_add(1, SeqCst));
        Self(std::env::temp_dir().join(name))
    }
}

impl std::ops::Deref for TempPath {
    type Target = std::path::Path;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Drop for TempPath {
    fn drop(&mut self) {
        _ = std::fs::remove_file(&self.0);
    }
}
