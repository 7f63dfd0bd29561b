//! Looking inside the running program, for the checks on thread-locals.

mod raw_memory;
mod symbol_table;

pub(crate) use crate::platform::walk::Frame;
pub(crate) use raw_memory::{LiveStack, ThreadLocalBlock};
pub(crate) use symbol_table::SymbolTable;
