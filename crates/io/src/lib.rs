//! The event loop: drivers, tasks, timers, buffers, sockets and system calls.
//!
//! A thread has at most one [`EventLoop`]. Tasks, [`Socket`]s and [`Listener`]s belong to the
//! thread that made them and must be dropped before its loop. The loop offers the phases of a
//! turn, and each program writes its own turn from them.
//!
//! A *turn* is one iteration of the loop: get events, accept, then a *work phase* that polls the
//! ready tasks.
//!
//! All of the project's `unsafe` is here. Internal to Highwater: no stable interface.

#![allow(unsafe_code)]

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
compile_error!("Highwater runs on 64-bit Linux only");

mod blocking_pool;
mod buffer;
pub mod child;
mod driver;
mod event_loop;
pub mod floor;
pub mod fork;
mod listener;
pub mod meter;
mod options;
mod outgoing;
pub mod pages;
pub mod process;
pub mod sampler;
mod socket;
mod steering;
pub mod task;
pub mod tcp;
mod timer;
pub mod tun;
mod watched;

pub use blocking_pool::BlockingPool;
pub use buffer::Buffer;
pub use event_loop::{EventLoop, eagerly, reads_eagerly};
pub use listener::Listener;
pub use options::{DriverKind, Eagerness, Options, SendMethod};
pub use outgoing::{Outgoing, SentFile};
pub use socket::Socket;
pub use task::{boxed, spawn, spawn_now, yield_now};
pub use timer::{now, poll_deadline, sleep_until, timeout_at};
pub use watched::Watched;
