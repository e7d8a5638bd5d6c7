//! `--require`: conditions on a result that decide the exit status.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, bail};

use crate::results::{Completions, GroupResult, Part, RunResult, StepResult};
use crate::units::{
    format_count, format_duration, format_percent, format_rate, parse_count, parse_duration,
    parse_percent, parse_rate,
};

/// A condition such as `p99<50ms`, or `shoppers/login:errors=0` for a part of a scenario.
#[derive(Clone, Debug)]
pub struct Requirement {
    pub text: String,
    /// `GROUP`, `STEP` or `GROUP/STEP`.
    scope: Option<String>,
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
    /// Of completed visits or runs of a step, with their redirects, retries and pauses.
    TotalPercentile(f64),
    Mean,
    Goodput,
    Share(Counter),
    Count(Counter),
}

#[derive(Clone, Copy, Debug)]
enum Counter {
    Errors,
    Retries,
    /// Sessions, visits, or runs of a step.
    Completed,
}

impl Requirement {
    /// Whether one of `all` says how many requests may fail, in its scope or in the whole run.
    pub fn has_failure_bound(&self, all: &[Self]) -> bool {
        use Counter::{Completed, Errors};
        all.iter().any(|other| {
            matches!(
                other.metric,
                Metric::Share(Errors | Completed) | Metric::Count(Errors | Completed)
            ) && (other.scope.is_none() || other.scope == self.scope)
        })
    }

    /// That 95% of the requests in its scope are good. `None` without a scope.
    pub fn default_failure_bound(&self) -> Option<Self> {
        format!("{}:errors<=5%", self.scope.as_ref()?).parse().ok()
    }

    pub fn judge(&self, result: &RunResult) -> Judgement {
        let (holds, seen) = match self.measure(result) {
            Ok((value, shown)) => ((self.compare)(&value, &self.bound), shown),
            Err(reason) => (false, reason.to_string()),
        };
        let word = if holds { "met" } else { "NOT met" };
        Judgement {
            holds,
            line: format!("Requirement {} {word}: {seen}", self.text),
        }
    }

    pub fn has_scope(&self) -> bool {
        self.scope.is_some()
    }

    pub(super) fn check_scope(&self, groups: &[GroupResult]) -> Result<()> {
        (self.scope.iter()).try_for_each(|scope| find(scope, groups).map(drop))
    }

    /// The value, as a number and as text.
    fn measure(&self, result: &RunResult) -> Result<(f64, String)> {
        let figures = figures(result, self.scope.as_deref())?;
        let (good, requests) = (figures.outcomes.good, figures.outcomes.total());
        let time = |value: Option<Duration>| match value.filter(|_| good > 0) {
            Some(value) => Ok((value.as_secs_f64(), format_duration(value))),
            None => bail!("no good reply"),
        };
        let part_and_whole = |counter| match counter {
            Counter::Errors => (figures.outcomes.failed(), requests),
            Counter::Retries => (figures.retries, requests),
            Counter::Completed => (figures.completions.completed, figures.completions.started),
        };
        match self.metric {
            _ if requests == 0 => bail!("no good reply"),
            Metric::Percentile(percentile) => time(figures.latency.percentile(percentile)),
            Metric::TotalPercentile(percentile) => {
                time(figures.completions.latency.percentile(percentile))
            }
            Metric::Mean => time(figures.latency.mean()),
            Metric::Goodput => {
                let rate = result.per_second(good);
                Ok(match result.lagging_reply_rate() {
                    Some(all) => {
                        let rate = all * (rate / result.goodput());
                        (rate, format!("{}/s within the window", format_rate(rate)))
                    }
                    None => (rate, format!("{}/s", format_rate(rate))),
                })
            }
            Metric::Share(counter) => match part_and_whole(counter) {
                (_, 0) => bail!("no session or visit ended"),
                (part, whole) => {
                    let share = part as f64 / whole as f64;
                    Ok((share, format_percent(share)))
                }
            },
            Metric::Count(counter) => {
                let (count, _) = part_and_whole(counter);
                Ok((count as f64, format_count(count)))
            }
        }
    }
}

