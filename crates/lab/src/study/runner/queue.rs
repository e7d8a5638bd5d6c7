//! The cells of a plan that can run on this machine, and which of their runs are still missing.
//!
//! Everything that can be checked is checked here, before the first server starts.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::batch::Batch;
use crate::analysis::decision;
use crate::results::study::{self as saved, CellKey, Crash, Rate, Run, StudyResult};
use crate::study::plan::{
    Contender, LoadSpec, Missing, Plan, RateSpec, RepeatPolicy, RunSpec, programs,
};
use crate::study::spec::{Source, template};

pub struct RunQueue<'a> {
    source: &'a Source,
    plan: &'a Plan<'a>,
    /// The cells of a round share a case and a rate.
    rounds: Vec<Vec<Cell<'a>>>,
    /// What the user should know before the runs, such as which contenders are not installed.
    pub notices: Vec<String>,
}

/// One contender in one case at one rate.
pub struct Cell<'a> {
    /// [`Cell::resolve`] sets its `load`.
    pub spec: RunSpec<'a>,
    pub rate_spec: RateSpec,
    repeats: u32,
}

impl<'a> RunQueue<'a> {
    pub fn new(source: &'a Source, plan: &'a Plan<'a>) -> Result<Self> {
        let mut queue = Self {
            source,
            plan,
            rounds: Vec::new(),
            notices: Vec::new(),
        };
        let mut policy = RepeatPolicy::new(&source.file, plan);
        for workload in &plan.workloads {
            for &rate_spec in &workload.rates {
                let contenders = plan.contenders.iter();
                let contenders =
                    contenders.filter(|e| e.selected && e.takes_part_in(workload.table));
                let mut round = Vec::new();
                for contender in contenders {
                    let spec = RunSpec::new(source, plan, workload, contender);
                    if let repeats @ 1.. = policy.repeats(workload, contender, rate_spec) {
                        round.extend(queue.check(Cell {
                            spec,
                            rate_spec,
                            repeats,
                        })?);
                    }
                }
                queue.rounds.extend((!round.is_empty()).then_some(round));
            }
        }
        if queue.rounds.is_empty() && !plan.runs_micro {
            ensure!(queue.notices.is_empty(), queue.notices.join("\n"));
            bail!("none of the selected contenders takes part in the selected cases");
        }
        Ok(queue)
    }

