//! `httperf`: runs existing httperf scripts, with the same flags, requests and report.
//!
//! Its model differs from that of `load`: a count of connections and not a duration, and a timeout
//! that restarts on any progress. So it has its own event loop over the same client.

mod connection;
pub mod echo;
pub mod flags;
mod generator;
pub mod logs;
mod plan;
mod requests;
mod session;
mod stats;

pub use flags::Flags;
pub use generator::Generator;
pub use plan::Plan;
