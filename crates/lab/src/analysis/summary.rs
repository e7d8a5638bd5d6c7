//! What a study's runs say: medians with their spread, and ratios paired by repeat.

use crate::results::Histogram;
use crate::results::study::{Case, Contender, Rate, Role, Run, StudyResult};
use crate::stats::MedianRange;

/// Reads one figure from a run, where the run has it.
pub type Metric = fn(&Run) -> Option<f64>;

/// Everything that was measured in one case.
pub struct Table<'a> {
    pub case: &'a Case,
    /// The measured capacity, where rates are multiples of it.
    pub capacity: Option<f64>,
    /// The latency of the case's link when nothing queues.
    pub unloaded: Option<&'a Histogram>,
    /// The same, from the end of the handshake.
    pub unloaded_served: Option<&'a Histogram>,
    /// By rising rate, a closed loop first.
    pub steps: Vec<Step<'a>>,
}

/// The contenders of a case at one rate.
pub struct Step<'a> {
    pub rate: Option<Rate>,
    pub cells: Vec<Cell<'a>>,
}

/// The repeats of one contender in one step.
pub struct Cell<'a> {
    pub contender: &'a Contender,
    pub runs: Vec<&'a Run>,
}

/// The subject against one other contender in one step.
pub struct Comparison {
    pub subject: String,
    pub other: Contender,
    pub rate: Option<Rate>,
    /// Whether it is of replies per CPU-second, and not of goodput.
    pub is_of_cost: bool,
    /// The subject's figure over the other's, for each pair of runs that counts. Above 1, the
    /// subject does better.
    pub ratios: Vec<f64>,
}

/// One table for each case, in the order in which they were first run.
pub fn tables(record: &StudyResult) -> Vec<Table<'_>> {
    let cases = distinct(record.runs.iter().map(|run| &run.case));
    let tables = cases.into_iter().map(|case| Table::of(record, case));
    tables.collect()
}

impl<'a> Table<'a> {
    fn of(record: &'a StudyResult, case: &'a Case) -> Self {
        let runs: Vec<&Run> = record.runs.iter().filter(|r| r.case == *case).collect();
        let mut rates = distinct(runs.iter().map(|run| run.rate));
        let per_second = |rate: &Option<Rate>| rate.map_or(0.0, |rate| rate.per_second);
        rates.sort_by(|a, b| per_second(a).total_cmp(&per_second(b)));
        let capacity = record.capacities.iter().find(|found| found.case == *case);
        let steps = rates.into_iter().map(|rate| Step::of(record, &runs, rate));
        Self {
            case,
            capacity: capacity.map(|capacity| capacity.goodput),
            unloaded: capacity.and_then(|capacity| capacity.unloaded.as_ref()),
            unloaded_served: capacity.and_then(|capacity| capacity.unloaded_served.as_ref()),
            steps: steps.collect(),
        }
    }

    /// The best median goodput of any setting of the subject at any rate, or without a subject the
    /// best of anyone. The capacity comes from another kind of load and is not interleaved with the
    /// rest, so it counts only where no rate is just at it or just above.
    pub fn peak(&self) -> Option<f64> {
        let mut multiples = self.steps.iter().filter_map(|step| step.rate?.multiple);
        let has_knee = multiples.any(|multiple| (1.0..=1.5).contains(&multiple));
        let best = |counts: fn(Role) -> bool| {
            let cells = self.steps.iter().flat_map(|step| &step.cells);
            cells
                .filter(|cell| counts(cell.contender.role))
                .filter_map(|cell| Some(cell.goodput()?.median))
                .chain(self.capacity.filter(|_| !has_knee))
                .reduce(f64::max)
        };
        best(|role| matches!(role, Role::Subject | Role::Twin | Role::Variant))
            .or_else(|| best(|_| true))
    }

    /// The subject against each other contender. Goodput is compared at a rate. Cost is compared in
    /// a closed loop, between generators, at a rate that all kept up with at full speed, and behind
    /// a link at a rate that is no multiple of a capacity.
    pub fn comparisons(&self, step: &Step) -> Vec<Comparison> {
        let Some(subject) = step.subject() else {
            return Vec::new();
        };
        let load = subject.runs[0].measured.load.as_ref();
        let kept_up = |run: &&Run| {
            let mut outcomes = run.measured.load.iter().map(|load| &load.outcomes);
            run.measured.cpu_share.is_none() && outcomes.all(|it| it.failed() <= it.total() / 1000)
        };
        let is_of_cost = step.rate.is_none()
            || step
                .cells
                .iter()
                .flat_map(|cell| &cell.runs)
                .filter(|run| !run.is_limited())
                .all(kept_up)
            || load.is_none_or(|load| load.link.is_some() && self.capacity.is_none());
        let metric: Metric = match is_of_cost {
            true => |run| {
                Some(
                    run.cpu_per_request_s()
                        .filter(|_| !run.is_cost_limited())?
                        .recip(),
                )
            },
            false => |run| (!run.is_limited()).then(|| run.goodput()),
        };
        let others = step.cells.iter().filter(|&it| !std::ptr::eq(it, subject));
        let comparison = |other: &Cell| Comparison {
            subject: subject.contender.name.clone(),
            other: other.contender.clone(),
            rate: step.rate,
            is_of_cost,
            ratios: subject.ratios_to(other, metric).collect(),
        };
        others.map(comparison).collect()
    }

