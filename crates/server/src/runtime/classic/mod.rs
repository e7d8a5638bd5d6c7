//! The concurrency models of the classic studies: inetd, and a thread or a process for each
//! connection, from a pool or not. They exist for experiments.

pub mod forked;
pub mod inetd;
pub mod pool;
