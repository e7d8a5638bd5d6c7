//! Loads, sweeps and studies in one shape, from which every table and chart is made. A case is a
//! workload, a contender is a server, and a cell holds its runs at one rate.

use std::collections::HashSet;

use super::chart::SeriesStyle;
use super::finding::Judged;
use super::metric::Metric;
use crate::analysis::curve::Step;
use crate::analysis::summary::Comparison;
use crate::load::Requirement;
use crate::results::{Breakdown, Outcomes, RunResult};
use crate::stats::MedianRange;
use crate::sweep::Threshold;
use crate::units::Unit;

#[derive(Default)]
pub struct Dataset {
    pub title: String,
    pub description: String,
    /// Set where the result has a verdict of its own, as a soak does.
    pub conclusion: Option<String>,
    pub notices: Vec<String>,
    /// How each result was made, as pairs of a name and a value.
    pub origins: Vec<Vec<(&'static str, String)>>,
    pub cases: Vec<Case>,
    pub findings: Vec<Judged>,
}

/// One workload. Only a study names its cases.
#[derive(Default)]
pub struct Case {
    pub name: String,
    /// The first contender is the baseline for ratios.
    pub contenders: Vec<Contender>,
    /// Set while all contenders come from one study, which ran them side by side.
    pub study: Option<Baselines>,
}

/// What a study measured to judge its contenders by.
pub struct Baselines {
    /// The best goodput of its subject.
    pub peak: Option<f64>,
    /// Its subject against each other contender, by rising rate.
    pub comparisons: Vec<Comparison>,
}

pub struct Contender {
    pub name: String,
    pub style: SeriesStyle,
    /// The conditions of `sweep --require`.
    pub requirements: Vec<Requirement>,
    /// By rising rate, a closed loop first.
    pub cells: Vec<Cell>,
}

/// A contender's repeats at one rate.
pub struct Cell {
    /// Requests a second, or `None` for a closed loop.
    pub rate: Option<f64>,
    /// The rate as it was asked for, such as `2x`.
    pub label: String,
    /// At least one.
    pub runs: Vec<Run>,
}

pub struct Run {
    pub goodput: f64,
    /// Whether the generator or the machine may have set its figures, and its CPU and memory.
    pub is_limited: bool,
    pub is_cost_limited: bool,
    /// Whether the generator could not offer the load.
    pub generator_saturated: bool,
    /// `None` where the contender was itself a generator.
    pub load: Option<RunResult>,
    pub cpu_per_request_s: Option<f64>,
    pub memory_bytes: Option<f64>,
    pub breakdown: Option<Breakdown>,
}

impl Dataset {
    /// Sets results side by side. A contender's name that is in several gets each one's label.
    /// A finding that is in several gets one joint verdict.
    pub fn combine(parts: Vec<(String, Dataset)>) -> Self {
        let names = |part: &Dataset| -> HashSet<String> {
            let contenders = part.cases.iter().flat_map(|case| &case.contenders);
            contenders.map(|contender| contender.name.clone()).collect()
        };
        let names: Vec<_> = parts.iter().map(|(_, part)| names(part)).collect();
        let shared = |name: &String| names.iter().filter(|set| set.contains(name)).count() > 1;
        let labelled = parts.into_iter().map(|(label, mut part)| {
            for contender in part.cases.iter_mut().flat_map(|case| &mut case.contenders) {
                if shared(&contender.name) {
                    contender.name += &format!(" ({label})");
                }
            }
            part
        });
        labelled.reduce(Self::beside).unwrap_or_default()
    }

    /// The findings of several studies, without their cases.
    pub fn findings_of(parts: Vec<Dataset>) -> Self {
        let bare = parts.into_iter().map(|part| Self {
            cases: Vec::new(),
            ..part
        });
        bare.reduce(Self::beside).unwrap_or_default()
    }

    fn beside(mut self, other: Self) -> Self {
        if self.title != other.title {
            (self.title, self.description) = ("Results side by side".into(), String::new());
        }
        self.conclusion = None;
        let mut notices = other.notices;
        for finding in other.findings {
            notices.extend(finding.join(&mut self.findings));
        }
        for notice in notices {
            if !self.notices.contains(&notice) {
                self.notices.push(notice);
            }
        }
        self.origins.extend(other.origins);
        for case in other.cases {
            match self.cases.iter_mut().find(|ours| ours.name == case.name) {
                Some(ours) => {
                    ours.study = None;
                    ours.contenders.extend(case.contenders);
                }
                None => self.cases.push(case),
            }
        }
        self
    }

