//! What the server tells its operator. Nothing here can block a loop.

pub mod access_log;
pub mod counters;
pub mod error_log;
mod listeners;
mod log_line;
pub mod output;
pub mod panics;
pub mod principal;
pub mod routes;
pub mod status;
pub mod sum;
pub mod table;
pub mod tuning;
