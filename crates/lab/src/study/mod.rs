//! `highwater-lab study`: starts servers, runs a matrix of loads, and saves the runs.
//!
//! Each module imports only from those below it:
//!
//! ```text
//! runner    decides which runs are missing, makes them, and saves each
//! plan      expands the file's parameters and fills its templates, giving a job for each run
//! stage     the child process that carries out one job
//! soak      the clients, back ends and injected faults of a soak
//! testbed   namespaces, cores, processes, and the slowing of a server
//! spec      the study file as written
//! ```

mod plan;
mod runner;
mod soak;
mod spec;
mod stage;
mod testbed;

pub use plan::{Plan, Selection};
pub use runner::Study;
pub use spec::{Suite, built_in};
pub use testbed::{Stage, interrupted};
