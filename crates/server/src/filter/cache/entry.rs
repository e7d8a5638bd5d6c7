//! One stored response.

use std::io::Write;
use std::ops::Range;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use highwater_http::caching::Freshness;
use highwater_http::condition::{self, Outcome, Validators};
use highwater_http::hop::is_one_of;
use highwater_http::range::{self, Selection};
use highwater_http::{FieldLines, Known, RequestHead, Status, date};
use highwater_io::now;

use super::key::{VariantKey, Vary, VaryInputs};
use crate::message::{Body, Response};

#[derive(Clone)]
pub struct Entry {
    pub status: Status,
    /// Always has a Date, and never an Age.
    pub fields: Bytes,
    pub body: Bytes,
    pub vary: Vary,
    pub variant_key: VariantKey,
    pub freshness: Freshness,
    /// Whether it answered an authorised request. Only then does it answer others: an application
    /// may give a stranger a `public` page that is not the one for its users.
    serves_authorised: bool,
    arrived: Instant,
    etag: Option<Bytes>,
    /// Last-Modified, or else Date (RFC 9111, section 4.3.2).
    modified: u64,
    /// Whether that is a Last-Modified that If-Range may rely on (RFC 9110, section 8.8.2.2).
    is_date_strong: bool,
}

/// A modification time that satisfies no condition.
const NO_DATE: u64 = u64::MAX;

impl Entry {
    /// An entry with an empty body, or `None` if the response may not be stored. `delay` is the time
    /// from the request to the response.
    pub fn new(head: &Response, inputs: &VaryInputs<'_>, delay: Duration) -> Option<Self> {
        let (lines, clock) = (FieldLines(&head.fields), SystemTime::now());
        // A response to a request with credentials may be personal, so it gets no default lifetime.
        let has_credentials = inputs.has_cookie() || inputs.is_authorised();
        let assumed = inputs.caching.lifetime.filter(|_| !has_credentials);
        let freshness = Freshness::of(head.status, lines, clock, delay, assumed)?;
        // If such a response is never fresh, its date would revalidate it for the next user.
        let is_personal = (has_credentials && freshness.lifetime.is_zero())
            // RFC 9111, section 3.5.
            || (inputs.is_authorised() && !freshness.is_public);
        if is_personal || lines.has("set-cookie") || head.is_event_stream() {
            return None;
        }
        let vary = Vary::of(lines, inputs.caching)?;
        let mut fields = Vec::new();
        lines.copy_if(&mut fields, |name, _| {
            !is_one_of(name, &[b"age", b"proxy-authentication-info"])
        });
        if !lines.has("date") {
            let _ = write!(fields, "Date: {}\r\n", httpdate::HttpDate::from(clock));
        }
        let time = |name| date(lines.named(name).next()?);
        let made = time("date").unwrap_or(clock);
        let modified = time("last-modified").unwrap_or(made);
        Some(Self {
            status: head.status,
            fields: fields.into_boxed_slice().into(),
            body: Bytes::new(),
            variant_key: inputs.variant_key(&vary),
            vary,
            freshness,
            serves_authorised: inputs.is_authorised(),
            arrived: now(),
            etag: lines.named("etag").next().map(Bytes::copy_from_slice),
            is_date_strong: modified + Duration::from_secs(1) <= made,
            modified: modified
                .duration_since(UNIX_EPOCH)
                .map_or(0, |since| since.as_secs()),
        })
    }

    /// The bytes of memory that the entry takes. Some fields are held twice.
    pub fn weight(&self) -> usize {
        size_of::<Self>() + self.body.len() + 2 * self.fields.len() + self.variant_key.len()
    }

    #[inline]
    pub fn matches(&self, inputs: &VaryInputs<'_>, variant_key: &VariantKey) -> bool {
        self.variant_key == *variant_key
            && !(self.freshness.is_assumed && inputs.has_cookie())
            && (self.serves_authorised || !inputs.is_authorised())
    }

    #[inline]
    pub fn is_fresh(&self, now: Instant) -> bool {
        self.is_within(now, Duration::ZERO)
    }

    /// Whether it has been stale for less than `grace`.
    #[inline]
    pub fn is_within(&self, now: Instant, grace: Duration) -> bool {
        self.age(now) < self.freshness.lifetime + grace
    }

    /// Whether a 304 has the tag of some other response, and so cannot renew this (section 4.3.4).
    /// Compression may have weakened ours.
    pub fn differs_from(&self, not_modified: &Response) -> bool {
        let theirs = FieldLines(&not_modified.fields).named("etag").next();
        (self.etag.as_deref().zip(theirs))
            .is_some_and(|(ours, theirs)| opaque(ours) != opaque(theirs))
    }

