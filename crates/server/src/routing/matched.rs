//! From a request's target to its route.

use std::net::IpAddr;

use highwater_http::lenient_path::{self, Reading};
use highwater_http::{Method, Refusal, RequestHead, Status, path};

use super::condition::{Readings, Subject};
use super::path_confusion::{self, TRAVERSAL};
use super::settings::overrides_met;
use crate::config::{Route, Site, Sites, TemplateVariables, host_name};
use crate::message::Response;

pub const NO_ROUTE: Refusal = Refusal::new(Status::NOT_FOUND, "no route has this path");
/// A proxy in front of us would take any 2xx response for an open tunnel (RFC 9110, section 9.3.6).
const NO_TUNNELS: Refusal = Refusal::new(Status::NOT_IMPLEMENTED, "CONNECT opens no tunnel here");

/// Where a request has been routed to.
#[derive(Clone, Copy)]
pub struct Matched<'a> {
    pub site: &'a Site,
    pub route: &'a Route,
    /// One bit for each of the route's overrides that the request meets.
    pub overrides: u64,
    /// Decoded and normalised, after any rewrite. An encoded slash is [`path::ENCODED_SLASH`].
    pub path: &'a [u8],
    /// Decoded and normalised, before any rewrite.
    pub asked_path: &'a [u8],
    /// Still percent-encoded: as the client wrote it, or as a rewrite made it.
    pub raw_path: &'a [u8],
    pub query: Option<&'a [u8]>,
}

/// Which of a site's rewrites are tried.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rewrites {
    All,
    /// The path names a file, so those with `unless-file` are passed over.
    Unconditional,
    None,
}

/// A copy of a [`Matched`], for a request that waits.
pub struct MatchedBuf {
    site: usize,
    route: usize,
    overrides: u64,
    /// The path, asked path, raw path and query, one after the other.
    bytes: Vec<u8>,
    ends: [usize; 3],
    has_query: bool,
}

/// The buffers that a [`Matched`] borrows. Reusing them spares each request an allocation.
#[derive(Default)]
pub struct Paths {
    pub asked: Vec<u8>,
    rewritten_target: Vec<u8>,
    rewritten: Vec<u8>,
    lenient: Vec<u8>,
}

impl<'a> Matched<'a> {
    /// The error is the answer to a request that reaches no route.
    #[inline]
    pub fn find(
        site: &'a Site,
        request: &RequestHead<'a>,
        client: Option<IpAddr>,
        rewrites: Rewrites,
        paths: &'a mut Paths,
    ) -> Result<Self, Response> {
        if let Err(refusal) = path::decode_keeping_slashes(request.path, &mut paths.asked) {
            paths.asked.clear();
            return Err(match request.path {
                b"*" => Response::allow_only_reads(Method::Options),
                _ => Response::refusal(refusal),
            });
        }
        let (path, raw_path, query) =
            if !site.rewrites.is_empty() && paths.rewrite(site, request, rewrites)? {
                let (raw_path, query) = split_target(&paths.rewritten_target);
                (&paths.rewritten[..], raw_path, query)
            } else {
                (&paths.asked[..], request.path, request.query)
            };
        let at = |route| Self {
            site,
            route,
            overrides: 0,
            path,
            asked_path: &paths.asked,
            raw_path,
            query,
        };
        let mut route = site.route(path);
        if site.routes.has_conditions() {
            let plain = route;
            route = site.routes.covering(path).find(|&candidate| {
                let matched = &at(plain.unwrap_or(candidate));
                let subject = Subject {
                    request,
                    client,
                    matched,
                };
                let readings = candidate
                    .refusal()
                    .map_or(Readings::Ours, |_| Readings::Any);
                (candidate.condition.as_ref())
                    .is_none_or(|it| subject.meets(it, readings, &mut paths.lenient))
            });
        }
        let route = route.ok_or_else(|| Response::refusal(NO_ROUTE))?;
        if route.handler.action.is_some() && request.method_name == "CONNECT" {
            return Err(Response::refusal(NO_TUNNELS));
        }
        let mut matched = at(route);
        if !route.overrides.is_empty() {
            let subject = Subject {
                request,
                client,
                matched: &matched,
            };
            matched.overrides = overrides_met(subject, &mut paths.lenient);
        }
        if route.handler.has_application() {
            let subject = Subject {
                request,
                client,
                matched: &matched,
            };
            path_confusion::confine(subject, &mut paths.lenient).map_err(Response::refusal)?;
            if matched.lacks_slash(request) {
                return Err(Response::add_slash(matched.asked_path, request.query));
            }
        }
        Ok(matched)
    }

