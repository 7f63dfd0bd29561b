//! The check on thread-locals, with jemalloc as the allocator.

mod checks;

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;
