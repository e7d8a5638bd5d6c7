//! The times in access logs and HAR files.

use std::time::Duration;

use serde_json::Value;
use time::OffsetDateTime;
use time::format_description::BorrowedFormatItem;
use time::macros::format_description;
use time::parsing::Parsed;

type Format = &'static [BorrowedFormatItem<'static>];

const RFC_3339_DATE: Format =
    format_description!(version = 2, "[year]-[month]-[day][first [T] [t] [ ]]");
const COMMON_LOG_DATE: Format =
    format_description!("[day padding:none]/[month repr:short case_sensitive:false]/[year]:");
/// A time without a zone is UTC.
const TIME_AND_ZONE: Format = format_description!(
    version = 2,
    "[hour]:[minute]:[second][optional [.[subsecond]]][optional [ ]]\
     [optional [[first [Z] [z] [[offset_hour sign:mandatory][optional [:]][optional [[offset_minute]]]]]]]"
);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timestamp {
    pub since_epoch: Duration,
    /// It names only the second.
    pub is_coarse: bool,
}

impl Timestamp {
    /// Reads `2026-03-09T14:02:11.482Z` or `09/Mar/2026:14:02:11 +0000`.
    pub fn parse(text: &[u8]) -> Option<Self> {
        [COMMON_LOG_DATE, RFC_3339_DATE]
            .into_iter()
            .find_map(|date| {
                let mut parsed = Parsed::new().with_offset_hour(0)?;
                let rest = parsed.parse_items(text, date).ok()?;
                let rest = parsed.parse_items(rest, TIME_AND_ZONE).ok()?;
                let since = OffsetDateTime::try_from(parsed).ok()? - OffsetDateTime::UNIX_EPOCH;
                rest.is_empty().then_some(Self {
                    since_epoch: since.try_into().ok()?,
                    is_coarse: parsed.subsecond().is_none(),
                })
            })
    }

    /// Also reads a Unix time in seconds, milliseconds, microseconds or nanoseconds.
    pub fn of_json(value: &Value) -> Option<Self> {
        /// From 1973 to 5138. A thousand times any of these lies outside, so the unit is clear.
        const PLAUSIBLE_S: std::ops::Range<f64> = 1e8..1e11;
        let number = value.as_f64().or_else(|| value.as_str()?.parse().ok());
        let Some(number) = number else {
            return Self::parse(value.as_str()?.as_bytes());
        };
        let mut units = [1.0, 1e3, 1e6, 1e9].into_iter();
        let per_second = units.find(|unit| PLAUSIBLE_S.contains(&(number / unit)))?;
        let has_point = value.is_f64() || value.as_str().is_some_and(|text| text.contains('.'));
        Some(Self {
            since_epoch: Duration::from_micros((number * (1e6 / per_second)).round() as u64),
            is_coarse: per_second == 1.0 && !has_point,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_zone_gives_the_same_time() {
        let expected = Timestamp::parse(b"2024-05-01T12:00:00Z").unwrap();
        assert_eq!(expected.since_epoch.as_secs(), 1_714_564_800);
        for text in [
            "2024-05-01T13:00:00+01",
            "2024-05-01T13:00:00+0100",
            "2024-05-01T13:30:00+01:30",
            "2024-05-01T07:00:00-05",
            "2024-05-01 12:00:00",
            "1/may/2024:08:30:00 -0330",
            "1714564800",
        ] {
            assert_eq!(Timestamp::of_json(&text.into()), Some(expected), "{text}");
        }
    }
}
