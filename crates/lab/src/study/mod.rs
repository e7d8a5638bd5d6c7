//! `highwater-lab study`: starts servers, runs a matrix of loads, and saves the runs.
//!
//! ```text
//! suite -> source -> file -> plan -> agenda -> campaign -> (compose -> point) -> record
//! record -> summary -> text, and record -> finding -> the report
//! ```

mod agenda;
mod campaign;
mod compose;
mod file;
mod fileset;
mod form;
mod kernel;
mod plan;
mod point;
mod programs;
mod progress;
mod sitting;
mod source;
mod suite;
mod template;

pub use plan::{Plan, Selection};
pub use point::{Stage, interrupted};
pub use sitting::Sitting;
pub use source::built_in;
pub use suite::Suite;
