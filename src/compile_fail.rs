//! Programs that must not compile. Each has a twin that does, so that a typo cannot pass for proof.
//!
//! The first of them are the errors in `docs/compiler-errors.md`. Where no twin follows, it is the cure
//! that the page or the item's rustdoc shows.
//!
//! ```compile_fail,E0283
//! # use loomlet::{Error, scope};
//! let answer = scope(|s| Ok(s.fork(|| Ok(42)).join()?))?;
//! # Ok::<(), Error>(())
//! ```
//!
//! ```compile_fail,E0277
//! use loomlet::{Cancelled, channel::Sender};
//!
//! #[derive(Debug, thiserror::Error)]
//! enum JobError {
//!     #[error(transparent)]
//!     Cancelled(#[from] Cancelled),
//! }
//!
//! fn produce(rows: &Sender<u32>) -> Result<(), JobError> {
//!     rows.send(1)?;
//!     Ok(())
//! }
//! ```
//!
//! ```compile_fail,E0521
//! use loomlet::channel::Sender;
//!
//! fn pass_on<'a>(line: &'a str, lines: &Sender<&'a str>) -> anyhow::Result<()> {
//!     lines.send(line)?;
//!     Ok(())
//! }
//! ```
//!
//! ```compile_fail,E0499
//! # use loomlet::channel::{Select, unbounded};
//! # let ((_a, urgent), (_b, routine)) = (unbounded::<u32>(), unbounded::<u32>());
//! let mut jobs = Vec::new();
//! Select::new().recv(&urgent, |job| jobs.push(job)).recv(&routine, |job| jobs.push(job)).try_now();
//! ```
//!
//! ```compile_fail,E0277
//! static PORT: loomlet::sync::OnceCell<u16> = loomlet::sync::OnceCell::new();
//! let port = PORT.get_or_try_init(|| "8080".parse::<u16>());
//! ```
//!
//! ```
//! static PORT: loomlet::sync::OnceCell<u16> = loomlet::sync::OnceCell::new();
//! assert_eq!(PORT.get_or_try_init_uncancellable(|| "8080".parse::<u16>()), Ok(&8080));
//! ```
//!
//! ```compile_fail,E0277
//! static BUSY: loomlet::sync::Mutex<()> = loomlet::sync::Mutex::new(());
//! let guard = BUSY.lock();
//! loomlet::spawn(move || drop(guard));
//! ```
//!
//! ```
//! static BUSY: loomlet::sync::Semaphore = loomlet::sync::Semaphore::new(1);
//! let permit = BUSY.acquire()?;
//! loomlet::spawn(move || drop(permit));
//! # Ok::<(), loomlet::Cancelled>(())
//! ```

/// A fork cannot borrow what dies with the scope's body.
///
/// ```compile_fail,E0373
/// loomlet::scope(|s| -> Result<(), loomlet::Error> {
///     let local = String::new();
///     s.fork(|| Ok(local.len()));
///     Ok(())
/// }).unwrap();
/// ```
///
/// ```
/// loomlet::scope(|s| -> Result<(), loomlet::Error> {
///     let local = String::new();
///     s.fork(move || Ok(local.len()));
///     Ok(())
/// }).unwrap();
/// ```
struct EscapingBorrow;

/// A subtask's handle cannot leave its scope.
///
/// ```compile_fail,E0521
/// let mut kept = None;
/// loomlet::scope(|s| -> Result<(), loomlet::Error> {
///     kept = Some(s.fork(|| Ok(1)));
///     Ok(())
/// }).unwrap();
/// ```
///
/// ```
/// let mut kept = None;
/// loomlet::scope(|s| -> Result<(), loomlet::Error> {
///     kept = Some(s.fork(|| Ok(1)).join());
///     Ok(())
/// }).unwrap();
/// ```
struct EscapingSubtask;

/// What a fork borrows stays borrowed until the scope ends, whatever happens to its handle.
///
/// ```compile_fail,E0506
/// let (mut lent, mut other) = (0, 0);
/// loomlet::scope(|s| -> Result<(), loomlet::Error> {
///     std::mem::forget(s.fork(|| Ok(lent + 1)));
///     lent = 1;
///     Ok(())
/// }).unwrap();
/// ```
///
/// ```
/// let (mut lent, mut other) = (0, 0);
/// loomlet::scope(|s| -> Result<(), loomlet::Error> {
///     std::mem::forget(s.fork(|| Ok(lent + 1)));
///     other = 1;
///     Ok(())
/// }).unwrap();
/// ```
struct ForgottenSubtask;

/// A scope cannot pass for a shorter one, whose forks could borrow from its body.
///
/// ```compile_fail
/// use loomlet::Scope;
/// fn shorten<'a, 'long: 'a, 'env>(s: &'a Scope<'long, 'env>) -> &'a Scope<'a, 'env> { s }
/// ```
///
/// ```compile_fail
/// use loomlet::Race;
/// fn shorten<'a, 'long: 'a, 'env>(r: &'a Race<'long, 'env, u8>) -> &'a Race<'a, 'env, u8> { r }
/// ```
///
/// ```
/// use loomlet::{Race, Scope};
/// fn keep<'a, 'long: 'a, 'env>(s: &'a Scope<'long, 'env>) -> &'a Scope<'long, 'env> { s }
/// fn same<'a, 'long: 'a, 'env>(r: &'a Race<'long, 'env, u8>) -> &'a Race<'long, 'env, u8> { r }
/// ```
struct ShortenedScope;

