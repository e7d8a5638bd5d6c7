//! From a request's target to its route.

use highwater_http::{Method, Request, path};

use super::NO_ROUTE;
use crate::config::{Route, Site};
use crate::handler::files;
use crate::response::Response;

/// Where a request has been routed to.
pub struct Matched<'a> {
    pub site: &'a Site,
    pub route: &'a Route,
    /// Decoded and normalised, after any rewrite. An encoded slash is [`path::ENCODED_SLASH`].
    pub path: &'a [u8],
    /// The same before any rewrite.
    pub asked_path: &'a [u8],
    /// As the client wrote it, unless it was rewritten.
    pub raw_path: &'a [u8],
    pub query: Option<&'a [u8]>,
}

/// The space that a match borrows.
#[derive(Default)]
pub struct Paths {
    asked: Vec<u8>,
}

impl<'a> Matched<'a> {
    /// The error is the answer to a request that reaches no route.
    #[inline]
    pub fn find(
        site: &'a Site,
        request: &Request<'a>,
        paths: &'a mut Paths,
    ) -> Result<Self, Response> {
        if let Err(refusal) = path::decode_keeping_slashes(request.path, &mut paths.asked) {
            return Err(match request.path {
                b"*" => files::answer_other_method(Method::Options),
                _ => Response::refusal(refusal),
            });
        }
        let path = &paths.asked[..];
        Ok(Self {
            site,
            route: site
                .route(path)
                .ok_or_else(|| Response::refusal(NO_ROUTE))?,
            path,
            asked_path: path,
            raw_path: request.path,
            query: request.query,
        })
    }

    /// What follows the handler's prefix in the path: nothing, or a slash and more.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        &self.path[self.route.handler.prefix.len()..]
    }
}
