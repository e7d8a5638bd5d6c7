//! Handlers take a request and return a response. None sees a socket or a driver.

pub mod cgi;
mod exchange;
pub mod fastcgi;
pub mod files;
pub mod fixed;
pub mod gateway;
pub mod proxy;
