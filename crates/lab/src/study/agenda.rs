//! The points of a plan that can run here, and which of them a saved record still lacks.
//!
//! Everything that can be checked is checked here, before the first server starts.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::compose::{Missing, Offer, Trial};
use super::form::Ration;
use super::plan::{Entrant, Pace, Plan};
use super::source::Source;
use super::{programs, template};
use crate::results::study::{Contender, Crash, Rate, Run, StudyResult};

pub struct Agenda<'a> {
    source: &'a Source,
    plan: &'a Plan<'a>,
    /// The entries of a round share a case and a rate, and run one after another.
    rounds: Vec<Vec<Entry<'a>>>,
    /// Says which contenders are not installed.
    pub notices: Vec<String>,
}

/// One contender in one case at one rate.
pub struct Entry<'a> {
    /// Its offer is settled by [`Entry::resolve`].
    pub trial: Trial<'a>,
    pace: Pace,
    repeats: u32,
}

impl<'a> Agenda<'a> {
    pub fn new(source: &'a Source, plan: &'a Plan<'a>) -> Result<Self> {
        let mut agenda = Self {
            source,
            plan,
            rounds: Vec::new(),
            notices: Vec::new(),
        };
        let mut ration = Ration::new(&source.file, plan);
        for workload in &plan.workloads {
            for &pace in &workload.paces {
                let entrants = plan.entrants.iter();
                let entrants = entrants.filter(|e| e.selected && e.takes_part_in(workload.table));
                let mut round = Vec::new();
                for entrant in entrants {
                    let trial = Trial {
                        source,
                        workload,
                        entrant,
                        target: plan.target.as_ref(),
                        offer: Offer::ClosedLoop,
                        repeat: 0,
                    };
                    if let repeats @ 1.. = ration.repeats(workload, entrant, pace) {
                        round.extend(agenda.admit(Entry {
                            trial,
                            pace,
                            repeats,
                        })?);
                    }
                }
                agenda.rounds.extend((!round.is_empty()).then_some(round));
            }
        }
        if agenda.rounds.is_empty() && !plan.runs_micro {
            ensure!(agenda.notices.is_empty(), agenda.notices.join("\n"));
            bail!("none of the selected contenders takes part in the selected cases");
        }
        Ok(agenda)
    }

