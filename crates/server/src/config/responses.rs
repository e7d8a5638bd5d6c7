//! What a site adds to its responses.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use bytes::Bytes;

use super::Pattern;

#[derive(Clone, Debug)]
pub struct Header {
    /// In lower case.
    pub name: Box<str>,
    /// Whole lines. With none, it only removes.
    pub lines: Box<str>,
    /// Whether a response loses the lines of this name that it had.
    pub replaces: bool,
    /// Whether it describes what was asked for, and so is not for an error.
    pub is_of_content: bool,
}

#[derive(Debug)]
pub struct HeaderRule {
    pub patterns: Vec<Pattern>,
    pub headers: Vec<Header>,
}

/// Held in memory, so that it can be sent when the disk or the descriptors are the trouble.
#[derive(Debug)]
pub struct ErrorPage {
    pub statuses: RangeInclusive<u16>,
    /// Its extension gives the media type.
    pub path: PathBuf,
    pub body: Bytes,
}
