//! Which file a path means. One synchronous function decides every response: when it lacks
//! something that only the blocking pool can get, it returns that [`Need`].

use std::rc::Rc;

use highwater_http::coding::Accepted;
use highwater_http::{Method, Refusal, RequestHead, Status, path};

use super::cache::Key;
use super::disk::Miss;
use super::resource::Resource;
use super::{Fetched, Files, Found, Need, listing, reply};
use crate::config::Directory;
use crate::config::protection::Requester;
use crate::message::{Response, media_type};
use crate::routing::Matched;

const NOT_FOUND: Refusal = Refusal::new(Status::NOT_FOUND, "there is no such file");

/// A request on a route that has files.
pub struct Lookup<'a> {
    pub(super) request: &'a RequestHead<'a>,
    pub(super) directory: &'a Directory,
    pub(super) matched: &'a Matched<'a>,
}

/// One attempt at a lookup, with what the blocking pool has fetched for it so far.
pub(super) struct Attempt<'a> {
    pub files: &'a Files,
    pub lookup: &'a Lookup<'a>,
    pub fetched: &'a Fetched,
}

/// `None` leaves the request to the route's action.
type Decision = Result<Option<Response>, Need>;

impl<'a> Lookup<'a> {
    #[inline]
    pub fn of(request: &'a RequestHead<'a>, matched: &'a Matched<'a>) -> Option<Self> {
        Some(Self {
            request,
            directory: matched.route.handler.files.as_ref()?,
            matched,
        })
    }

    pub(super) fn has_action(&self) -> bool {
        self.matched.route.handler.action.is_some()
    }

    pub(super) fn requester(&self) -> Requester<'a> {
        Requester::new(self.matched.site, self.matched.route, &self.directory.root)
    }

    /// Whether the path may name one of the route's scripts, which no other file may stand in for.
    fn names_script(&self) -> bool {
        self.matched.route.handler.scripts().is_some_and(|scripts| {
            !scripts.suffixes.is_empty() && scripts.candidates(self.matched.rest()).next().is_some()
        })
    }
}