    fn check(&mut self, cell: Cell<'a>) -> Result<Option<Cell<'a>>> {
        let (name, case) = (&cell.spec.contender.name, &cell.spec.workload.case);
        let spec = cell.at_capacity(1000.0).0;
        match spec.check_inputs() {
            Err(error) if error.is::<Missing>() => {
                let name = &cell.spec.contender.program.name;
                let notice = format!("{name}: left out, since {error}");
                if !self.notices.contains(&notice) {
                    self.notices.push(notice);
                }
                return Ok(None);
            }
            checked => checked.with_context(|| format!("{name} in the case {case}"))?,
        };
        if let RateSpec::TimesCapacity(_) = cell.rate_spec {
            let calibration = self
                .calibration(&cell)
                .and_then(|calibration| calibration.fingerprint());
            calibration.with_context(|| format!("cannot find the capacity in the case {case}"))?;
        }
        Ok(Some(cell))
    }

    /// The run that measures the capacity in a cell's case.
    pub fn calibration(&self, cell: &Cell<'a>) -> Result<RunSpec<'a>> {
        ensure!(self.plan.target.is_none(), "generators need plain rates");
        Ok(RunSpec {
            contender: self.plan.reference(),
            load: LoadSpec::Saturation,
            ..cell.spec
        })
    }

    /// Drops the saved runs and crashes of every selected cell.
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

    /// Refuses to add runs to saved ones that had other settings or programs.
    pub fn check_resumable(&self, record: &StudyResult) -> Result<()> {
        for cell in self.cells() {
            let (name, case) = (&cell.spec.contender.name, &cell.spec.workload.case);
            if let RateSpec::TimesCapacity(_) = cell.rate_spec
                && let Some(saved) = record.capacities.iter().find(|saved| saved.case == *case)
            {
                ensure!(
                    saved.fingerprint == self.calibration(cell)?.workload_fingerprint()?,
                    "the case {case} has changed since its capacity was measured (use another \
                     --output, or --redo with all of its contenders and rates)"
                );
            }
            if let Some((spec, _)) = cell.resolve(record) {
                let fingerprint = spec.fingerprint()?;
                let mut saved = record.runs.iter().filter(|run| cell.made(run));
                ensure!(
                    saved.all(|run| run.fingerprint == fingerprint),
                    "the settings or the program of {name} in the case {case} have changed since \
                     it was measured (use another --output, or --redo to replace the selected runs)"
                );
            }
        }
        Ok(())
    }

    /// Records the selected contenders and their versions.
    pub fn register(&self, record: &mut StudyResult) {
        for contender in self
            .plan
            .contenders
            .iter()
            .filter(|contender| contender.selected)
        {
            let left_out = format!("{}: left out, ", contender.program.name);
            (record.notices).retain(|notice| !notice.starts_with(&left_out));
            if self
                .cells()
                .any(|e| e.spec.contender.name == contender.name)
            {
                record
                    .contenders
                    .retain(|known| known.name != contender.name);
                record.contenders.push(self.describe(contender));
            }
        }
        // The file's order, with contenders that the file no longer has at the end.
        let key = |name: &str| {
            self.plan
                .contenders
                .iter()
                .take_while(|e| e.name != name)
                .count()
        };
        record.contenders.sort_by_key(|known| key(&known.name));
    }

    /// The missing runs of the plan's own repeats, in whole rounds. Every cell has one repeat before any has the
    /// next.
    pub fn pending(&self, record: &StudyResult) -> Vec<Batch<'_, 'a>> {
        let repeats = self.cells().map(|cell| cell.repeats).max().unwrap_or(0);
        let of_repeat = |repeat| {
            self.rounds_of(record, repeat, |cell| {
                let is_it = |run: &Run| run.repeat == repeat && cell.made(run);
                repeat < cell.repeats && !record.runs.iter().any(is_it)
            })
        };
        (0..repeats).flat_map(of_repeat).collect()
    }

    /// One more repeat of the cells that undecided questions read. Empty if there are none, or if
    /// the repeat would not fit the budget.
    pub fn extra(
        &self,
        record: &StudyResult,
        has_failed: impl Fn(&Cell) -> bool,
    ) -> Result<Vec<Batch<'_, 'a>>> {
        let selected = || record.runs.iter().filter(|run| self.has(run));
        let left_s =
            self.plan.budget.as_secs_f64() - selected().map(|it| it.elapsed_s).sum::<f64>();
        if left_s <= 0.0 {
            return Ok(Vec::new());
        }
        let can_run = |key: &CellKey| {
            let is_alive = |cell: &Cell| {
                !has_failed(cell) && !record.crashes.iter().any(|crash| cell.had(crash))
            };
            self.cells()
                .any(|cell| cell.key() == *key && is_alive(cell))
        };
        let open = decision::open_cells(record, can_run)?;
        let is_open = |cell: &Cell| open.contains(&cell.key());
        let (mut cost_s, mut repeat) = (0.0, None);
        for round in &self.rounds {
            let cells = round.iter().filter(|cell| is_open(cell));
            let last_runs = cells.filter_map(|it| record.runs.iter().rfind(|run| it.made(run)));
            // A part of a batch takes as long as the whole did.
            let batch_s = |run: &Run| run.elapsed_s * f64::from(run.beside + 1);
            let shares_s: f64 = last_runs.clone().map(|run| run.elapsed_s).sum();
            cost_s += last_runs.clone().map(batch_s).fold(shares_s, f64::max);
            repeat = repeat.max(last_runs.map(|run| run.repeat + 1).max());
        }
        Ok(match repeat.filter(|_| cost_s <= left_s) {
            Some(repeat) => self.rounds_of(record, repeat, is_open),
            None => Vec::new(),
        })
    }

    fn rounds_of(
        &self,
        record: &StudyResult,
        repeat: u32,
        is_wanted: impl Fn(&Cell) -> bool,
    ) -> Vec<Batch<'_, 'a>> {
        let is_wanted =
            |cell: &&Cell| is_wanted(cell) && !record.crashes.iter().any(|it| cell.had(it));
        let of_round = |round| Batch {
            cells: <[_]>::iter(round).filter(is_wanted).collect(),
            repeat,
        };
        let rounds = self.rounds.iter().map(Vec::as_slice).map(of_round);
        rounds.filter(|round| !round.cells.is_empty()).collect()
    }

    /// Whether a run is of something that is selected.
    pub fn has(&self, run: &Run) -> bool {
        self.cells().any(|cell| cell.made(run))
    }

    /// Whether a crash is of something that is selected.
    pub fn has_crash(&self, crash: &Crash) -> bool {
        self.cells().any(|cell| cell.had(crash))
    }

    fn cells(&self) -> impl Iterator<Item = &Cell<'a>> {
        self.rounds.iter().flatten()
    }

    fn describe(&self, contender: &Contender) -> saved::Contender {
        let command = contender.program.version.as_deref();
        let mut words = command.and_then(|command| template::split(command).ok());
        if let (Some([first, ..]), Some(path)) = (words.as_deref_mut(), &contender.executable) {
            *first = path.to_string_lossy().into_owned();
        }
        saved::Contender {
            name: contender.name.clone(),
            role: contender.role,
            version: words.and_then(|words| programs::version(&words, &self.source.here)),
        }
    }
}

impl<'a> Cell<'a> {
    /// The run and its rate. `None` if that needs a capacity that is not yet measured.
    pub fn resolve(&self, record: &StudyResult) -> Option<(RunSpec<'a>, Option<Rate>)> {
        let mut capacities = record.capacities.iter();
        let capacity = capacities.find(|capacity| capacity.case == self.spec.workload.case);
        match (self.rate_spec, capacity) {
            (RateSpec::TimesCapacity(_), None) => None,
            _ => Some(self.at_capacity(capacity.map_or(0.0, |capacity| capacity.goodput))),
        }
    }

