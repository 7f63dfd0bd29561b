//! Tests of the public API, one module for each behaviour. They share a binary to build quickly.

mod common;

mod simulation;
