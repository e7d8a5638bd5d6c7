//! From a request to its site and route, and whether its client may use them.

pub mod access;
mod aliases;
mod condition;
pub mod https;
mod matched;
pub mod password;
mod path_confusion;
mod settings;

pub use matched::{Matched, MatchedBuf, NO_ROUTE, Paths, Rewrites};
