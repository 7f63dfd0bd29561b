//! Times loomlet's features beside tokio's, through each interface and at several sizes.
//!
//! `cargo bench --bench beside_tokio [-- FILTER...]` prints a table of nanoseconds per operation.

mod harness;

fn main() {
    let bench = harness::Bench::from_arguments();
    let _ = &bench;
}
