//! HTTP as pure functions and state machines, by RFC 9110, RFC 9112 and RFC 9113.
//!
//! Nothing here does I/O or reads a clock. Every parser borrows from its input, gives the same
//! result however that input was split, and refuses whatever two parsers could frame differently.
//!
//! This crate is internal to Highwater and has no stable interface.

mod body;
pub mod caching;
pub mod cgi;
pub mod coding;
pub mod condition;
pub mod fastcgi;
mod field_lines;
mod fields;
pub mod forwarded;
pub mod h2;
mod head;
pub mod hop;
pub mod lenient_path;
mod limits;
pub mod path;
pub mod proxy_protocol;
pub mod range;
mod status;
mod syntax;

pub use body::{BODY_TOO_LARGE, BodyDecoder, Framing};
pub use field_lines::FieldLines;
pub use fields::{FieldIndex, Fields, FieldsBuf, Known};
pub use head::{HeadScanner, Method, RequestHead, RequestHeadBuf, ResponseHead, Version};
pub use limits::Limits;
pub use status::{Refusal, Status};
pub use syntax::{date, decimal, list};