/// Nor can it take errors or results that borrow for less long than its owner expects.
///
/// ```compile_fail
/// use loomlet::Scope;
/// fn weaken<'s, 'e>(s: &'s Scope<'s, 'e, &'static u8>) -> &'s Scope<'s, 'e, &'e u8> { s }
/// ```
///
/// ```compile_fail
/// use loomlet::Race;
/// fn weaken<'s, 'e>(r: &'s Race<'s, 'e, &'static u8>) -> &'s Race<'s, 'e, &'e u8> { r }
/// ```
///
/// ```
/// use loomlet::{Race, Scope};
/// fn keep<'s, 'e>(s: &'s Scope<'s, 'e, &'static u8>) -> &'s Scope<'s, 'e, &'static u8> { s }
/// fn same<'s, 'e>(r: &'s Race<'s, 'e, &'static u8>) -> &'s Race<'s, 'e, &'static u8> { r }
/// ```
struct WeakenedScope;

/// A subtask's handle may drop its result, so it cannot outlive what that borrows.
///
/// ```compile_fail,E0597
/// fn pass<'s, 'a>(subtask: loomlet::Subtask<'s, &'a u8>, _: &'a u8) -> loomlet::Subtask<'s, &'a u8> { subtask }
/// fn hold(subtask: loomlet::Subtask<'_, &'static u8>) {
///     let _handle;
///     let local = 0;
///     _handle = pass(subtask, &local);
/// }
/// ```
///
/// ```
/// fn pass<'s, 'a>(subtask: loomlet::Subtask<'s, &'a u8>, _: &'a u8) -> loomlet::Subtask<'s, &'a u8> { subtask }
/// fn hold(subtask: loomlet::Subtask<'_, &'static u8>) {
///     let local = 0;
///     let _handle;
///     _handle = pass(subtask, &local);
/// }
/// ```
struct SubtaskOutlivesResult;

/// A fork cannot capture an `Rc`.
///
/// ```compile_fail,E0277
/// let shared = std::rc::Rc::new(1);
/// loomlet::scope(|s| s.fork(|| Ok(*shared)).join()).unwrap();
/// ```
///
/// ```
/// let shared = std::sync::Arc::new(1);
/// loomlet::scope(|s| s.fork(|| Ok(*shared)).join()).unwrap();
/// ```
struct RcInFork;

/// A fork cannot return an `Rc`.
///
/// ```compile_fail,E0277
/// loomlet::scope(|s| s.fork(|| Ok(std::rc::Rc::new(1))).join()).unwrap();
/// ```
///
/// ```
/// loomlet::scope(|s| s.fork(|| Ok(std::sync::Arc::new(1))).join()).unwrap();
/// ```
struct RcFromFork;

/// A fork cannot fail with an `Rc`.
///
/// ```compile_fail,E0277
/// struct Fault(Option<std::rc::Rc<u8>>);
/// impl From<loomlet::Cancelled> for Fault {
///     fn from(_: loomlet::Cancelled) -> Self { Self(None) }
/// }
/// let _ = loomlet::scope(|s| -> Result<(), Fault> { Ok(s.fork(|| Ok(())).join()?) });
/// ```
///
/// ```
/// struct Fault(Option<std::sync::Arc<u8>>);
/// impl From<loomlet::Cancelled> for Fault {
///     fn from(_: loomlet::Cancelled) -> Self { Self(None) }
/// }
/// let _ = loomlet::scope(|s| -> Result<(), Fault> { Ok(s.fork(|| Ok(())).join()?) });
/// ```
struct RcInError;

/// A spawned thread cannot borrow.
///
/// ```compile_fail,E0373
/// let local = String::new();
/// loomlet::spawn(|| local.len());
/// ```
///
/// ```
/// let local = String::new();
/// loomlet::spawn(move || local.len());
/// ```
struct BorrowInSpawn;

/// A scoped value cannot be a `const`, which has no one address.
///
/// ```compile_fail,E0716
/// const KEY: loomlet::ScopedValue<u8> = loomlet::ScopedValue::new();
/// KEY.run(1, || ());
/// ```
///
/// ```
/// static KEY: loomlet::ScopedValue<u8> = loomlet::ScopedValue::new();
/// KEY.run(1, || ());
/// ```
struct ConstScopedValue;

/// An inheritable variable cannot hold an `Rc`.
///
/// ```compile_fail,E0277
/// loomlet::inheritable_per_thread!(static SHARED: std::rc::Rc<u8> = 1.into());
/// ```
///
/// ```
/// loomlet::per_thread!(static SHARED: std::rc::Rc<u8> = 1.into());
/// ```
struct InheritedRc;

/// A continuation is not `Send`.
///
/// ```compile_fail,E0277
/// let continuation: loomlet::Continuation = loomlet::Continuation::new(|_, ()| ());
/// loomlet::spawn(move || drop(continuation));
/// ```
///
/// ```
/// let continuation: loomlet::Continuation = loomlet::Continuation::new(|_, ()| ());
/// loomlet::shield(move || drop(continuation));
/// ```
struct SendContinuation;

/// A continuation cannot borrow, as it could be forgotten.
///
/// ```compile_fail,E0373
/// let local = String::new();
/// let _ = loomlet::Continuation::<(), (), _>::new(|_, ()| local.len());
/// ```
///
/// ```
/// let local = String::new();
/// let _ = loomlet::Continuation::<(), (), _>::new(move |_, ()| local.len());
/// ```
struct BorrowInContinuation;

/// A subtask cannot use a yielder.
///
/// ```compile_fail,E0277
/// let _ = loomlet::Continuation::new(|yielder: loomlet::continuation::Yielder, ()| {
///     loomlet::scope(|s| s.fork(|| yielder.suspend(())).join())
/// });
/// ```
///
/// ```
/// let _ = loomlet::Continuation::new(|yielder: loomlet::continuation::Yielder, ()| {
///     loomlet::scope(|s| yielder.suspend(()))
/// });
/// ```
struct YielderInFork;
