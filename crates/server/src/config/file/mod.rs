//! The configuration file: TOML in, a `Config` out. Every error names a file and a line.

mod application;
mod condition;
mod directory;
mod document;
mod environment;
mod forward_auth;
mod guards;
mod https;
mod include;
mod index;
mod load;
mod nginx;
mod places;
mod proxy;
mod redirects;
mod responses;
mod route;
mod scripts;
mod site;
mod table;
mod value;

pub use document::{Document, Error, Result};
pub use load::{load, pid_file};
pub use site::host;
pub use table::Table;
pub use value::Value;
