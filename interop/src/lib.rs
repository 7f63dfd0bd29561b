//! Holds the tests, and the manual's snippets, that need heavy crates or database servers.
//! `.ci/interop` runs them.

#[cfg(doctest)]
#[doc = include_str!("../../docs/ecosystem.md")]
mod ecosystem {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/web.md")]
mod web {}
