//! The last step of a response: the site's error page, and its headers. A body that a handler made
//! is never touched, so a stream passes through.

use bytes::BytesMut;
use highwater_http::hop::is_one_of;
use highwater_http::{FieldLines, Status};

use crate::config::{Action, Header, Site};
use crate::message::media_type::MediaType;
use crate::message::{Body, Placeholders, Response};
use crate::routing::Matched;

/// Responses share blocks of this size. A block is used again once all of them have been sent.
const BLOCK: usize = 4096;

/// One worker's space for fields, so that a hit with headers allocates nothing either.
#[derive(Default)]
pub struct HeaderFilter {
    fields: Vec<u8>,
    spare: Vec<u8>,
    block: BytesMut,
}

impl HeaderFilter {
    /// `path` is the one that the client asked for, decoded.
    pub fn apply(
        &mut self,
        response: &mut Response,
        site: &Site,
        matched: Option<&Matched<'_>>,
        path: &[u8],
        placeholders: &mut Placeholders<'_>,
    ) {
        let is_spelt_out = matches!(
            matched.and_then(|it| it.route.handler.action.as_ref()),
            Some(Action::Respond(fixed)) if fixed.status == response.status
        );
        let is_refusal = matches!(response.body, Body::Refusal(_));
        let is_error = (response.status.0 >= 400 && (is_refusal || !is_spelt_out))
            || placeholders.trace.is_turned_away;
        // The parts have the content's type, and the whole has the boundary.
        let has_parts =
            response.status == Status::PARTIAL_CONTENT && matches!(response.body, Body::Parts(_));
        self.fields.clear();
        self.fields.extend_from_slice(&response.fields);
        if !placeholders.trace.carried_fields.is_empty() {
            self.carry(
                FieldLines(&placeholders.trace.carried_fields),
                is_error,
                has_parts,
            );
        }
        if let Some(page) = site.error_page(response.status).filter(|_| is_refusal) {
            self.remove(|name| name.eq_ignore_ascii_case(b"content-type"));
            let media_type = MediaType::of(page.path.as_os_str().as_encoded_bytes());
            self.fields
                .extend(format!("Content-Type: {media_type}\r\n").bytes());
            response.body = Body::Bytes(page.body.clone());
        }
        let applies = |header: &&Header| {
            !(header.is_of_content && is_error || has_parts && &*header.name == "content-type")
        };
        let rules = site.header_rules.iter();
        let rules = rules.filter(|rule| rule.patterns.iter().any(|pattern| pattern.matches(path)));
        let own = matched.into_iter().flat_map(Matched::headers);
        for headers in std::iter::once(&*site.headers)
            .chain(own)
            .chain(rules.map(|rule| &*rule.headers))
        {
            self.set(headers.iter().filter(applies), placeholders);
        }
        if !self.block.try_reclaim(self.fields.len()) {
            self.block = BytesMut::with_capacity(BLOCK.max(self.fields.len()));
        }
        self.block.extend_from_slice(&self.fields);
        response.fields = self.block.split().freeze();
    }

    /// An error keeps only the cookies, since the rest describes what could not be sent.
    fn carry(&mut self, carried: FieldLines<'_>, is_error: bool, has_parts: bool) {
        let applies = |name: &[u8]| {
            name.eq_ignore_ascii_case(b"set-cookie")
                || !(is_error || has_parts && name.eq_ignore_ascii_case(b"content-type"))
        };
        self.remove(|name| {
            applies(name)
                && !is_one_of(name, &[b"link", b"set-cookie", b"vary"])
                && carried
                    .iter()
                    .any(|(other, _)| other.eq_ignore_ascii_case(name))
        });
        carried.copy_if(&mut self.fields, |name, _| applies(name));
    }

    fn set<'a>(
        &mut self,
        headers: impl Iterator<Item = &'a Header> + Clone,
        placeholders: &mut Placeholders<'_>,
    ) {
        let replacing = headers.clone().filter(|header| header.replaces);
        if replacing.clone().next().is_some() {
            self.remove(|name| {
                replacing
                    .clone()
                    .any(|header| name.eq_ignore_ascii_case(header.name.as_bytes()))
            });
        }
        for header in headers {
            for value in &header.values {
                let len = self.fields.len();
                self.fields.extend_from_slice(header.start.as_bytes());
                match placeholders.fill(value, &mut self.fields) {
                    true => self.fields.extend_from_slice(b"\r\n"),
                    false => self.fields.truncate(len),
                }
            }
        }
    }

    fn remove(&mut self, is_unwanted: impl Fn(&[u8]) -> bool) {
        self.spare.clear();
        FieldLines(&self.fields).copy_if(&mut self.spare, |name, _| !is_unwanted(name));
        std::mem::swap(&mut self.fields, &mut self.spare);
    }
}
