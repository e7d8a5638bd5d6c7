//! What a site adds to its responses.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use bytes::Bytes;

use super::{FieldTemplate, Pattern};

#[derive(Clone, Debug)]
pub struct Header {
    /// In lower case.
    pub name: Box<str>,
    /// Each of its lines up to the value.
    pub start: Box<str>,
    /// If there is none, the header is only removed.
    pub values: Vec<FieldTemplate>,
    /// Whether it replaces the response's own fields of this name, instead of adding to them.
    pub replaces: bool,
    /// Whether it describes the requested content, and so is left off error responses.
    pub is_of_content: bool,
}

#[derive(Debug)]
pub struct HeaderRule {
    pub patterns: Vec<Pattern>,
    pub headers: Vec<Header>,
}

/// Held in memory, so that it can be sent even when the disk fails or descriptors run out.
#[derive(Debug)]
pub struct ErrorPage {
    pub statuses: RangeInclusive<u16>,
    /// Its extension gives the media type.
    pub path: PathBuf,
    pub body: Bytes,
}
