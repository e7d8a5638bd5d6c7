//! Handlers take a request and return a response. None sees a socket or a driver.

pub mod files;
pub mod fixed;
pub mod proxy;
