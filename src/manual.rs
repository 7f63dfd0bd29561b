//! Runs the snippets of the manual as doctests.

/// `page!(name, "file")` tests one page.
macro_rules! page {
    ($name:ident, $file:literal) => {
        #[doc = include_str!(concat!("../", $file))]
        mod $name {}
    };
}
page!(cancellation, "docs/cancellation.md");
page!(safety, "docs/safety.md");
page!(scopes, "docs/scopes.md");
page!(threads, "docs/threads.md");
page!(backpressure, "docs/backpressure.md");
page!(channels_and_locks, "docs/channels-and-locks.md");
page!(io, "docs/io.md");
page!(diagnostics, "docs/diagnostics.md");
page!(readme, "README.md");
page!(tutorial, "docs/tutorial.md");
page!(futures, "docs/futures.md");
page!(async_code, "docs/async.md");
page!(executors, "docs/executors.md");
page!(testing, "docs/testing.md");
page!(compiler_errors, "docs/compiler-errors.md");
