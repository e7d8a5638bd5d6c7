//! Servers to measure against.

pub mod backend;
pub mod floor;
