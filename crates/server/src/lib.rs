//! The web server behind the `highwater` command. Internal: no stable interface.
//!
//! `ARCHITECTURE.md` shows how the modules fit together.

mod admin;
mod backend;
mod cli;
mod config;
mod filter;
mod handler;
mod message;
mod overload;
mod proto;
mod routing;
mod runtime;
mod service;
mod supervisor;
mod telemetry;
mod tls;
mod worker;

pub use cli::main;
