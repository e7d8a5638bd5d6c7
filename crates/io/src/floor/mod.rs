//! The floor: the cheapest possible server, as a baseline for benchmarks.
//!
//! It answers every read with the same bytes and parses nothing. It has no tasks, timers or limits,
//! so what it spends on a request is what the kernel does.

mod epoll;
mod uring;

pub use epoll::serve as serve_on_epoll;
pub use uring::serve as serve_on_uring;

/// What to do with each read.
#[derive(Clone, Copy)]
pub struct Canned {
    pub reply: &'static [u8],
    pub then_close: bool,
}
