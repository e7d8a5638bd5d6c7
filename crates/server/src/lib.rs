//! The web server behind the `highwater` command. Internal: no stable interface.
//!
//! The modules follow a request: `cli` and `config`, then `supervisor`, `model`, `worker`,
//! `connection`, `router` and `handler`, whose `response` goes back the same way, with `observe` watching.

mod acme;
mod admin;
mod backend;
mod call;
mod certificates;
mod cli;
mod config;
mod connection;
mod handler;
mod model;
mod observe;
mod pieces;
mod response;
mod router;
mod stream;
mod supervisor;
mod worker;

pub use cli::main;
