//! A runtime's settings: their defaults, their limits, and how they are read from the environment.

use std::env::{self, VarError};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use crate::engine::observe::pin_event::PinEvent;
use crate::platform::Signal;

const CARRIERS: RangeInclusive<usize> = 1..=4096;
const STACK_SIZES: RangeInclusive<usize> = 32 << 10..=1 << 30;
const DEFAULT_MAX_POOL_SIZE: usize = 256;
/// Ordinary libraries need up to 123 KiB in a release build, and 1.4 MiB in a debug build.
const DEFAULT_STACK_SIZE: usize = if cfg!(debug_assertions) { 2 << 20 } else { 1 << 20 };

const DEFAULT_PIN_THRESHOLD: Duration = Duration::from_millis(100);

pub(crate) type PinHook = Arc<dyn Fn(&PinEvent) + Send + Sync>;

/// Wraps the life of each carrier; it must call its argument.
pub(crate) type AroundCarrier = Arc<dyn Fn(&mut dyn FnMut()) + Send + Sync>;

/// A setting that cannot be used. Its message names the setting and what would do.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{name} is {value:?}, but must be {expected}")]
pub struct InvalidSetting {
    name: &'static str,
    value: String,
    expected: String,
}

impl InvalidSetting {
    fn new(name: &'static str, value: impl ToString, expected: impl Into<String>) -> Self {
        Self { name, value: value.to_string(), expected: expected.into() }
    }
}

/// How much to report when a thread holds its carrier for long.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[doc(alias = "tracePinnedThreads")]
pub enum TracePinned {
    /// Nothing.
    Off,
    /// Which thread, where it was spawned, and for how long.
    #[default]
    Short,
    /// Its stack too, on Linux and if it is blocked.
    Full,
}

/// What the user has set. The rest takes its default.
#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub(crate) parallelism: Option<usize>,
    pub(crate) max_pool_size: Option<usize>,
    pub(crate) stack_size: Option<usize>,
    pub(crate) trace_pinned: Option<TracePinned>,
    pub(crate) pin_threshold: Option<Duration>,
    pub(crate) on_pinned: Option<PinHook>,
    pub(crate) around_carrier: Option<AroundCarrier>,
}

#[derive(Clone)]
pub(crate) struct Config {
    pub(crate) parallelism: usize,
    pub(crate) max_pool_size: usize,
    /// The most carriers there may be, counting those in held waits.
    pub(crate) max_carriers: usize,
    pub(crate) stack_size: usize,
    pub(crate) trace_pinned: TracePinned,
    pub(crate) pin_threshold: Duration,
    pub(crate) on_pinned: Option<PinHook>,
    pub(crate) dump_signal: Option<DumpSignal>,
    pub(crate) around_carrier: Option<AroundCarrier>,
}

/// The signal that asks for a dump, and where the dump goes if not to standard error.
#[derive(Clone)]
pub(crate) struct DumpSignal {
    pub(crate) signal: Signal,
    pub(crate) file: Option<PathBuf>,
}

impl DumpSignal {
    /// This is the operator's to set, so every runtime reads it.
    pub(crate) fn from_environment() -> Result<Option<Self>, InvalidSetting> {
        let parse = |name, text: &str| {
            Signal::parse(text).ok_or_else(|| InvalidSetting::new(name, text, Signal::CHOICES))
        };
        let file =
            env::var_os("LOOMLET_DUMP_FILE").filter(|path| !path.is_empty()).map(PathBuf::from);
        Ok(or_variable(None, "LOOMLET_DUMP_SIGNAL", parse)?.map(|signal| Self { signal, file }))
    }
}

impl Settings {
    /// Fills what is unset from the `LOOMLET_*` variables.
    pub(crate) fn or_environment(self) -> Result<Self, InvalidSetting> {
        let count = |name, text: &str| carriers(name, usize::from_str(text).map_err(|_| text));
        let size = |name, text: &str| stack_size(name, parse_bytes(text).unwrap_or(0), text);
        let trace = |name, text: &str| match &*text.to_ascii_lowercase() {
            "off" => Ok(TracePinned::Off),
            "short" => Ok(TracePinned::Short),
            "full" => Ok(TracePinned::Full),
            _ => Err(InvalidSetting::new(name, text, "`off`, `short` or `full`")),
        };
        Ok(Self {
            parallelism: or_variable(self.parallelism, "LOOMLET_PARALLELISM", count)?,
            max_pool_size: or_variable(self.max_pool_size, "LOOMLET_MAX_POOL_SIZE", count)?,
            stack_size: or_variable(self.stack_size, "LOOMLET_STACK_SIZE", size)?,
            trace_pinned: or_variable(self.trace_pinned, "LOOMLET_TRACE_PINNED", trace)?,
            ..self
        })
    }

