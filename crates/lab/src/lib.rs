//! The load laboratory behind the `highwater-lab` command. Internal: no stable interface.

pub mod backend;
mod cli;
pub mod client;
pub mod compare;
pub mod exit;
pub mod files;
pub mod floor;
pub mod httperf;
pub mod link;
pub mod load;
pub mod merge;
pub mod micro;
pub mod probe;
pub mod report;
pub mod result;
mod saving;
pub mod schedule;
pub mod study;
pub mod sweep;
pub mod units;
pub mod workload;

pub use cli::main;