impl Attempt<'_> {
    #[inline]
    pub fn decide(&self) -> Decision {
        let (lookup, rest) = (self.lookup, self.lookup.matched.rest());
        if !matches!(lookup.request.method, Method::Get | Method::Head) {
            return self.unless_action(|| Ok(Response::allow_only_reads(lookup.request.method)));
        }
        if rest.contains(&path::ENCODED_SLASH) {
            return self.unless_action(|| Ok(Response::refusal(path::HAS_ENCODED_SLASH)));
        }
        if path::is_hidden(rest) {
            return self.unless_action(|| self.not_found());
        }
        let found = match rest.strip_suffix(b"/") {
            None => self.find(&[rest])?,
            Some(_)
                if lookup.directory.scripts_first
                    && self.fetched.has_index_script.ok_or(Need::IndexScript)? =>
            {
                return Ok(None);
            }
            Some(directory) => self.find_index(directory)?,
        };
        match found {
            Ok(resource) => self.serve(&resource).map(Some),
            Err(miss @ (Miss::Absent | Miss::Directory)) => self.look_further(miss),
            Err(miss) => Ok(Some(self.answer_failure(miss))),
        }
    }

    /// For a path that names no file itself.
    fn look_further(&self, miss: Miss) -> Decision {
        let Lookup {
            request,
            directory,
            matched,
        } = self.lookup;
        let rest = matched.rest();
        if miss == Miss::Absent && self.lookup.names_script() {
            return Ok(None);
        }
        // `/dir/` followed by `.html` would name a hidden file.
        let has_name = !rest.is_empty() && !rest.ends_with(b"/");
        if has_name && let Some(response) = self.first_of(rest, &directory.suffixes)? {
            return Ok(Some(response));
        }
        if rest.ends_with(b"/") && directory.browse {
            match self.fetched.listing.clone().ok_or(Need::Listing)? {
                Ok(page) => return Ok(Some(listing::response(page))),
                Err(Miss::Absent | Miss::Directory) => {}
                Err(miss) => return Ok(Some(self.answer_failure(miss))),
            }
        }
        if miss == Miss::Directory && !rest.ends_with(b"/") && !matched.asked_path.ends_with(b"/") {
            // A directory with no page of its own is left to the action, without a redirect.
            let has_page =
                !self.lookup.has_action() || directory.browse || self.find_index(rest)?.is_ok();
            // The redirect would show an internal path.
            if has_page && !matched.route.is_internal() {
                return Ok(Some(Response::add_slash(matched.asked_path, request.query)));
            }
        }
        if let Some(response) = self.first_of(b"", &directory.fallbacks)? {
            return Ok(Some(response));
        }
        if directory.spa {
            return self.fall_back();
        }
        self.unless_action(|| self.not_found())
    }

    fn first_of(&self, start: &[u8], endings: &[Box<[u8]>]) -> Decision {
        for ending in endings {
            match self.find(&[start, ending])? {
                Ok(resource) => return self.serve(&resource).map(Some),
                Err(Miss::Absent | Miss::Directory) => {}
                Err(miss) => return Ok(Some(self.answer_failure(miss))),
            }
        }
        Ok(None)
    }

    /// Answers with a single-page application's `index.html`. A missing script or image stays a
    /// 404 unless a browser navigates to it, since HTML in its place would hide the mistake.
    fn fall_back(&self) -> Decision {
        let (request, path) = (self.lookup.request, self.lookup.matched.rest());
        let names_asset = media_type::known(path).is_some_and(|known| known != "text/html");
        let asks_for_html = |accept| memchr::memmem::find(accept, b"text/html").is_some();
        let index = match !names_asset || request.fields.named("accept").any(asks_for_html) {
            true => self.find_index(b"")?,
            false => Err(Miss::Absent),
        };
        let response = match index {
            Ok(index) => Some(self.serve(&index)?),
            Err(miss @ (Miss::Exhausted | Miss::Failed(_))) => Some(self.answer_failure(miss)),
            Err(_) => self.unless_action(|| self.not_found())?,
        };
        Ok(match response {
            Some(response) if names_asset => Some(response.with_field("Vary", b"Accept")),
            other => other,
        })
    }

    fn unless_action(&self, answer: impl FnOnce() -> Result<Response, Need>) -> Decision {
        (!self.lookup.has_action()).then(answer).transpose()
    }

    fn not_found(&self) -> Result<Response, Need> {
        if self
            .lookup
            .matched
            .site
            .error_page(Status::NOT_FOUND)
            .is_some()
        {
            return Ok(Response::refusal(NOT_FOUND));
        }
        Ok(match self.find(&[b"/404.html"])? {
            Ok(page) => reply::error_page(Status::NOT_FOUND, &page.plain),
            Err(_) => Response::refusal(NOT_FOUND),
        })
    }

    fn answer_failure(&self, miss: Miss) -> Response {
        let refuse = |status, reason| Response::refusal(Refusal { status, reason });
        match miss {
            Miss::Absent | Miss::Directory | Miss::LeavesRoot | Miss::Withheld(_) => {
                Response::refusal(NOT_FOUND)
            }
            Miss::NoProc => refuse(Status::INTERNAL_ERROR, "the link could not be read"),
            Miss::Forbidden => refuse(Status::FORBIDDEN, "the server may not read this file"),
            // Another process holds a lease on the file, and our `open` has asked it to let go.
            Miss::WouldBlock => refuse(Status::SERVICE_UNAVAILABLE, "the file is busy")
                .with_field("Retry-After", b"1"),
            Miss::Exhausted => {
                self.files.close_cached();
                self.files.log.failures.post(format_args!(
                    "out of descriptors or memory for files: answering 503"
                ));
                refuse(
                    Status::SERVICE_UNAVAILABLE,
                    "the server is out of descriptors or memory",
                )
                .with_field("Retry-After", b"1")
            }
            Miss::Failed(errno) => {
                let path = self.lookup.matched.path.escape_ascii();
                self.files
                    .log
                    .failures
                    .post(format_args!("cannot read {path}: {errno}"));
                refuse(Status::INTERNAL_ERROR, "the file could not be read")
            }
        }
    }

    #[inline]
    fn serve(&self, resource: &Rc<Resource>) -> Result<Response, Need> {
        let request = self.lookup.request;
        let reply = |entity| reply::to(request, entity, self.files.shared.max_ranges);
        let Some(coding) = resource.choose(&Accepted::of(&request.fields)) else {
            return Ok(reply(&resource.plain));
        };
        match resource.coded(coding) {
            Some(entity) => Ok(reply(entity)),
            None if self.fetched.waited_for_compression => Ok(reply(&resource.plain)),
            None => Err(Need::Compression(Rc::clone(resource), coding)),
        }
    }

    /// `directory` has no final slash.
    #[inline]
    fn find_index(&self, directory: &[u8]) -> Result<Found, Need> {
        for name in &self.lookup.directory.index {
            match self.find(&[directory, b"/", name])? {
                Err(Miss::Absent | Miss::Directory) => {}
                found => return Ok(found),
            }
        }
        Ok(Err(Miss::Absent))
    }

    /// The file whose path under the root is made of these parts.
    #[inline]
    fn find(&self, parts: &[&[u8]]) -> Result<Found, Need> {
        let space = &mut *self.files.key.borrow_mut();
        let key = Key::write(&self.lookup.directory.root, parts, space);
        let mut fetched = self.fetched.files.iter();
        if let Some((_, found)) = fetched.find(|(known, _)| known == key.0) {
            return Ok(found.clone());
        }
        match self.files.find_at_once(key, self.lookup) {
            Err(Miss::WouldBlock) => Err(Need::File(key.0.to_vec())),
            found => Ok(found.map_err(|miss| {
                self.files
                    .log
                    .absent(miss, &self.lookup.directory.root, key.path())
            })),
        }
    }
}
