//! What the server tells its operator. Nothing here can block a loop.

pub mod access_log;
pub mod counters;
mod listeners;
mod log_line;
pub mod notice;
pub mod output;
pub mod panics;
pub mod sum;
pub mod table;
pub mod tuning;
pub mod watch;
