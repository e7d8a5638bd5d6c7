//! Quantities as users write and read them: durations, sizes, rates and percentages.
//!
//! Each `parse_*` function fits clap's `value_parser`.

mod format;

use std::time::Duration;

pub use format::{Unit, format_count, format_duration, format_percent, format_rate, format_size};

/// Longer than any run, and short enough that sums of durations cannot overflow.
const MAX_DURATION: Duration = Duration::from_secs(366 * 24 * 3600);

/// Reads `250ms`, `1.5s` or `1h 30m`. A bare number is seconds, as in wrk. Letter case does not
/// matter, so `M` is minutes, where `humantime` would read months.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    let duration = match number(text) {
        Some(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        None => humantime::parse_duration(&text.to_lowercase()).ok(),
    };
    match duration {
        Some(duration) if duration <= MAX_DURATION => Ok(duration),
        Some(_) => Err(format!("{text:?} is longer than a year")),
        None => Err(format!(
            "{text:?} is not a duration such as 250ms, 10s or 2m"
        )),
    }
}

/// Like [`parse_duration`], where zero makes no sense.
pub fn parse_nonzero_duration(text: &str) -> Result<Duration, String> {
    match parse_duration(text)? {
        Duration::ZERO => Err("the duration must be above zero".into()),
        duration => Ok(duration),
    }
}

/// Reads `512`, `6KB` or `64KiB` as bytes.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let size = text.trim().parse::<bytesize::ByteSize>();
    size.map(|size| size.as_u64())
        .map_err(|_| format!("{text:?} is not a size such as 512B, 6KB or 64KiB"))
}

/// Reads `500`, `20k`, `500/s`, `30/m` or `5/100ms` as events per second, above zero.
pub fn parse_rate(text: &str) -> Result<f64, String> {
    let rate = || {
        let (count, period) = text.split_once('/').unwrap_or((text, "s"));
        let period = match period.trim() {
            unit if unit.starts_with(char::is_alphabetic) => parse_duration(&format!("1{unit}")),
            period => parse_duration(period),
        };
        Some(scaled(count)? / period.ok()?.as_secs_f64())
    };
    rate()
        .filter(|rate| rate.is_finite() && *rate > 0.0)
        .ok_or_else(|| format!("{text:?} is not a rate above zero such as 500, 20k or 30/m"))
}

/// Reads `400` or `10k` as a whole number.
pub fn parse_count(text: &str) -> Result<u32, String> {
    scaled(text)
        .filter(|count| (count - count.round()).abs() < 1e-6 && *count <= f64::from(u32::MAX))
        .map(|count| count.round() as u32)
        .ok_or_else(|| format!("{text:?} is not a whole number such as 400 or 10k"))
}

/// Like [`parse_count`], where zero makes no sense.
pub fn parse_nonzero_count(text: &str) -> Result<u32, String> {
    match parse_count(text)? {
        0 => Err("the number must be at least 1".into()),
        count => Ok(count),
    }
}

/// Reads `0%` to `100%` as a fraction from 0 to 1.
pub fn parse_percent(text: &str) -> Result<f64, String> {
    let percent = text.trim().strip_suffix('%').and_then(number);
    percent
        .filter(|percent| *percent <= 100.0)
        .map(|percent| percent / 100.0)
        .ok_or_else(|| format!("{text:?} is not a percentage from 0% to 100%"))
}

fn number(text: &str) -> Option<f64> {
    let number: f64 = text.trim().parse().ok()?;
    (number.is_finite() && number.is_sign_positive()).then_some(number)
}

fn scaled(text: &str) -> Option<f64> {
    let text = text.trim();
    if let Some(thousands) = text.strip_suffix(['k', 'K']) {
        Some(number(thousands)? * 1e3)
    } else if let Some(millions) = text.strip_suffix('M') {
        Some(number(millions)? * 1e6)
    } else {
        number(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_read_with_their_units() {
        for (text, ms) in [
            ("250ms", 250),
            ("1.5s", 1500),
            ("2", 2000),
            ("1m 1s", 61_000),
            ("2M", 120_000),
            ("1H 250MS", 3_600_250),
        ] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(ms)));
        }
        for (text, rate) in [
            ("500", 500.0),
            ("2.5k/s", 2500.0),
            ("30/m", 0.5),
            ("1200/M", 20.0),
            ("6/2M", 0.05),
            ("2M", 2e6),
            ("2M/S", 2e6),
            ("5/100ms", 50.0),
        ] {
            assert_eq!(parse_rate(text), Ok(rate));
        }
        assert_eq!(parse_size("64KiB"), Ok(65_536));
        assert_eq!(parse_count("1.1k"), Ok(1100));
        assert_eq!(parse_percent("12.5%"), Ok(0.125));
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "-1", "NaN", "inf", "fast", "1e400", "5/0s", "5/"] {
            assert!(parse_duration(text).is_err(), "{text}");
            assert!(parse_rate(text).is_err(), "{text}");
            assert!(parse_count(text).is_err(), "{text}");
        }
        assert!(parse_rate("0").is_err());
        assert!(parse_count("1.5").is_err());
        assert!(parse_percent("10").is_err());
        assert!(parse_percent("101%").is_err());
    }
}
