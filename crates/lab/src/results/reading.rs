//! How many lines of a user's recording were read, and which were skipped.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

use crate::units::format_count;

/// How many skipped lines are kept as samples, for each reason.
const SAMPLES: u64 = 3;
const SAMPLE_BYTES: usize = 120;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub file: String,
    /// Lines of a log, targets of a list or entries of a HAR file, each counted once.
    pub read: u64,
    pub to_the_end: bool,
    /// How many of the lines read were skipped, by reason.
    pub skipped: BTreeMap<Skip, u64>,
    pub samples: Vec<Sample>,
    /// Requests so far out of order in the file that they were sent after their time.
    pub too_late: u64,
    /// Whether the recording, replayed at its own pace, is longer than the run.
    pub outlasts_run: bool,
}

/// Why a line was left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Skip {
    Unreadable,
    BadRequest,
    OtherMethod,
    OtherHost,
    NoBody,
    Ambiguous,
    BadPlaceholder,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub reason: Skip,
    /// The number of the line, or of a HAR file's entry.
    pub at: u64,
    /// The start of the line, in printable ASCII.
    pub text: String,
}

impl Skip {
    pub const ALL: [Self; 7] = [
        Self::Unreadable,
        Self::BadRequest,
        Self::OtherMethod,
        Self::OtherHost,
        Self::NoBody,
        Self::Ambiguous,
        Self::BadPlaceholder,
    ];
}

impl Reading {
    pub fn skip(&mut self, reason: Skip, at: u64, text: &[u8]) {
        let count = self.skipped.entry(reason).or_default();
        *count += 1;
        if *count <= SAMPLES {
            let text = excerpt(text);
            self.samples.push(Sample { reason, at, text });
        }
    }
}

/// Leaves out queries and the user part of URLs, which may hold secrets: results get shared.
fn excerpt(text: &[u8]) -> String {
    let mut printable = String::new();
    for &byte in text.iter().take(4 * SAMPLE_BYTES) {
        match byte {
            b' '..=b'~' => printable.push(byte.into()),
            _ => printable += &format!("\\x{byte:02X}"),
        }
    }
    let without_secrets = |word: &str| {
        let word = word
            .split_once('?')
            .map_or(word.into(), |(path, _)| format!("{path}?..."));
        match word.split_once("://").zip(word.rsplit_once('@')) {
            Some(((scheme, _), (_, host))) => format!("{scheme}://...@{host}"),
            None => word,
        }
    };
    let mut shown = Vec::from_iter(printable.split(' ').map(without_secrets)).join(" ");
    shown.truncate(SAMPLE_BYTES);
    shown
}

impl Display for Reading {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let [read, skipped] = [self.read, self.skipped.values().sum()].map(format_count);
        let extent = if self.to_the_end { "" } else { "the first " };
        write!(
            f,
            "Recording    {skipped} of {extent}{read} entries left out"
        )?;
        for (reason, count) in &self.skipped {
            write!(f, "\n  {} {reason}", format_count(*count))?;
            for sample in self.samples.iter().filter(|seen| seen.reason == *reason) {
                write!(f, "\n    {}: {}", sample.at, sample.text)?;
            }
        }
        if self.too_late > 0 {
            let count = format_count(self.too_late);
            write!(
                f,
                "\n  {count} were far out of order, and were sent when read"
            )?;
        }
        if self.outlasts_run {
            write!(
                f,
                "\n  It goes on after this run. To replay more, give a longer --duration."
            )?;
        }
        Ok(())
    }
}

impl Display for Skip {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unreadable => "not in the file's format (an access log, URLs or paths, or HAR)",
            Self::BadRequest => "with no valid request for a path",
            Self::OtherMethod => "neither GET nor HEAD (a load sends them with --all-methods)",
            Self::OtherHost => "for another host than --only-host",
            Self::NoBody => {
                "with a body that was not recorded, or whose file is unreadable or over 16 MiB"
            }
            Self::Ambiguous => {
                "where it is unclear what the URL is (write a space in it as %20, a space after \
                 the // of a comment, and a heading such as url,count above columns)"
            }
            Self::BadPlaceholder => "with a placeholder that cannot be filled in",
        })
    }
}