    /// Whether a page at `/app` would come from the back end's `/`, which breaks its relative
    /// links. A WebSocket client follows no redirect.
    fn lacks_slash(&self, request: &RequestHead<'_>) -> bool {
        self.route.handler.strips_prefix()
            && self.rest().is_empty()
            && self.path == self.asked_path
            && matches!(request.method, Method::Get | Method::Head)
            && !request.asks_upgrade
    }

    /// What follows the handler's prefix in the path: nothing, or a slash and more.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        &self.path[self.route.handler.prefix.len()..]
    }
}

impl MatchedBuf {
    pub fn new(matched: &Matched<'_>) -> Self {
        let (paths, mut end) = ([matched.path, matched.asked_path, matched.raw_path], 0);
        let query = matched.query.unwrap_or_default();
        Self {
            site: matched.site.index,
            route: matched.route.index,
            overrides: matched.overrides,
            bytes: [paths[0], paths[1], paths[2], query].concat(),
            ends: paths.map(|path| {
                end += path.len();
                end
            }),
            has_query: matched.query.is_some(),
        }
    }

    /// `sites` are those in which the match was found.
    pub fn get<'a>(&'a self, sites: &'a Sites) -> Matched<'a> {
        let (site, [first, second, third]) = (&sites.all()[self.site], self.ends);
        Matched {
            site,
            route: site.routes.get(self.route),
            overrides: self.overrides,
            path: &self.bytes[..first],
            asked_path: &self.bytes[first..second],
            raw_path: &self.bytes[second..third],
            query: self.has_query.then(|| &self.bytes[third..]),
        }
    }
}

impl Paths {
    /// Whether the first rule that matches has `unless-file`, and the path has a route to ask.
    pub fn needs_file_check(&mut self, site: &Site, request: &RequestHead<'_>) -> bool {
        path::decode_keeping_slashes(request.path, &mut self.asked).is_ok()
            && (site
                .rewrites
                .iter()
                .find(|rule| rule.from.matches(&self.asked)))
            .is_some_and(|rule| rule.unless_file)
            && site.route(&self.asked).is_some()
    }

    /// Applies the first rule that matches, and says whether one did. A redirect is an error.
    fn rewrite(
        &mut self,
        site: &Site,
        request: &RequestHead<'_>,
        rewrites: Rewrites,
    ) -> Result<bool, Response> {
        let mut rules = site.rewrites.iter().filter(|rule| match rewrites {
            Rewrites::All => true,
            Rewrites::Unconditional => !rule.unless_file,
            Rewrites::None => false,
        });
        let Some((rule, captures)) =
            rules.find_map(|rule| Some((rule, rule.from.capture(&self.asked)?)))
        else {
            return Ok(false);
        };
        let variables = TemplateVariables {
            host: host_name(request.host),
            path: &self.asked,
            captures,
            query: request.query,
            ..TemplateVariables::default()
        };
        if let Some(status) = rule.status {
            return Err(Response::redirect(&rule.to, &variables, status));
        }
        rule.to.fill(&variables, &mut self.rewritten_target);
        let (raw_path, _) = split_target(&self.rewritten_target);
        // The `..` at the end of a name becomes a segment if a pattern captures it alone.
        if lenient_path::normalise(raw_path, &mut self.rewritten) == Reading::Traversal {
            return Err(Response::refusal(TRAVERSAL));
        }
        path::decode_keeping_slashes(raw_path, &mut self.rewritten).map_err(Response::refusal)?;
        Ok(true)
    }
}

fn split_target(target: &[u8]) -> (&[u8], Option<&[u8]>) {
    memchr::memchr(b'?', target).map_or((target, None), |at| {
        (&target[..at], Some(&target[at + 1..]))
    })
}
