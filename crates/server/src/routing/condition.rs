//! Whether a request meets a route's `when`.
//!
//! An application may read a request differently from us: its path in another spelling, or the last
//! of two parameters with one name. So a guard or a refusal applies if any reading meets its
//! condition, and a condition excuses a request from one only if every reading meets it.

use std::borrow::Cow;
use std::net::IpAddr;

use highwater_http::RequestHead;
use highwater_http::hop::is_same_name;
use percent_encoding::percent_decode;

use super::{Matched, path_confusion};
use crate::config::{Condition, PathPattern, Pattern, Source, host_name};

/// Which readings of a request must meet a condition. A reading is one way in which we, or an
/// application, could interpret its path and values.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Readings {
    Ours,
    Any,
    All,
}

/// A request, and the route under which its path is read.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub request: &'a RequestHead<'a>,
    pub client: Option<IpAddr>,
    pub matched: &'a Matched<'a>,
}

impl Subject<'_> {
    /// `space` is scratch.
    pub fn meets(&self, condition: &Condition, readings: Readings, space: &mut Vec<u8>) -> bool {
        match condition {
            Condition::All(parts) => parts.iter().all(|it| self.meets(it, readings, space)),
            Condition::Any(parts) => parts.iter().any(|it| self.meets(it, readings, space)),
            Condition::Not(inner) => !self.meets(inner, readings.negated(), space),
            Condition::Method(name) => {
                let is = |name: &str| self.request.method_name.eq_ignore_ascii_case(name);
                is(name) || (name == "GET" && is("HEAD"))
            }
            Condition::Path(pattern) => self.has_path(pattern, readings, space),
            Condition::Value(Source::Header, name, pattern)
                if name.eq_ignore_ascii_case("host") =>
            {
                self.has_host(pattern, space)
            }
            Condition::Value(source, name, pattern) => {
                self.has_value(*source, name.as_bytes(), pattern, readings)
            }
            Condition::Client(networks) => networks.has(self.client),
        }
    }

    fn has_path(&self, pattern: &PathPattern, readings: Readings, space: &mut Vec<u8>) -> bool {
        let matched = self.matched;
        match readings {
            Readings::Ours => pattern.exact.matches_lossily(matched.path),
            Readings::Any => path_confusion::may_match(matched, &pattern.folded, space),
            Readings::All => path_confusion::must_match(matched, &pattern.exact, space),
        }
    }

    /// Letter case, a port and a final dot all leave the host the same.
    fn has_host(&self, pattern: &Pattern, lower: &mut Vec<u8>) -> bool {
        let host = self.request.host;
        lower.clear();
        lower.extend(host.iter().map(u8::to_ascii_lowercase));
        [host, lower, host_name(lower)]
            .iter()
            .any(|it| pattern.matches_lossily(it))
    }

    fn has_value(
        &self,
        source: Source,
        name: &[u8],
        pattern: &Pattern,
        readings: Readings,
    ) -> bool {
        let (mut has_match, mut has_other) = (false, false);
        let mut note = |value: &[u8]| match pattern.matches_lossily(value) {
            true => has_match = true,
            false => has_other = true,
        };
        match source {
            Source::Header => {
                for (other, value) in self.request.fields.iter() {
                    // Many applications read `_` in a name as `-`.
                    let counts_alias = || match readings {
                        Readings::Ours => false,
                        Readings::Any => true,
                        Readings::All => !pattern.matches_lossily(value),
                    };
                    if other.eq_ignore_ascii_case(name)
                        || (is_same_name(other, name) && counts_alias())
                    {
                        note(value);
                    }
                }
            }
            Source::Cookie => {
                let lines = self.request.fields.named("cookie");
                for (other, value) in lines.flat_map(pairs) {
                    if other.trim_ascii() == name {
                        let value = value.trim_ascii();
                        let unquoted = value
                            .strip_prefix(b"\"")
                            .and_then(|it| it.strip_suffix(b"\""));
                        note(&Cow::from(percent_decode(unquoted.unwrap_or(value))));
                    }
                }
            }
            Source::Query => {
                let query = self.matched.query.unwrap_or_default();
                for (other, value) in form_urlencoded::parse(query) {
                    if other.as_bytes() == name {
                        note(value.as_bytes());
                    }
                }
            }
        }
        has_match && !(has_other && readings == Readings::All)
    }
}

impl Readings {
    /// Some reading fails a condition exactly if not all readings meet it.
    fn negated(self) -> Self {
        match self {
            Self::Ours => Self::Ours,
            Self::Any => Self::All,
            Self::All => Self::Any,
        }
    }
}

/// The `name=value` pairs of a Cookie field.
fn pairs(line: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    line.split(|&byte| byte == b';').map(|pair| {
        memchr::memchr(b'=', pair).map_or((pair, &[][..]), |at| (&pair[..at], &pair[at + 1..]))
    })
}
