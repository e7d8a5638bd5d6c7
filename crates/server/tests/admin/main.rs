//! The admin interface, `highwater tune` and `--stats`, through the built binary.

#[path = "../server/harness/mod.rs"]
#[allow(dead_code, unused_imports)]
mod harness;

#[path = "../../../../compat/promised.rs"]
#[allow(dead_code)]
mod promised;

mod access;
mod compat;
mod counting;
mod metrics;
mod observed;
mod overload;
mod page;
mod probes;
mod routes;
mod tune;
