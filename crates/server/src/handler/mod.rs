//! Handlers take a request and return a response. None sees a socket or a driver.

pub mod cache;
pub mod files;
pub mod fixed;
pub mod gzip;
pub mod proxy;
