//! One representation of a file: its bytes, its validators, and its header fields, ready made.

use std::fmt::Write;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use highwater_http::coding::Coding;
use highwater_http::condition::Validators;

use crate::message::media_type::MediaType;
use crate::message::{Body, OpenFile, Version};

/// Reproducible builds give every file a time up to the first day of ZIP's calendar, 1980-01-01,
/// and npm gives them one in 1985. Such a time says nothing of the content.
const LAST_PLACEHOLDER_SECS: u64 = 315_619_200;
const NPM_PLACEHOLDER_SECS: u64 = 499_162_500;

#[derive(Clone)]
pub enum Content {
    Memory(Bytes),
    File(Arc<OpenFile>),
}

impl Content {
    pub fn len(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::File(file) => file.len(),
        }
    }
}

/// What all representations of one file have in common.
#[derive(Clone, Copy)]
pub struct Metadata {
    pub media_type: MediaType,
    pub version: Version,
    /// Whether a request with another `Accept-Encoding` could get other bytes.
    pub varies: bool,
}

pub struct Entity {
    pub content: Content,
    pub len: u64,
    /// The fields of a 200. Those of a 304 come first, and the content's type and coding last.
    pub fields: Bytes,
    etag: Range<usize>,
    validators_end: usize,
    content_start: usize,
    modified: u64,
    current_since: u64,
}

impl Entity {
    pub fn new(content: Content, tag: u64, coding: Option<Coding>, metadata: Metadata) -> Self {
        // RFC 9110, section 8.8.2.1: never a time in the future.
        let now = SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_secs();
        let secs = |nanos: i128| u64::try_from(nanos / 1_000_000_000).unwrap_or(0).min(now);
        let changed = secs(metadata.version.changed_nanos);
        let modified = match secs(metadata.version.modified_nanos) {
            ..=LAST_PLACEHOLDER_SECS | NPM_PLACEHOLDER_SECS => changed,
            modified => modified,
        };
        let date = httpdate::HttpDate::from(SystemTime::UNIX_EPOCH + Duration::from_secs(modified));
        let len = content.len();

        let mut fields = String::with_capacity(224);
        let suffix = coding.map_or("", Coding::extension);
        let _ = write!(fields, "ETag: \"{tag:x}-{len:x}{suffix}\"\r\n");
        let etag = "ETag: ".len()..fields.len() - 2;
        let _ = write!(fields, "Last-Modified: {date}\r\n");
        if metadata.varies {
            fields.push_str("Vary: Accept-Encoding\r\n");
        }
        let validators_end = fields.len();
        fields.push_str("Accept-Ranges: bytes\r\n");
        let content_start = fields.len();
        let _ = write!(fields, "Content-Type: {}\r\n", metadata.media_type);
        if let Some(coding) = coding.or(metadata.media_type.coding()) {
            let _ = write!(fields, "Content-Encoding: {}\r\n", coding.token());
        }
        Self {
            content,
            len,
            fields: fields.into(),
            etag,
            validators_end,
            content_start,
            modified,
            current_since: changed.max(modified),
        }
    }

    #[inline]
    pub fn validators(&self) -> Validators<'_> {
        Validators {
            etag: &self.fields[self.etag.clone()],
            modified: self.modified,
            current_since: self.current_since,
        }
    }

    /// The fields of a 304.
    pub fn validator_fields(&self) -> Bytes {
        self.fields.slice(..self.validators_end)
    }

    /// All fields but those of [`Self::content_fields`].
    pub fn outer_fields(&self) -> Bytes {
        self.fields.slice(..self.content_start)
    }

    /// The content's type and coding.
    pub fn content_fields(&self) -> Bytes {
        self.fields.slice(self.content_start..)
    }

    #[inline]
    pub fn body(&self, range: Range<u64>) -> Body {
        match &self.content {
            Content::Memory(bytes) => {
                Body::Bytes(bytes.slice(range.start as usize..range.end as usize))
            }
            Content::File(file) => Body::File(Arc::clone(file), range),
        }
    }
}
