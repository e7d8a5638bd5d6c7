//! How much runs, who goes first and who is refused. These are policies only: they do no I/O, and
//! time is an argument.
//!
//! [`worker`] protects the server's own loop and [`backend`] an application. Both use [`queue`] for
//! the order of service, and to tell a harmful queue from a harmless one.
//!
//! Internal to Highwater: no stable interface.

pub mod backend;
mod clients;
pub mod queue;
mod rate;
pub mod worker;

pub use clients::{Clients, client_of};
pub use rate::{Rate, RateLimiter};