    /// The least that one of its runs takes.
    pub fn length(&self) -> Duration {
        self.at_capacity(1.0).0.warmup() + self.spec.settings().duration
    }

    fn at_capacity(&self, capacity: f64) -> (RunSpec<'a>, Option<Rate>) {
        let rate = match self.rate_spec {
            RateSpec::ClosedLoop => None,
            RateSpec::PerSecond(per_second) => Some((per_second, None)),
            RateSpec::TimesCapacity(times) => Some(((times * capacity).ceil(), Some(times))),
        };
        let rate = rate.map(|(per_second, multiple)| Rate {
            per_second,
            multiple,
        });
        let load = match rate {
            _ if self.spec.contender.program.saturated => LoadSpec::Saturation,
            Some(rate) => LoadSpec::PerSecond(rate.per_second),
            None => LoadSpec::ClosedLoop,
        };
        (RunSpec { load, ..self.spec }, rate)
    }

    fn key(&self) -> CellKey {
        CellKey::new(
            &self.spec.workload.case,
            &self.spec.contender.name,
            self.rate_spec,
        )
    }

    fn had(&self, crash: &Crash) -> bool {
        crash.contender == self.spec.contender.name && crash.case == self.spec.workload.case
    }

    fn made(&self, run: &Run) -> bool {
        RateSpec::of(run.rate) == self.rate_spec
            && run.contender == self.spec.contender.name
            && run.case == self.spec.workload.case
    }
}
