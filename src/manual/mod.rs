//! The manual, which explains loomlet topic by topic. Start with the [`tutorial`].
//!
//! | To learn about | Read |
//! |---|---|
//! | Running work at once, and stopping it | [`scopes`], [`cancellation`] |
//! | Limits, retries, fan-out and pipelines | [`backpressure`] |
//! | Sharing data between threads | [`channels_and_locks`] |
//! | Work that outlives its caller | [`threads`], [`futures`], [`executors`] |
//! | Sockets, files, servers and clients | [`io`], [`web`], [`async`], [`ecosystem`] |
//! | Finding faults | [`compiler_errors`], [`diagnostics`], [`testing`] |
//! | The names that you know from elsewhere | [`coming_from`] |
//! | What to know before production | [`limits`], [`platforms`], [`safety`], [`performance`] |
//! | How it works | [`architecture`] |

/// Makes a module of a file in `docs`, whose snippets then run as doctests. The module's name must be
/// the file's with `_` for `-`, because `links.js` relies on that. The page's images come last.
macro_rules! page {
    ($name:ident, $file:literal $(, $image:literal)*) => {
        #[doc = include_str!(concat!("../../docs/", $file))]
        $(#[doc = concat!(
            "\n<script type=\"text/plain\" id=\"", $image, "\">\n",
            include_str!(concat!("../../docs/", $image)),
            "</script>",
        )])*
        #[doc = concat!("\n<script type=\"module\">\n", include_str!("links.js"), "</script>")]
        pub mod $name {}
    };
}

page!(architecture, "architecture.md");
page!(backpressure, "backpressure.md", "downstream.svg");
page!(cancellation, "cancellation.md");
page!(channels_and_locks, "channels-and-locks.md");
page!(coming_from, "coming-from.md");
page!(compiler_errors, "compiler-errors.md");
page!(diagnostics, "diagnostics.md");
page!(executors, "executors.md");
page!(futures, "futures.md");
page!(io, "io.md");
page!(limits, "limits.md");
page!(performance, "performance.md");
page!(platforms, "platforms.md");
page!(safety, "safety.md");
page!(scopes, "scopes.md");
page!(testing, "testing.md");
page!(threads, "threads.md");

// These pages are always shown, but their snippets run only with the features that they need.
#[cfg(any(not(doctest), feature = "tokio"))]
page!(r#async, "async.md");
#[cfg(any(not(doctest), all(feature = "web", feature = "ureq")))]
page!(tutorial, "tutorial.md");

// The `interop` package runs these pages' snippets, since they need other clients and real databases.
#[cfg(not(doctest))]
page!(ecosystem, "ecosystem.md");
#[cfg(not(doctest))]
page!(web, "web.md");

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
mod readme {}
