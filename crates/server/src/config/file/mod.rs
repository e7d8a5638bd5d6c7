//! The configuration file: TOML in, parts of a `Config` out. Every error names a file and a line.

mod document;
mod environment;
mod https;
mod proxy;
mod route;
mod site;
mod table;
mod value;

pub use document::{Document, Error, Result};
pub use site::{host, sites};
pub use table::Table;
pub use value::Value;
