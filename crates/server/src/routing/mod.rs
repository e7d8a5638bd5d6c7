//! From a request to its site and route, and whether its client may use them.

pub mod guard;
pub mod https;
mod matched;
pub mod password;
mod spelling;

pub use matched::{Matched, NO_ROUTE, Paths};
pub use password::credentials;