    /// A cell's goodput as a fraction of [`Self::peak`].
    pub fn kept(&self, cell: &Cell) -> Option<MedianRange> {
        let peak = self.peak().filter(|&peak| peak > 0.0)?;
        cell.spread(|run| Some(run.goodput() / peak))
    }
}

impl<'a> Step<'a> {
    fn of(record: &'a StudyResult, runs: &[&'a Run], rate: Option<Rate>) -> Self {
        let cell = |contender: &'a Contender| {
            let own = |run: &&Run| run.rate == rate && run.contender == contender.name;
            let runs: Vec<&Run> = runs.iter().copied().filter(own).collect();
            (!runs.is_empty()).then_some(Cell { contender, runs })
        };
        let cells = record.contenders.iter().filter_map(cell).collect();
        Self { rate, cells }
    }

    /// The contender in this role that spends the least CPU for a good reply.
    pub fn best(&self, role: Role) -> Option<&Cell<'a>> {
        let cost = |cell: &Cell| {
            cell.spread(Run::cpu_per_request_s)
                .map_or(f64::INFINITY, |it| it.median)
        };
        let cells = self.cells.iter().filter(|cell| cell.contender.role == role);
        cells.min_by(|a, b| cost(a).total_cmp(&cost(b)))
    }

    /// What the others are compared with: the subject, or else the first contender.
    pub fn subject(&self) -> Option<&Cell<'a>> {
        self.best(Role::Subject).or(self.cells.first())
    }
}

impl Cell<'_> {
    pub fn spread(&self, metric: impl Fn(&Run) -> Option<f64>) -> Option<MedianRange> {
        let values: Vec<f64> = self.runs.iter().filter_map(|run| metric(run)).collect();
        MedianRange::of(&values)
    }

    pub fn goodput(&self) -> Option<MedianRange> {
        self.spread(|run| Some(run.goodput()))
    }

    /// Whether any of its runs measured something other than the server.
    pub fn is_limited(&self) -> bool {
        self.runs.iter().any(|run| run.is_limited())
    }

    /// This cell's figure over the other's, for each repeat that one start made of both.
    fn ratios_to(&self, other: &Cell, metric: Metric) -> impl Iterator<Item = f64> {
        self.runs.iter().filter_map(move |run| {
            let is_pair = |it: &&&Run| (it.start, it.repeat) == (run.start, run.repeat);
            let pair = other.runs.iter().find(is_pair)?;
            Some(metric(run)? / metric(pair)?).filter(|ratio| !ratio.is_nan())
        })
    }
}

fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.fold(Vec::new(), |mut seen, item| {
        if !seen.contains(&item) {
            seen.push(item);
        }
        seen
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each contender's CPU seconds for 128 good replies in one second, by repeat.
    fn record(contenders: &[(&str, Role, [f64; 3])]) -> StudyResult {
        let mut record = StudyResult::default();
        for &(name, role, costs) in contenders {
            record.contenders.push(Contender {
                name: name.into(),
                role,
                version: None,
            });
            for (repeat, cpu_s) in (0..).zip(costs) {
                let mut run = Run::default();
                let load = run.measured.load.insert(Default::default());
                (load.outcomes.good, load.duration_s) = (128, 1.0);
                load.outcomes.status.insert(503, 1);
                load.intervals.rows.resize_with(1, Default::default);
                load.intervals.rows[0].replies = 129;
                (run.contender, run.repeat) = (name.into(), repeat);
                run.measured.server.cpu_s = cpu_s;
                record.runs.push(run);
            }
        }
        record
    }

    #[test]
    fn ratios_pair_the_runs_of_one_repeat_and_start_that_nothing_limited() {
        let mut record = record(&[
            ("ours", Role::Subject, [1.0, 2.0, 4.0]),
            ("slow", Role::Peer, [9.0, 9.0, 9.0]),
            ("fast", Role::Peer, [2.0, 4.0, 6.0]),
        ]);
        let ratios = |record: &StudyResult| {
            let table = &tables(record)[0];
            assert_eq!(
                table.steps[0].best(Role::Peer).unwrap().contender.name,
                "fast"
            );
            table.comparisons(&table.steps[0]).remove(1).ratios
        };
        assert_eq!(ratios(&record), [2.0, 2.0, 1.5]);
        record.runs[8].start = 1;
        let generator = &mut record.runs[7].measured.load.as_mut().unwrap().generator;
        generator.warn(crate::results::Limit::Cpu, String::new());
        assert_eq!(ratios(&record), [2.0, 2.0], "a closed loop keeps its cost");
        let rate = Rate {
            per_second: 128.0,
            multiple: None,
        };
        record.runs.iter_mut().for_each(|run| run.rate = Some(rate));
        assert_eq!(ratios(&record), [1.0]);
    }

    #[test]
    fn what_is_kept_counts_from_the_capacity_when_no_run_reaches_it() {
        let mut record = record(&[("ours", Role::Subject, [1.0; 3])]);
        record.capacities.push(crate::results::study::Capacity {
            unloaded: None,
            unloaded_served: None,
            case: Case::default(),
            goodput: 512.0,
            fingerprint: String::new(),
        });
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("results.json");
        record.write(&path).unwrap();
        let record = StudyResult::read(&path).unwrap();
        let table = &tables(&record)[0];
        assert_eq!(table.kept(&table.steps[0].cells[0]).unwrap().median, 0.25);
    }
}
