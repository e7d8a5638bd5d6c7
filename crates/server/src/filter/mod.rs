//! What stands between a handler and the client: the response cache, compression and headers.

pub mod cache;
pub mod compress;
pub mod headers;
