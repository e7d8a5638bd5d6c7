//! The load laboratory behind the `highwater-lab` command. Internal: no stable interface.
//!
//! Imports between the modules point one way. `ARCHITECTURE.md` gives the order.

pub mod analysis;
mod cli;
pub mod client;
pub mod exit;
pub mod fileset;
pub mod httperf;
pub mod interrupt;
pub mod link;
pub mod load;
pub mod micro;
pub mod mock;
pub mod probe;
pub mod random;
pub mod report;
pub mod results;
pub mod scenario;
pub mod schedule;
pub mod stats;
pub mod study;
pub mod sweep;
pub mod terminal;
pub mod text;
pub mod units;
pub mod workload;

pub use cli::main;