/// The figures of the whole run, or of the group or step in `scope`. Latency includes the timeouts.
fn figures(result: &RunResult, scope: Option<&str>) -> Result<Part> {
    let Some(scope) = scope else {
        return Ok(Part {
            outcomes: result.outcomes.clone(),
            latency: result.latency_with_timeouts(),
            retries: result.groups.iter().map(|group| group.retries).sum(),
            completions: Completions {
                started: result.sessions.started,
                completed: result.sessions.completed,
                ..Completions::default()
            },
            ..Part::default()
        });
    };
    let (group, step) = find(scope, &result.groups)?;
    let mut part = match step {
        Some(step) => Part::of_step(result, group, step),
        None => Part::of_group(result, group),
    };
    part.latency
        .record_timeouts(group.timeout_s, &part.outcomes);
    Ok(part)
}

/// The group or the step that a requirement names. A group's name goes before a step's.
fn find<'a>(
    scope: &str,
    groups: &'a [GroupResult],
) -> Result<(&'a GroupResult, Option<&'a StepResult>)> {
    if let Some(group) = groups.iter().find(|group| group.name == scope) {
        return Ok((group, None));
    }
    let steps =
        || (groups.iter()).flat_map(|group| group.steps.iter().map(move |step| (group, step)));
    let full_name = |(group, step): (&GroupResult, &StepResult)| group.full_name(step);
    let found: Vec<_> = steps()
        .filter(|&part| part.1.name == scope || full_name(part) == scope)
        .collect();
    let list = |parts: Vec<_>| Vec::from_iter(parts.into_iter().map(full_name)).join(", ");
    match found[..] {
        [(group, step)] => Ok((group, Some(step))),
        [] if groups.is_empty() => bail!("--require names {scope:?}, but there is no --scenario"),
        [] => bail!(
            "--require names {scope:?}, but the steps are {}",
            list(steps().collect())
        ),
        _ => bail!(
            "--require names {scope:?}, which could be any of {}",
            list(found)
        ),
    }
}

impl FromStr for Requirement {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let form = "write a condition such as 'p99<50ms', 'errors<0.1%' or 'goodput>5k', in quotes";
        let (scope, condition) = match text.rsplit_once(':') {
            Some((scope, condition)) => (Some(scope.trim().to_owned()), condition),
            None => (None, text),
        };
        let (name, rest) = condition.split_at(condition.find(['<', '>', '=']).ok_or(form)?);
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
        let counted = |counter| match bound.ends_with('%') {
            true => parse_percent(bound).map(|share| (Metric::Share(counter), share)),
            false => parse_count(bound).map(|count| (Metric::Count(counter), count.into())),
        };
        let of_total = name.strip_prefix("total-");
        let percentile = (of_total.unwrap_or(name))
            .strip_prefix('p')
            .and_then(|digits| digits.parse().ok());
        let (metric, bound) = match (name, percentile) {
            _ if of_total.is_some() && scope.is_none() => {
                return Err(format!("{name} needs a group or step, as in order:{name}"));
            }
            (_, Some(percentile @ 0.0..=100.0)) if of_total.is_some() => {
                (Metric::TotalPercentile(percentile), seconds()?)
            }
            (_, Some(percentile @ 0.0..=100.0)) => (Metric::Percentile(percentile), seconds()?),
            ("max", _) => (Metric::Percentile(100.0), seconds()?),
            ("mean", _) => (Metric::Mean, seconds()?),
            ("goodput", _) => (Metric::Goodput, parse_rate(bound)?),
            ("errors", _) => counted(Counter::Errors)?,
            ("retries", _) => counted(Counter::Retries)?,
            ("completed", _) => counted(Counter::Completed)?,
            _ => {
                return Err(format!(
                    "{name:?} is not one of p50, p99.9, mean, max, goodput, errors, retries, completed, total-p99"
                ));
            }
        };
        Ok(Self {
            text: text.trim().to_owned(),
            scope,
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
