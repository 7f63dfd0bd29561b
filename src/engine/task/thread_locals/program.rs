//! What the symbol table says of the program's thread-locals.

use std::ops::Range;
use std::sync::LazyLock;

use crate::engine::observe::pin_event::HoldCause;
use crate::platform::introspect::SymbolTable;

/// Crates whose thread-locals need no check. Their initialisers and destructors never reach a wait,
/// and what they keep is either a cache or is checked by the crate itself.
const HARMLESS: &[&str] = &[
    "backtrace",
    "crossbeam_channel",
    "crossbeam_epoch",
    "crossbeam_utils",
    "fastrand",
    "futures_util",
    "hyper",
    "loomlet",
    "parking_lot_core",
    "rand",
    "rayon_core",
    "regex_automata",
    "reqwest",
    "sharded_slab",
    "std",
    "thread_local",
    "tokio",
    "tracing_subscriber",
];

/// Crates whose initialisers and destructors never reach a wait, but whose guards must not be kept
/// across one.
const WITH_GUARDS: &[&str] = &["futures_executor", "metrics", "tracing_core"];

#[derive(Default)]
pub(super) struct Program {
    /// The thread-locals that are not known to be harmless.
    pub(super) variables: Vec<Variable>,
    /// The code of all initialisers and destructors, by address, if any of them may wait.
    pub(super) functions: Vec<(Range<usize>, HoldCause)>,
}

pub(super) struct Variable {
    /// Its path, such as `shop::users::CURRENT`.
    pub(super) name: String,
    /// Its bytes in an OS thread's block of thread-locals.
    pub(super) offsets: Range<usize>,
}

pub(super) fn get() -> &'static Program {
    static PROGRAM: LazyLock<Program> = LazyLock::new(|| Program::read().unwrap_or_default());
    &PROGRAM
}

impl Program {
    fn read() -> Option<Self> {
        let table = SymbolTable::open()?;
        // Only Rust's names demangle, which leaves out the thread-locals of allocators written in C.
        let variables: Vec<_> = (table.thread_locals()?.into_iter())
            .filter_map(|(name, offsets)| Some(Variable { name: declared_name(&name)?, offsets }))
            .filter(|variable| !HARMLESS.contains(&variable.crate_name()))
            .collect();
        let mut functions = Vec::new();
        if variables.iter().any(|variable| !WITH_GUARDS.contains(&variable.crate_name())) {
            let candidates = table.functions(&["3sys12thread_local6native", INITIALISER])?;
            functions.extend(
                candidates.into_iter().filter_map(|(name, code)| Some((code, role(&name)?))),
            );
            functions.sort_by_key(|(code, _)| code.start);
        }
        Some(Self { variables, functions })
    }

    /// Whether `address` is in an initialiser or a destructor.
    pub(super) fn cause_at(&self, address: usize) -> Option<HoldCause> {
        let after = self.functions.partition_point(|(code, _)| code.start <= address);
        let (code, cause) = self.functions[..after].last()?;
        code.contains(&address).then_some(*cause)
    }
}

impl Variable {
    fn crate_name(&self) -> &str {
        self.name.trim_start_matches('<').split("::").next().unwrap_or_default()
    }
}

/// The function in which `thread_local!` puts the user's expression.
const INITIALISER: &str = "__rust_std_internal_init_fn";

fn demangle(symbol: &str) -> Option<String> {
    rustc_demangle::try_demangle(symbol).ok().map(|name| format!("{name:#}"))
}

/// The name that the user wrote, without the closures and the static that `thread_local!` adds to it.
fn declared_name(symbol: &str) -> Option<String> {
    let path = demangle(symbol)?;
    let mut name = path.split("::__RUST_STD_INTERNAL_VAL").next()?;
    while let Some((outer, last)) = name.rsplit_once("::")
        && last.starts_with('{')
    {
        name = outer;
    }
    Some(name.to_owned())
}

/// The optimiser may inline either of the two functions on the way to an initialiser, so both count.
fn role(symbol: &str) -> Option<HoldCause> {
    let name = demangle(symbol)?;
    match name.trim_start_matches('<').strip_prefix("std::sys::thread_local::native::") {
        Some(item) if item.contains(">::get_or_init_slow") => Some(HoldCause::ThreadLocalInit),
        Some(item) if item.starts_with("lazy::destroy") || item.starts_with("eager::destroy") => {
            Some(HoldCause::Callback)
        }
        _ => name.ends_with(INITIALISER).then_some(HoldCause::ThreadLocalInit),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_of_rusts_manglings_are_understood() {
        let legacy = "_ZN1t1B29_$u7b$$u7b$constant$u7d$$u7d$28_$u7b$$u7b$closure$u7d$$u7d$23__RUST_STD_INTERNAL_VAL17hfe966a8874be3e39E.llvm.12";
        for variable in [legacy, "_RNvNCNKNvCsjMaewn57Afh_1t1B0023___RUST_STD_INTERNAL_VAL"] {
            assert_eq!(declared_name(variable).as_deref(), Some("t::B"));
        }
        assert_eq!(declared_name("_rjem_je_tsd_tls"), None);

        for initialiser in [
            "_ZN1t1A27__rust_std_internal_init_fn17h0e51a34b61e6e1dcE",
            "_ZN3std3sys12thread_local6native4lazy20Storage$LT$T$C$D$GT$16get_or_init_slow17hfb45f3e482cc90e7E",
            "_RINvMs0_NtNtNtNtCsjrHSEGnQ3l9_3std3sys12thread_local6native4lazyINtB6_7StorageNtNtCslNYArtu3iFV_5alloc6string6StringuE16get_or_init_slowNvNvCsjMaewn57Afh_1t1B27___rust_std_internal_init_fnEB2e_",
        ] {
            assert_eq!(role(initialiser), Some(HoldCause::ThreadLocalInit), "{initialiser}");
        }
        // A closure that is written in an initialiser may run long after it.
        let closure = "_ZN1t1A27__rust_std_internal_init_fn28_$u7b$$u7b$closure$u7d$$u7d$17h0e51a34b61e6e1dcE";
        assert_eq!(role(closure), None);
    }
}