    /// Gives each contender's name one style, for all cases.
    pub fn assign_styles(&mut self) {
        let mut names = Vec::new();
        for contender in self.cases.iter_mut().flat_map(|case| &mut case.contenders) {
            if !names.contains(&contender.name) {
                names.push(contender.name.clone());
            }
            contender.style = SeriesStyle(
                names
                    .iter()
                    .take_while(|name| **name != contender.name)
                    .count(),
            );
        }
    }
}

impl Case {
    /// The figure by which its contenders are ranked: goodput under overload, and otherwise CPU per
    /// reply if that was measured. Where all kept up with an open loop, only latency differs.
    pub fn headline(&self) -> Metric {
        let mut cells = self.contenders.iter().filter_map(|it| it.cells.last());
        let kept_up = |cell: &Cell| {
            let has_few_errors = cell
                .spread(&Metric::ERRORS)
                .is_none_or(|it| it.median < 0.05);
            cell.rate.is_some() && has_few_errors
        };
        if cells
            .clone()
            .all(|cell| cell.rate.is_none() || kept_up(cell))
            && cells
                .clone()
                .any(|cell| cell.spread(&Metric::CPU).is_some())
        {
            Metric::CPU
        } else if cells.all(kept_up) {
            Metric::P99
        } else {
            Metric::GOODPUT
        }
    }

    /// Whether some contender was measured at several rates.
    pub fn has_curves(&self) -> bool {
        self.contenders
            .iter()
            .any(|contender| contender.rated().count() > 1)
    }
}

impl Contender {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            style: SeriesStyle(0),
            requirements: Vec::new(),
            cells: Vec::new(),
        }
    }

    /// Adds a run, as a repeat if there is already one at its rate.
    pub fn add(&mut self, rate: Option<f64>, label: Option<String>, run: Run) {
        let at = self.cells.partition_point(|cell| cell.rate < rate);
        if self.cells.get(at).is_none_or(|cell| cell.rate != rate) {
            let plain = || rate.map_or("closed loop".into(), |rate| Unit::Plain.show(rate) + "/s");
            self.cells.insert(
                at,
                Cell {
                    rate,
                    label: label.unwrap_or_else(plain),
                    runs: Vec::new(),
                },
            );
        }
        self.cells[at].runs.push(run);
    }

    /// The open-loop cells, each with its rate.
    pub fn rated(&self) -> impl Iterator<Item = (f64, &Cell)> {
        self.cells
            .iter()
            .filter_map(|cell| Some((cell.rate?, cell)))
    }

    /// Where it stopped meeting its requirements, if it has any.
    pub fn threshold(&self) -> Option<Threshold> {
        let runs =
            (self.rated()).flat_map(|(rate, cell)| cell.loads().map(move |load| (rate, load)));
        Threshold::find(&self.requirements, runs)
    }

    pub fn curve(&self) -> Vec<Step> {
        let step = |(offered, cell): (f64, &Cell)| Step {
            offered,
            due: cell
                .loads()
                .next()
                .map_or(offered, |load| Step::of(offered, load).due),
            goodput: cell
                .spread(&Metric::GOODPUT)
                .map_or(0.0, |goodput| goodput.median),
            generator_saturated: cell.runs.iter().all(|run| run.generator_saturated),
        };
        self.rated().map(step).collect()
    }
}

impl Cell {
    pub fn values(&self, metric: &Metric) -> Vec<f64> {
        self.runs.iter().filter_map(metric.of).collect()
    }

    pub fn spread(&self, metric: &Metric) -> Option<MedianRange> {
        MedianRange::of(&self.values(metric))
    }

    /// The median as text, which is empty if it was not measured.
    pub fn show(&self, metric: &Metric) -> String {
        self.spread(metric)
            .map_or(String::new(), |spread| metric.unit.show(spread.median))
    }

    pub fn loads(&self) -> impl Iterator<Item = &RunResult> {
        self.runs.iter().filter_map(|run| run.load.as_ref())
    }

    /// How the requests of all its runs ended.
    pub fn outcomes(&self) -> Outcomes {
        let mut all = Outcomes::default();
        self.loads().for_each(|load| all.merge(&load.outcomes));
        all
    }

    /// The generator's first warning that it was the bottleneck.
    pub fn warning(&self) -> Option<&str> {
        let mut warnings = self.loads().flat_map(|load| &load.generator.warnings);
        warnings.next().map(|warning| warning.message.as_str())
    }
}

impl Run {
    /// Whether the generator, and not the server, may have set this figure. A closed loop usually
    /// saturates its generator, and still shows what the server spends on a reply.
    pub fn generator_limited(&self, metric: &Metric) -> bool {
        match [Metric::CPU.key, Metric::MEMORY.key].contains(&metric.key) {
            true => self.is_cost_limited,
            false => self.is_limited,
        }
    }

    /// With the goodput that `load` itself printed.
    pub fn of(load: RunResult) -> Self {
        let server = load.server.as_ref();
        let breakdown = server.and_then(|usage| Breakdown::of(usage, &load));
        Self {
            goodput: load.goodput(),
            is_limited: load.generator_limited(),
            is_cost_limited: load.generator_limited() && load.target_rate.is_some(),
            generator_saturated: Step::of(0.0, &load).generator_saturated,
            cpu_per_request_s: breakdown.as_ref().map(Breakdown::total_s),
            memory_bytes: server.map(|usage| usage.peak_memory_bytes as f64),
            breakdown,
            load: Some(load),
        }
    }

    /// As a step of a curve, with only the goodput that the server could sustain.
    pub fn of_step(load: RunResult) -> Self {
        Self {
            goodput: Step::of(0.0, &load).goodput,
            ..Self::of(load)
        }
    }
}
