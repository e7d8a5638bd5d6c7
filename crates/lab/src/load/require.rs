//! `--require`: conditions on a result that decide the exit status.

use std::str::FromStr;
use std::time::Duration;

use crate::results::{Histogram, RunResult};
use crate::units::{
    format_count, format_duration, format_percent, format_rate, parse_count, parse_duration,
    parse_percent, parse_rate,
};

/// A condition such as `p99<50ms`.
#[derive(Clone, Debug)]
pub struct Requirement {
    pub text: String,
    metric: Metric,
    compare: fn(&f64, &f64) -> bool,
    bound: f64,
}

/// Whether a requirement holds, and a line that says so with the measured value.
pub struct Judgement {
    pub holds: bool,
    pub line: String,
}

#[derive(Clone, Copy, Debug)]
enum Metric {
    Percentile(f64),
    Mean,
    Goodput,
    ErrorShare,
    ErrorCount,
}

impl Requirement {
    pub fn judge(&self, result: &RunResult) -> Judgement {
        let time = |value: Option<Duration>| {
            let value = value.filter(|_| result.outcomes.good > 0)?;
            Some((value.as_secs_f64(), format_duration(value)))
        };
        let failed = result.outcomes.failed();
        let measured = match self.metric {
            _ if result.scheduled == 0 => None,
            Metric::Percentile(percentile) => time(with_timeouts(result).percentile(percentile)),
            Metric::Mean => time(with_timeouts(result).mean()),
            Metric::Goodput => Some(match result.lagging_reply_rate() {
                Some(rate) => (rate, format!("{}/s within the window", format_rate(rate))),
                None => (
                    result.goodput(),
                    format!("{}/s", format_rate(result.goodput())),
                ),
            }),
            Metric::ErrorShare => {
                Some((result.error_share(), format_percent(result.error_share())))
            }
            Metric::ErrorCount => Some((failed as f64, format_count(failed))),
        };
        let (holds, seen) = match measured {
            Some((value, shown)) => ((self.compare)(&value, &self.bound), shown),
            None => (false, "no good reply".to_owned()),
        };
        let word = if holds { "met" } else { "NOT met" };
        Judgement {
            holds,
            line: format!("Requirement {} {word}: {seen}", self.text),
        }
    }
}

/// The latency of good replies, with each timeout counted as taking just that long. Without
/// them, a server could improve its percentiles by never answering.
pub fn with_timeouts(result: &RunResult) -> Histogram {
    let mut latency = result.latency.whole.clone();
    let timeout = Duration::try_from_secs_f64(result.timeout_s).unwrap_or_default();
    latency.record_many(timeout, result.outcomes.timed_out);
    latency
}

impl FromStr for Requirement {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let form =
            "write a condition such as 'p99<50ms', 'errors<=0.1%' or 'goodput>5k', in quotes";
        let (name, rest) = text.split_at(text.find(['<', '>', '=']).ok_or(form)?);
        let bound = rest.trim_start_matches(['<', '>', '=']);
        let compare = match &rest[..rest.len() - bound.len()] {
            "<" => f64::lt,
            "<=" => f64::le,
            ">" => f64::gt,
            ">=" => f64::ge,
            "=" | "==" => f64::eq,
            _ => return Err(form.into()),
        };
        let (name, bound) = (name.trim(), bound.trim());
        let seconds = || match bound.parse::<f64>() {
            Ok(_) => Err(format!("give {bound} a unit, such as {bound}ms")),
            Err(_) => parse_duration(bound).map(|bound| bound.as_secs_f64()),
        };
        let percentile = name
            .strip_prefix('p')
            .and_then(|digits| digits.parse().ok());
        let (metric, bound) = match (name, percentile) {
            (_, Some(percentile @ 0.0..=100.0)) => (Metric::Percentile(percentile), seconds()?),
            ("max", _) => (Metric::Percentile(100.0), seconds()?),
            ("mean", _) => (Metric::Mean, seconds()?),
            ("goodput", _) => (Metric::Goodput, parse_rate(bound)?),
            ("errors", _) if bound.ends_with('%') => (Metric::ErrorShare, parse_percent(bound)?),
            ("errors", _) => (Metric::ErrorCount, parse_count(bound)?.into()),
            _ => {
                return Err(format!(
                    "{name:?} is not one of p50, p99.9, mean, max, goodput, errors"
                ));
            }
        };
        Ok(Self {
            text: text.trim().to_owned(),
            metric,
            compare,
            bound,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holds(text: &str, result: &RunResult) -> bool {
        text.parse::<Requirement>().unwrap().judge(result).holds
    }

    #[test]
    fn timeouts_count_against_percentiles() {
        let mut result = RunResult {
            scheduled: 100,
            duration_s: 2.0,
            timeout_s: 1.0,
            ..Default::default()
        };
        (result.outcomes.good, result.outcomes.timed_out) = (95, 5);
        result
            .latency
            .whole
            .record_many(Duration::from_millis(10), 95);
        for met in [
            "p95<11ms",
            "mean < 60ms",
            "goodput>=47.5",
            "errors<=5%",
            "errors=5",
        ] {
            assert!(holds(met, &result), "{met}");
        }
        for unmet in ["p99<50ms", "max<1s", "goodput>1k", "errors<5%", "errors<1"] {
            assert!(!holds(unmet, &result), "{unmet}");
        }
    }

    #[test]
    fn an_empty_run_meets_nothing() {
        assert!(!holds("p99<1s", &RunResult::default()));
        assert!(!holds("errors<1%", &RunResult::default()));
    }

    #[test]
    fn unclear_conditions_are_refused() {
        for text in [
            "p99",
            "p99<50",
            "p999<1s",
            "p99<>1s",
            "speed>1",
            "errors<0.5",
            "<1s",
        ] {
            assert!(text.parse::<Requirement>().is_err(), "{text}");
        }
    }
}