    /// The stored response, with its fields updated from a 304 (section 3.2).
    pub fn updated_by(&self, not_modified: &Response) -> Response {
        let (mut fields, news) = (Vec::new(), FieldLines(&not_modified.fields));
        // These describe the stored bytes, which compression may have changed.
        let is_fixed = |name: &[u8]| {
            let names = ["content-encoding", "etag", "vary"];
            names
                .iter()
                .any(|fixed| name.eq_ignore_ascii_case(fixed.as_bytes()))
        };
        let is_outdated = |name: &[u8]| {
            name.eq_ignore_ascii_case(b"date")
                || news.iter().any(|(new, _)| new.eq_ignore_ascii_case(name))
        };
        FieldLines(&self.fields)
            .copy_if(&mut fields, |name, _| is_fixed(name) || !is_outdated(name));
        let has_new_vary = |name: &[u8], value: &[u8]| {
            name.eq_ignore_ascii_case(b"vary")
                && !FieldLines(&self.fields)
                    .named("vary")
                    .any(|old| old == value)
        };
        news.copy_if(&mut fields, |name, value| {
            !is_fixed(name) || has_new_vary(name, value)
        });
        Response {
            status: self.status,
            fields: fields.into(),
            body: Body::Bytes(self.body.clone()),
        }
    }

    /// Answers a request's conditions, and one range. `how` goes into Cache-Status.
    #[inline]
    pub fn serve(&self, request: &RequestHead<'_>, how: &str) -> Response {
        let (mut response, range) = self.serve_head(request, how, Some(self.body.len() as u64));
        response.body = Body::Bytes(match range {
            Some(range) => self.body.slice(range.start as usize..range.end as usize),
            None if response.status == self.status => self.body.clone(),
            None => Bytes::new(),
        });
        response
    }

    /// The response without its body, which is `len` long, and the range of that body for a 206.
    #[inline]
    pub fn serve_head(
        &self,
        request: &RequestHead<'_>,
        how: &str,
        len: Option<u64>,
    ) -> (Response, Option<Range<u64>>) {
        let mut fields = Vec::with_capacity(self.fields.len() + 64);
        let mut digits = itoa::Buffer::new();
        fields.extend_from_slice(&self.fields);
        let age = digits.format(self.age(now()).as_secs());
        for part in ["Age: ", age, "\r\nCache-Status: highwater; ", how, "\r\n"] {
            fields.extend_from_slice(part.as_bytes());
        }
        let (status, range) = match self.status {
            Status::OK => self.select(request, len, &mut fields),
            status => (status, None),
        };
        let (fields, body) = (fields.into(), Body::Empty);
        (
            Response {
                status,
                fields,
                body,
            },
            range,
        )
    }

    #[inline]
    fn select(
        &self,
        request: &RequestHead<'_>,
        len: Option<u64>,
        fields: &mut Vec<u8>,
    ) -> (Status, Option<Range<u64>>) {
        let etag = self.etag.as_deref().unwrap_or_default();
        let mut validators = Validators {
            etag: opaque(etag),
            modified: self.modified,
            current_since: self.modified,
        };
        if condition::evaluate(request, &validators) == Outcome::NotModified {
            return (Status::NOT_MODIFIED, None);
        }
        validators.etag = if etag.starts_with(b"W/") { b"" } else { etag };
        if !self.is_date_strong {
            validators.modified = NO_DATE;
        }
        if request.fields.has(Known::Range)
            && let Some(len) = len
            && let Selection::One(range) = range::select(request, &validators, len, 1)
        {
            let _ = write!(
                fields,
                "Content-Range: bytes {}-{}/{len}\r\n",
                range.start,
                range.end - 1
            );
            return (Status::PARTIAL_CONTENT, Some(range));
        }
        (Status::OK, None)
    }

    #[inline]
    fn age(&self, now: Instant) -> Duration {
        self.freshness.age + (now - self.arrived)
    }
}

/// Turns an unstored response into a 304 if it matches the client's If-None-Match, which the
/// application never saw. A date does not count, since it could be that of another user's page.
pub fn not_modified_if_matched(mut response: Response, request: &RequestHead<'_>) -> Response {
    let is_held = |etag| {
        let validators = Validators {
            etag: opaque(etag),
            modified: NO_DATE,
            current_since: NO_DATE,
        };
        condition::evaluate(request, &validators) == Outcome::NotModified
    };
    let etag = FieldLines(&response.fields).named("etag").next();
    if response.status == Status::OK && etag.is_some_and(is_held) {
        (response.status, response.body) = (Status::NOT_MODIFIED, Body::Empty);
    }
    response
}

#[inline]
fn opaque(etag: &[u8]) -> &[u8] {
    etag.strip_prefix(b"W/").unwrap_or(etag)
}
