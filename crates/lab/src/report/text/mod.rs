//! Results as text for the terminal.

pub mod load;
pub mod study;
pub mod sweep;
