//! How a number is written for people: three significant digits and a unit that suits it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What a number measures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    /// A count or a rate, whose name is in the heading.
    #[default]
    Plain,
    /// One figure over another, such as `1.17×`.
    Ratio,
    Seconds,
    /// A fraction of one, written as a percentage.
    Share,
    Bytes,
    /// A percentile, held as 1 / (1 - p) so that a logarithmic axis spreads out the tail.
    #[serde(skip)]
    Percentile,
}

impl Unit {
    /// Writes a measured value, such as `12,400`, `1.50 ms` or `99.2%`.
    pub fn show(self, value: f64) -> String {
        if !value.is_finite() {
            return "-".into();
        }
        match (self, self.scaled(value)) {
            (Self::Share, _) => format_percent(value),
            (Self::Percentile, _) => self.tick(value),
            (_, (0.0, _)) => "0".into(),
            (_, (scaled, suffix)) => format_rate(scaled) + suffix,
        }
    }

    /// Writes a round value on an axis, such as `12.5k` or `1.5 ms`.
    pub fn tick(self, value: f64) -> String {
        let (scaled, suffix) = match self {
            _ if value == 0.0 => return "0".into(),
            Self::Plain if value >= 1e6 => (value / 1e6, "M"),
            Self::Plain if value >= 1e3 => (value / 1e3, "k"),
            _ => self.scaled(value),
        };
        let text = format!("{scaled:.4}");
        format!(
            "{}{suffix}",
            text.trim_end_matches('0').trim_end_matches('.')
        )
    }

    fn scaled(self, value: f64) -> (f64, &'static str) {
        let steps: &[(f64, &str)] = match self {
            Self::Percentile => return (100.0 - 100.0 / value, "%"),
            Self::Plain => &[(1.0, "")],
            Self::Ratio => &[(1.0, "×")],
            Self::Share => &[(0.01, "%")],
            Self::Seconds => &[(1.0, " s"), (1e-3, " ms"), (1e-6, " µs"), (1e-9, " ns")],
            Self::Bytes => &[(1e9, " GB"), (1e6, " MB"), (1e3, " kB"), (1.0, " B")],
        };
        // What would round up to 1000 of one unit is written as 1 of the next.
        let fits = |(size, _): &&(f64, &str)| value.abs() >= size * 0.9995;
        let (size, suffix) = steps.iter().find(fits).unwrap_or(&steps[steps.len() - 1]);
        (value / size, suffix)
    }
}

/// [`Unit::Seconds`] as one ASCII word that can be typed again: `850us`, `12.3ms` or `1.20s`.
pub fn format_duration(duration: Duration) -> String {
    let shown = Unit::Seconds.show(duration.as_secs_f64());
    shown.replace([' ', ','], "").replace('µ', "u")
}

/// [`Unit::Bytes`]: `512 B` or `1.50 MB`.
pub fn format_size(bytes: u64) -> String {
    Unit::Bytes.show(bytes as f64)
}

/// `0.50`, `12.3` or `48,210`, with no unit.
pub fn format_rate(rate: f64) -> String {
    if rate < 999.5 {
        three_digits(rate)
    } else {
        format_count(rate.round() as u64)
    }
}

/// `1,234,567`.
pub fn format_count(count: u64) -> String {
    let mut text = count.to_string();
    for at in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(at, ',');
    }
    text
}

/// A fraction as `99.2%`. Only exactly none reads `0%`, and only exactly all `100%`.
pub fn format_percent(fraction: f64) -> String {
    match fraction * 100.0 {
        0.0 => "0%".into(),
        percent if percent > 0.0 && percent < 0.01 => "<0.01%".into(),
        percent if (99.95..100.0).contains(&percent) => ">99.9%".into(),
        percent => format!("{}%", three_digits(percent)),
    }
}

fn three_digits(value: f64) -> String {
    let decimals = usize::from(value.abs() < 99.95) + usize::from(value.abs() < 9.995);
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::Unit::*;
    use super::*;

    #[test]
    fn values_and_ticks_take_a_unit_that_suits_them() {
        for (unit, value, shown, tick) in [
            (Plain, 0.0, "0", "0"),
            (Plain, 100.0, "100", "100"),
            (Plain, 12_500.0, "12,500", "12.5k"),
            (Plain, 2_000_000.0, "2,000,000", "2M"),
            (Seconds, 0.0015, "1.50 ms", "1.5 ms"),
            (Seconds, 0.000_999_999_99, "1.00 ms", "1 ms"),
            (Seconds, 0.000_02, "20.0 µs", "20 µs"),
            (Share, 0.992, "99.2%", "99.2%"),
            (Share, 0.000_01, "<0.01%", "0.001%"),
            (Percentile, 1000.0, "99.9%", "99.9%"),
            (Bytes, 2.5e6, "2.50 MB", "2.5 MB"),
        ] {
            assert_eq!((&*unit.show(value), &*unit.tick(value)), (shown, tick));
        }
    }

    #[test]
    fn quantities_are_shown_to_three_digits() {
        for (micros, text) in [(850, "850us"), (12_340, "12.3ms"), (999_900, "1.00s")] {
            assert_eq!(format_duration(Duration::from_micros(micros)), text);
        }
        assert_eq!(format_count(123), "123");
        assert_eq!(format_count(1_234_567), "1,234,567");
        assert_eq!(format_rate(48_209.7), "48,210");
        assert_eq!(format_percent(0.999_99), ">99.9%");
        assert_eq!(format_percent(0.000_001), "<0.01%");
    }
}
