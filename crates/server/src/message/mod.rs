//! Requests, responses and bodies, as they pass between the protocols and the handlers.

pub mod buffered;
pub mod grpc;
pub mod media_type;
mod open_file;
mod placeholders;
mod redirect;
mod request;
mod response;
pub mod spool;
mod stream;

pub use open_file::{FILE_WINDOW, OpenFile, Version, read_resident};
pub use placeholders::{Placeholders, write_uri};
pub use request::*;
pub use response::{AccelRedirect, Body, Response};
pub use stream::{Frame, Next, Source, Stream};

pub use crate::telemetry::access_log::Trace;
pub use crate::telemetry::principal::{ClientCertificate, Principal};
