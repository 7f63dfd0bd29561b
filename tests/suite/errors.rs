//! Cancellations inside other errors, error chains, and panic payloads.

use std::error::Error as StdError;
use std::io::{self, ErrorKind};
use std::panic::resume_unwind;

use anyhow::anyhow;
use loomlet::channel::{RecvError, SendError};
use loomlet::future::FutureState;
use loomlet::{BoxError, CancelReason, Cancelled, Error, VCompletableFuture, spawn};

use crate::common::*;

#[derive(Debug, thiserror::Error)]
enum AppError {
    #[error(transparent)]
    Cancelled(Cancelled),
    #[error(transparent)]
    Io(io::Error),
    #[error(transparent)]
    Any(anyhow::Error),
    #[error("the order was not placed")]
    Order(#[source] BoxError),
    /// Like ureq's errors, this prints what it holds and has no source.
    #[error("client: {0}")]
    Client(io::Error),
    #[error("{0}, and the rollback failed too")]
    Rollback(Cancelled),
}

type Wrap = fn(Cancelled) -> BoxError;

const WITHOUT_A_MESSAGE: &[Wrap] = &[
    |it| it.into(),
    |it| io::Error::from(it).into(),
    |it| io::Error::other(io::Error::other(Error::from(it))).into(),
    |it| anyhow!(it).into(),
    |it| anyhow!(Error::from(it)).into(),
    |it| AppError::Cancelled(it).into(),
    |it| AppError::Io(it.into()).into(),
    |it| AppError::Any(AppError::Cancelled(it).into()).into(),
    |it| RecvError::Cancelled(it).into(),
    |it| SendError::Cancelled(1, it).into(),
];

const WITH_A_MESSAGE: &[Wrap] = &[
    |it| anyhow!(it).context("loading").context("starting").into(),
    |it| AppError::Order(io::Error::from(it).into()).into(),
    |it| AppError::Order(AppError::Cancelled(it).into()).into(),
    |it| AppError::Client(it.into()).into(),
    |it| anyhow!(AppError::Client(it.into())).into(),
    |it| anyhow!(Error::new(AppError::Order(it.into()))).into(),
    |it| io::Error::other(AppError::Order(it.into())).into(),
];

#[test]
fn a_cancellation_is_found_through_every_wrapper() {
    for reason in [CancelReason::Deadline, CancelReason::Requested, CancelReason::NoOsThread] {
        let cancelled = Cancelled::from(reason);
        for (index, wrap) in WITHOUT_A_MESSAGE.iter().chain(WITH_A_MESSAGE).enumerate() {
            let wrapped = wrap(cancelled);
            assert_eq!(Cancelled::find(&*wrapped), Some(cancelled), "{wrapped:?}");
            let (message, error) = (wrapped.to_string(), Error::new(wrapped));
            assert!(error.is_cancelled() && error.is_timeout() == cancelled.is_timeout());
            assert_eq!(error.to_string(), message);
            assert_eq!(matches!(error, Error::Cancelled(_)), index < WITHOUT_A_MESSAGE.len());
            assert_eq!(Cancelled::find(&io::Error::from(error)), Some(cancelled));
        }
    }
}

#[test]
fn a_wrapped_deadline_keeps_its_wrapper_and_counts_as_a_timeout_everywhere() {
    let error = Error::new(AppError::Order(Cancelled::from(CancelReason::Deadline).into()));
    assert!(matches!(error.downcast_ref(), Some(AppError::Order(_))));
    assert_eq!(VCompletableFuture::<()>::failed(error.clone()).state(), FutureState::Cancelled);
    assert_eq!(io::Error::from(error).kind(), ErrorKind::TimedOut);
}

#[test]
fn text_and_other_failures_do_not_pass_for_a_cancellation() {
    #[derive(Debug)]
    struct Cycle;
    impl std::fmt::Display for Cycle {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("")
        }
    }
    impl StdError for Cycle {
        fn source(&self) -> Option<&(dyn StdError + 'static)> {
            Some(&Cycle)
        }
    }
    let cancelled = Cancelled::from(CancelReason::Deadline);
    let others: [BoxError; 5] = [
        cancelled.to_string().into(),
        anyhow!("cancelled: the deadline passed").into(),
        io::Error::from(ErrorKind::TimedOut).into(),
        AppError::Rollback(cancelled).into(),
        Cycle.into(),
    ];
    for other in others {
        assert!(!Error::new(other).is_cancelled());
    }
}

#[test]
fn the_failure_hook_hears_of_a_wrapped_cancellation_only_if_resources_ran_out() {
    for (reason, reports) in [(CancelReason::Deadline, 0), (CancelReason::NoStack, 1)] {
        let marker = format!("wrapped {reason:?}");
        unread_failures(&marker);
        let error = anyhow!(Cancelled::from(reason)).context(marker.clone());
        simulated_once(|| drop(VCompletableFuture::<()>::supply_async(|| Err(error.into()))));
        assert_eq!(unread_failures(&marker), reports);
    }

    fn simulated_once(f: impl FnOnce() + Send + 'static) {
        loomlet::testing::simulate(0, || (f(), settle()));
    }
}

#[test]
fn a_chain_prints_each_cause_once() {
    let failed = Error::new(AppError::Order("no stock".into()));
    assert_eq!(format!("{:#}", anyhow!(failed)), "the order was not placed: no stock");
    let cancelled = Error::from(Cancelled::from(CancelReason::Deadline));
    assert_eq!(format!("{:#}", anyhow!(cancelled)), "cancelled: the deadline passed");
}

#[test]
fn joining_gives_the_payload_of_a_panic_once() {
    let Err(Error::Panicked(panic)) = spawn(|| resume_unwind(Box::new(7_u8))).join() else {
        panic!("the thread did not panic")
    };
    assert_eq!(panic.clone().into_payload().downcast_ref(), Some(&7_u8));
    assert!(panic.into_payload().is::<String>());
}
