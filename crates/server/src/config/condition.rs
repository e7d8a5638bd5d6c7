//! A route's `when`: what a request must have, beside its path, for the route to take it.

use percent_encoding::percent_decode_str;

use super::{Networks, Pattern};

#[derive(Debug, PartialEq)]
pub enum Condition {
    All(Vec<Condition>),
    Any(Vec<Condition>),
    Not(Box<Condition>),
    /// In upper case.
    Method(String),
    Path(PathPattern),
    /// The request has a value of this name that matches the pattern.
    Value(Source, String, Pattern),
    Client(Networks),
}

/// Where in a request a named value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Header,
    Cookie,
    Query,
}

#[derive(Debug, PartialEq)]
pub struct PathPattern {
    pub exact: Pattern,
    /// For a path in lower case.
    pub folded: Pattern,
}

impl Condition {
    /// The name of a header that it looks at, and that `is_wanted` accepts.
    pub fn find_header(&self, is_wanted: &impl Fn(&[u8]) -> bool) -> Option<&str> {
        match self {
            Self::All(parts) | Self::Any(parts) => {
                parts.iter().find_map(|it| it.find_header(is_wanted))
            }
            Self::Not(inner) => inner.find_header(is_wanted),
            Self::Value(Source::Header, name, _) if is_wanted(name.as_bytes()) => Some(name),
            _ => None,
        }
    }

    /// The patterns of which a path may have to match one. Those under `not` are left out.
    pub fn path_patterns(&self) -> Vec<&PathPattern> {
        match self {
            Self::All(parts) | Self::Any(parts) => {
                parts.iter().flat_map(Self::path_patterns).collect()
            }
            Self::Path(pattern) => vec![pattern],
            _ => Vec::new(),
        }
    }
}

impl PathPattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        if percent_decode_str(text).count() != text.len() {
            return Err("a pattern is for the decoded path, so write the character itself".into());
        }
        let folded = match text.strip_prefix('^') {
            Some(_) => format!("^(?is){text}"),
            None => text.to_ascii_lowercase(),
        };
        Ok(Self {
            exact: Pattern::parse(text)?,
            folded: Pattern::parse(&folded)?,
        })
    }
}
