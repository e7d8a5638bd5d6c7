//! The web server behind the `highwater` command. Internal: no stable interface.
//!
//! The modules follow a request: `cli` and `config`, then `supervisor`, `worker`, `connection` and
//! `handler`, whose `response` goes back the same way, with `observe` watching.

#[allow(dead_code)]
mod admin;
mod cli;
mod config;
mod connection;
mod handler;
mod observe;
mod response;
mod supervisor;
mod worker;

pub use cli::main;
