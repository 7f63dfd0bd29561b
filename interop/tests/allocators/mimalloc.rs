//! The check on thread-locals, with mimalloc as the allocator.

mod checks;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