    fn admit(&mut self, entry: Entry<'a>) -> Result<Option<Entry<'a>>> {
        let (name, case) = (&entry.trial.entrant.name, &entry.trial.workload.case);
        let trial = entry.at_capacity(1000.0).0;
        match trial.check_inputs() {
            Err(error) if error.is::<Missing>() => {
                let name = &entry.trial.entrant.program.name;
                let notice = format!("{name}: left out, since {error}");
                if !self.notices.contains(&notice) {
                    self.notices.push(notice);
                }
                return Ok(None);
            }
            checked => checked.with_context(|| format!("{name} in the case {case}"))?,
        };
        if let Pace::TimesCapacity(_) = entry.pace {
            let gauge = self.gauge(&entry).and_then(|gauge| gauge.fingerprint());
            gauge.with_context(|| format!("cannot find the capacity in the case {case}"))?;
        }
        Ok(Some(entry))
    }

    /// The trial that measures the capacity in an entry's case: that of the subject, or else of
    /// the first server, selected or not.
    pub fn gauge(&self, entry: &Entry<'a>) -> Result<Trial<'a>> {
        ensure!(self.plan.target.is_none(), "generators need plain rates");
        Ok(Trial {
            entrant: self.plan.reference(),
            offer: Offer::Saturation,
            ..entry.trial
        })
    }

    /// Drops the saved runs of every entry.
    pub fn forget(&self, record: &mut StudyResult) {
        let dropped = record.runs.extract_if(.., |run| self.has(run));
        let stale: Vec<String> = dropped.filter_map(|run| run.soak_notice()).collect();
        record.notices.retain(|notice| !stale.contains(notice));
        record.crashes.retain(|crash| !self.has_crash(crash));
        // A capacity is kept as long as runs rest on it, so that all contenders get one rate.
        let StudyResult {
            capacities, runs, ..
        } = record;
        let relative = |run: &&Run| run.rate.is_some_and(|rate| rate.multiple.is_some());
        capacities.retain(|kept| {
            runs.iter()
                .filter(relative)
                .any(|run| run.case == kept.case)
        });
    }

    /// Refuses to set new runs beside saved ones that measured something else.
    pub fn check_resumable(&self, record: &StudyResult) -> Result<()> {
        for entry in self.entries() {
            let (name, case) = (&entry.trial.entrant.name, &entry.trial.workload.case);
            if let Pace::TimesCapacity(_) = entry.pace
                && let Some(saved) = record.capacities.iter().find(|saved| saved.case == *case)
            {
                ensure!(
                    saved.fingerprint == self.gauge(entry)?.workload_fingerprint()?,
                    "the case {case} has changed since its capacity was measured (use another \
                     --output, or --redo with all of its contenders and rates)"
                );
            }
            if let Some((trial, _)) = entry.resolve(record) {
                let fingerprint = trial.fingerprint()?;
                let mut saved = record.runs.iter().filter(|run| entry.made(run));
                ensure!(
                    saved.all(|run| run.fingerprint == fingerprint),
                    "the settings or the program of {name} in the case {case} have changed since \
                     it was measured (use another --output, or --redo to replace the selected runs)"
                );
            }
        }
        Ok(())
    }

    /// Notes the contenders in the record, in place of what an earlier start said of them.
    pub fn enrol(&self, record: &mut StudyResult) {
        for entrant in self.plan.entrants.iter().filter(|entrant| entrant.selected) {
            let left_out = format!("{}: left out, ", entrant.program.name);
            (record.notices).retain(|notice| !notice.starts_with(&left_out));
            if self.entries().any(|e| e.trial.entrant.name == entrant.name) {
                record.contenders.retain(|known| known.name != entrant.name);
                record.contenders.push(self.describe(entrant));
            }
        }
        // The file's order, with those that this start does not know at the end.
        let place = |name: &str| {
            self.plan
                .entrants
                .iter()
                .take_while(|e| e.name != name)
                .count()
        };
        record.contenders.sort_by_key(|known| place(&known.name));
    }

    /// What is left to measure, in order: each repeat of everything before the next, and each
    /// time with another contender first.
    pub fn pending(&self, record: &StudyResult) -> Vec<(&Entry<'a>, u32)> {
        let repeats = self.entries().map(|entry| entry.repeats);
        let mut pending = Vec::new();
        for repeat in 0..repeats.max().unwrap_or(0) {
            for round in &self.rounds {
                let (last, first) = round.split_at(repeat as usize % round.len());
                for entry in first.iter().chain(last) {
                    let is_it = |run: &Run| run.repeat == repeat && entry.made(run);
                    let crashed = record.crashes.iter().any(|crash| entry.had(crash));
                    if repeat < entry.repeats && !crashed && !record.runs.iter().any(is_it) {
                        pending.push((entry, repeat));
                    }
                }
            }
        }
        pending
    }

    /// Whether a run is of something that is selected.
    pub fn has(&self, run: &Run) -> bool {
        self.entries().any(|entry| entry.made(run))
    }

    /// Whether a crash is of something that is selected.
    pub fn has_crash(&self, crash: &Crash) -> bool {
        self.entries().any(|entry| entry.had(crash))
    }

    fn entries(&self) -> impl Iterator<Item = &Entry<'a>> {
        self.rounds.iter().flatten()
    }

    fn describe(&self, entrant: &Entrant) -> Contender {
        let command = entrant.program.version.as_deref();
        let words = command.and_then(|command| template::split(command).ok());
        Contender {
            name: entrant.name.clone(),
            role: entrant.program.role,
            version: words.and_then(|words| programs::version(&words, &self.source.here)),
        }
    }
}

impl<'a> Entry<'a> {
    /// The trial and its rate. `None` if that needs a capacity that is not yet measured.
    pub fn resolve(&self, record: &StudyResult) -> Option<(Trial<'a>, Option<Rate>)> {
        let mut capacities = record.capacities.iter();
        let capacity = capacities.find(|capacity| capacity.case == self.trial.workload.case);
        match (self.pace, capacity) {
            (Pace::TimesCapacity(_), None) => None,
            _ => Some(self.at_capacity(capacity.map_or(0.0, |capacity| capacity.goodput))),
        }
    }

    /// The least that one of its runs takes.
    pub fn length(&self) -> Duration {
        self.at_capacity(1.0).0.warmup() + self.trial.settings().duration
    }

    fn at_capacity(&self, capacity: f64) -> (Trial<'a>, Option<Rate>) {
        let rate = match self.pace {
            Pace::ClosedLoop => None,
            Pace::PerSecond(per_second) => Some((per_second, None)),
            Pace::TimesCapacity(times) => Some(((times * capacity).ceil(), Some(times))),
        };
        let rate = rate.map(|(per_second, multiple)| Rate {
            per_second,
            multiple,
        });
        let offer = rate.map_or(Offer::ClosedLoop, |rate| Offer::PerSecond(rate.per_second));
        (
            Trial {
                offer,
                ..self.trial
            },
            rate,
        )
    }

    fn had(&self, crash: &Crash) -> bool {
        crash.contender == self.trial.entrant.name && crash.case == self.trial.workload.case
    }

    fn made(&self, run: &Run) -> bool {
        Pace::of(run.rate) == self.pace
            && run.contender == self.trial.entrant.name
            && run.case == self.trial.workload.case
    }
}
