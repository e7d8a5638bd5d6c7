//! `--require`: the highest rate at which a server meets some conditions.

use std::fmt;

use crate::analysis::curve::Step;
use crate::load::Requirement;
use crate::results::RunResult;
use crate::units::{format_percent, format_rate};

pub struct Threshold {
    /// The conditions as they were written.
    pub conditions: String,
    /// The highest rate at which every run met them all.
    pub met: Option<f64>,
    /// The lowest rate above `met`, and what went wrong there.
    pub failed: Option<(f64, String)>,
    /// The highest rate below `met` at which a run failed, which noise can cause.
    failed_below: Option<f64>,
}

impl Threshold {
    /// Takes each run with its offered rate. `None` without requirements.
    pub fn find<'a>(
        requirements: &[Requirement],
        runs: impl Iterator<Item = (f64, &'a RunResult)>,
    ) -> Option<Self> {
        requirements.first()?;
        let mut runs = Vec::from_iter(runs);
        runs.sort_by(|a, b| a.0.total_cmp(&b.0));
        let judge = |runs: &[(f64, &RunResult)]| {
            // A run that the generator limited counts only where the rate has no other.
            let has_sound_run = runs.iter().any(|(_, run)| !run.generator_limited());
            let mut counted = runs
                .iter()
                .filter(|(_, run)| !has_sound_run || !run.generator_limited());
            (
                runs[0].0,
                counted.find_map(|(rate, run)| failure(requirements, *rate, run)),
            )
        };
        let rates = Vec::from_iter(runs.chunk_by(|a, b| a.0 == b.0).map(judge));
        let met = rates.iter().rposition(|(_, failure)| failure.is_none());
        let (below, above) = rates.split_at(met.map_or(0, |index| index + 1));
        Some(Self {
            conditions: Vec::from_iter(requirements.iter().map(|it| it.text.as_str()))
                .join(" and "),
            met: below.last().map(|(rate, _)| *rate),
            failed: above
                .first()
                .and_then(|(rate, why)| Some((*rate, why.clone()?))),
            failed_below: below
                .iter()
                .rfind(|(_, why)| why.is_some())
                .map(|(rate, _)| *rate),
        })
    }
}

/// Why a run does not count as meeting the requirements.
fn failure(requirements: &[Requirement], rate: f64, run: &RunResult) -> Option<String> {
    let step = Step::of(rate, run);
    // Latency counts only good replies, so a server that refuses its excess would meet a bound on
    // latency at any rate. Unless a condition says how much may fail, it also has to keep up.
    let unguarded = requirements
        .iter()
        .filter(|it| !it.has_failure_bound(requirements));
    let must_keep_up = unguarded.clone().any(|it| !it.has_scope());
    let guards = Vec::from_iter(unguarded.filter_map(Requirement::default_failure_bound));
    let mut judged = requirements.iter().chain(&guards).map(|it| it.judge(run));
    let unmet = judged.find(|it| !it.holds).map(|it| {
        it.line
            .replacen("Requirement ", "", 1)
            .replacen(" NOT met:", " was not met:", 1)
    });
    let behind = (must_keep_up && !step.kept_up()).then(|| {
        format!(
            "goodput was only {} of the load",
            format_percent(step.goodput / step.due)
        )
    });
    let why = unmet.or(behind)?;
    Some(match run.generator_limited() {
        true => format!("{why}, but the generator was at its limit"),
        false if run.connection_wait_dominates() => {
            format!("{why}, but requests mostly waited for the fixed pool")
        }
        false => why,
    })
}

impl fmt::Display for Threshold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let conditions = &self.conditions;
        match self.met.map(format_rate) {
            Some(rate) => write!(f, "The highest rate that meets {conditions} is {rate}/s")?,
            None => write!(f, "No rate that was offered meets {conditions}")?,
        }
        match &self.failed {
            Some((rate, why)) => write!(f, " (at {}/s, {why}).", format_rate(*rate))?,
            None => write!(f, ", the highest that was offered.")?,
        }
        match self.failed_below.map(format_rate) {
            Some(rate) => write!(
                f,
                " A run at {rate}/s failed too, so repeat the sweep to be sure."
            ),
            None => Ok(()),
        }
    }
}
