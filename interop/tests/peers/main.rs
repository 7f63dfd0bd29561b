//! Real clients and servers on loopback. Most run on one carrier, so a call that blocked it would hang.

mod common;

mod databases;
mod simulated;
mod streams;
mod sync_postgres;
mod transactions;
mod web;
mod with_axum;
mod with_reqwest;
mod with_tonic;
mod with_ureq;
