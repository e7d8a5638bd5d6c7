//! What the server tells its operator. Nothing here can block a loop.

pub mod access_log;
mod log_line;
pub mod notice;
