//! Who gets in. These are policies only: they do no I/O, and time is an argument.
//!
//! A worker tells its [`Controller`] about every [`Turn`]. From that it learns what a connection
//! costs and whether a queue stands, and says how many connections to accept in a turn, what share
//! of new clients to let in, how long the listen queue should be, and whom to refuse. Until a queue has stood, nobody is refused who
//! could be served within half a second.
//!
//! Internal to Highwater: no stable interface.

pub mod backend;
mod clients;
mod controller;
mod cost;
mod intake;
pub mod queue;
mod rate;
mod standing;

pub use clients::{Clients, client_of};
pub use controller::{Change, Controller, Shedding, Turn, TurnedAway, Verdict};
pub use intake::Thinning;
pub use rate::{Rate, RateLimiter};
