//! Which complete replies are good.

use std::ops::RangeInclusive;
use std::str::FromStr;

use memchr::memmem::Finder;

use super::Observer;
use crate::results::Outcome;

/// `404`, `2xx` or `200-299`.
#[derive(Clone, Debug)]
pub struct StatusRange(RangeInclusive<u16>);

impl StatusRange {
    pub fn contains(&self, status: u16) -> bool {
        self.0.contains(&status)
    }
}

impl FromStr for StatusRange {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_lowercase();
        let (low, high) = match text.split_once('-') {
            Some((low, high)) => (low.parse(), high.parse()),
            None => (
                text.replace("xx", "00").parse(),
                text.replace("xx", "99").parse(),
            ),
        };
        match (low, high) {
            (Ok(low @ 100..), Ok(high @ ..=999)) if low <= high => Ok(Self(low..=high)),
            _ => Err("write statuses such as 200,404 or 2xx or 200-399"),
        }
    }
}

pub struct Expectation {
    statuses: Vec<StatusRange>,
    text: Option<Finder<'static>>,
}

impl Expectation {
    pub fn new(statuses: &[StatusRange], text: Option<&str>) -> Self {
        Self {
            statuses: statuses.to_vec(),
            text: text.map(|text| Finder::new(text).into_owned()),
        }
    }

    pub fn allows_status(&self, status: u16) -> bool {
        self.statuses.iter().any(|range| range.contains(status))
    }

    pub fn check(&self) -> Check<'_> {
        Check {
            expectation: self,
            found: false,
            tail: Vec::new(),
        }
    }
}

/// Looks for the expected text in one body after another, as their pieces pass.
pub struct Check<'a> {
    expectation: &'a Expectation,
    found: bool,
    /// The end of the body so far, in case the text begins there.
    tail: Vec<u8>,
}

impl<'a> Check<'a> {
    /// Sets what the next reply is checked against.
    pub fn expect(&mut self, expectation: &'a Expectation) {
        self.expectation = expectation;
    }

    /// Judges the reply that has just ended, and gets ready for the next.
    pub fn finish(&mut self, status: u16) -> Outcome {
        let found = std::mem::take(&mut self.found);
        self.tail.clear();
        if !self.expectation.allows_status(status) {
            Outcome::Status(status)
        } else if self.expectation.text.is_some() && !found {
            Outcome::WrongBody
        } else {
            Outcome::Good
        }
    }
}

impl Observer for Check<'_> {
    #[inline]
    fn content(&mut self, content: &[u8]) {
        if let Some(text) = self.expectation.text.as_ref().filter(|_| !self.found) {
            self.tail.extend_from_slice(content);
            self.found = text.find(&self.tail).is_some();
            self.tail
                .drain(..self.tail.len().saturating_sub(text.needle().len()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_is_found_however_the_body_is_split() {
        let expectation = Expectation::new(&["2xx".parse().unwrap()], Some("needle"));
        let mut check = expectation.check();
        for size in 1..20 {
            for (body, outcome) in [
                ("a neeneedle, nee", Outcome::Good),
                ("dle", Outcome::WrongBody),
            ] {
                body.as_bytes()
                    .chunks(size)
                    .for_each(|piece| check.content(piece));
                assert_eq!(check.finish(200), outcome);
            }
        }
        assert_eq!(check.finish(300), Outcome::Status(300));
    }
}
