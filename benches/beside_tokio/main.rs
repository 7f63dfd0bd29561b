//! Times loomlet's features beside tokio's, through each interface and at several sizes.
//!
//! `cargo bench --bench beside_tokio [-- FILTER...]` prints a table of nanoseconds per operation.
//! Two short tables follow it, which the filters `connections` and `arrivals` pick.

mod arrivals;
mod cancellation;
mod channels;
mod connections;
mod downstreams;
mod fan_out;
mod futures;
mod harness;
mod io;
mod locks;
mod shapes;
mod threads;
mod workers;

fn main() {
    let bench = harness::Bench::from_arguments();
    threads::run(&bench);
    shapes::run(&bench);
    workers::run(&bench);
    cancellation::run(&bench);
    locks::run(&bench);
    io::run(&bench);
    channels::run(&bench);
    fan_out::run(&bench);
    downstreams::run(&bench);
    futures::run(&bench);
    connections::run(&bench);
    arrivals::run(&bench);
}
