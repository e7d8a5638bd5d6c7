//! A pattern for decoded paths and values: text in which `*` is any run of characters, or a regular expression.

use memchr::memmem;
use regex_lite::Regex;

/// The most parts that a pattern captures.
const MAX_CAPTURES: usize = 9;

pub type Captures<'a> = [&'a [u8]; MAX_CAPTURES];

#[derive(Debug)]
pub enum Pattern {
    /// The texts between the stars.
    Stars(Vec<Box<[u8]>>),
    Regex(Regex),
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Stars(one), Self::Stars(other)) => one == other,
            (Self::Regex(one), Self::Regex(other)) => one.as_str() == other.as_str(),
            _ => false,
        }
    }
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.starts_with('^') {
            return Self::for_value(text);
        }
        if !text.starts_with(['/', '*']) {
            return Err("a pattern starts with / or *, or with ^ for a regular expression".into());
        }
        if text.contains(['?', '{']) || text.contains("**") || text.contains("(.") {
            return Err(
                "the only wildcard is a single *, which also matches slashes; \
                        start with ^ for a regular expression"
                    .into(),
            );
        }
        Ok(Self::stars(text))
    }

    /// For a value that is no path, and so may be any text.
    pub fn for_value(text: &str) -> Result<Self, String> {
        match text.starts_with('^') {
            true => (Regex::new(text).map(Self::Regex)).map_err(|error| error.to_string()),
            false => Ok(Self::stars(text)),
        }
    }

    pub fn stars(text: &str) -> Self {
        Self::Stars(text.split('*').map(|part| part.as_bytes().into()).collect())
    }

    /// The text with which every match begins.
    pub fn fixed_start(&self) -> &[u8] {
        match self {
            Self::Stars(parts) => &parts[0],
            // An alternative may begin otherwise, and these may leave the last character out.
            Self::Regex(regex) if has_loose_start(regex.as_str()) => b"",
            Self::Regex(regex) => {
                let is_special = |c: char| c.is_ascii_punctuation() && !"/-_~".contains(c);
                regex.as_str()[1..]
                    .split(is_special)
                    .next()
                    .unwrap_or_default()
                    .as_bytes()
            }
        }
    }

    pub fn capture_count(&self) -> usize {
        match self {
            Self::Stars(parts) => parts.len() - 1,
            Self::Regex(regex) => regex.captures_len() - 1,
        }
        .min(MAX_CAPTURES)
    }

    pub fn matches(&self, path: &[u8]) -> bool {
        match self {
            Self::Stars(_) => self.capture(path).is_some(),
            Self::Regex(regex) => str::from_utf8(path).is_ok_and(|path| regex.is_match(path)),
        }
    }

    /// As [`Self::matches`], but a byte that is not UTF-8 does not hide the rest from a regular
    /// expression.
    pub fn matches_lossily(&self, text: &[u8]) -> bool {
        match self {
            Self::Stars(_) => self.matches(text),
            Self::Regex(regex) => regex.is_match(&String::from_utf8_lossy(text)),
        }
    }

    /// Each star but the last takes as little as it can.
    pub fn capture<'a>(&self, path: &'a [u8]) -> Option<Captures<'a>> {
        let mut captures = Captures::default();
        match self {
            Self::Stars(parts) => {
                let mut rest = path.strip_prefix(&*parts[0])?;
                let Some((last, middle)) = parts[1..].split_last() else {
                    return rest.is_empty().then_some(captures);
                };
                rest = rest.strip_suffix(&**last)?;
                let mut slots = captures.iter_mut();
                for part in middle {
                    let at = memmem::find(rest, part)?;
                    slots
                        .next()
                        .into_iter()
                        .for_each(|slot| *slot = &rest[..at]);
                    rest = &rest[at + part.len()..];
                }
                slots.next().into_iter().for_each(|slot| *slot = rest);
            }
            Self::Regex(regex) => {
                let groups = regex.captures(str::from_utf8(path).ok()?)?;
                for (slot, group) in captures.iter_mut().zip(groups.iter().skip(1)) {
                    *slot = group.map_or(&[], |group| group.as_str().as_bytes());
                }
            }
        }
        Some(captures)
    }
}

fn has_loose_start(regex: &str) -> bool {
    let first = regex[1..]
        .matches(['?', '*', '{', '(', '[', '.', '\\'])
        .next();
    regex.contains('|') || matches!(first, Some("?" | "*" | "{"))
}