    pub(crate) fn check(self) -> Result<Config, InvalidSetting> {
        let limit =
            self.max_pool_size.map(|limit| carriers("max_pool_size", Ok(limit))).transpose()?;
        // This counts container quotas and CPU affinity.
        let cores = || {
            std::thread::available_parallelism()
                .map_or(1, usize::from)
                .min(limit.unwrap_or(*CARRIERS.end()))
        };
        let parallelism = carriers("parallelism", Ok(self.parallelism.unwrap_or_else(cores)))?;
        let max_pool_size = limit.unwrap_or(DEFAULT_MAX_POOL_SIZE.max(parallelism));
        if max_pool_size < parallelism {
            let expected =
                format!("at least the parallelism, {parallelism}, as it counts all carriers");
            return Err(InvalidSetting::new(
                "max_pool_size (LOOMLET_MAX_POOL_SIZE)",
                max_pool_size,
                expected,
            ));
        }
        Ok(Config {
            parallelism,
            max_pool_size,
            max_carriers: limit.unwrap_or(*CARRIERS.end()),
            stack_size: checked_stack_size(self.stack_size.unwrap_or(DEFAULT_STACK_SIZE))?,
            trace_pinned: self.trace_pinned.unwrap_or_default(),
            pin_threshold: self.pin_threshold.unwrap_or(DEFAULT_PIN_THRESHOLD),
            on_pinned: self.on_pinned,
            dump_signal: DumpSignal::from_environment()?,
            around_carrier: self.around_carrier,
        })
    }
}

/// An empty variable counts as unset.
fn or_variable<T>(
    set: Option<T>,
    name: &'static str,
    parse: impl Fn(&'static str, &str) -> Result<T, InvalidSetting>,
) -> Result<Option<T>, InvalidSetting> {
    match env::var(name) {
        _ if set.is_some() => Ok(set),
        Ok(text) if !text.trim().is_empty() => parse(name, text.trim()).map(Some),
        Err(VarError::NotUnicode(text)) => parse(name, &text.to_string_lossy()).map(Some),
        _ => Ok(None),
    }
}

/// Reads a size such as `262144`, `256k` or `1.5 MiB`. Every unit is a power of 1,024.
fn parse_bytes(text: &str) -> Option<usize> {
    let text = text.to_ascii_lowercase().replace([' ', '_'], "");
    let number = text.trim_end_matches(|it: char| it.is_ascii_alphabetic());
    let power = match &text[number.len()..] {
        "" | "b" => 0,
        "k" | "kb" | "ki" | "kib" => 1,
        "m" | "mb" | "mi" | "mib" => 2,
        "g" | "gb" | "gi" | "gib" => 3,
        _ => return None,
    };
    Some((f64::from_str(number).ok()? * 1024_f64.powi(power)).round() as usize)
}

fn carriers(name: &'static str, count: Result<usize, &str>) -> Result<usize, InvalidSetting> {
    let expected =
        || format!("a number of carriers from {} to {}", CARRIERS.start(), CARRIERS.end());
    match count {
        Ok(count) if CARRIERS.contains(&count) => Ok(count),
        Ok(count) => Err(InvalidSetting::new(name, count, expected())),
        Err(text) => Err(InvalidSetting::new(name, text, expected())),
    }
}

/// Checks a size in bytes, and rounds it up by at most a quarter, so that there are few sizes.
pub(crate) fn checked_stack_size(bytes: usize) -> Result<usize, InvalidSetting> {
    stack_size("stack_size", bytes, bytes)
}

fn stack_size(
    name: &'static str,
    bytes: usize,
    as_given: impl ToString,
) -> Result<usize, InvalidSetting> {
    if !STACK_SIZES.contains(&bytes) {
        return Err(InvalidSetting::new(
            name,
            as_given,
            "a number of bytes from 32 KiB to 1 GiB, such as 512 KiB",
        ));
    }
    Ok(bytes.next_multiple_of((1 << (bytes.ilog2() - 2)).max(16 << 10)))
}
