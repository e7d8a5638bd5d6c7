//! A study's saved result: every run as it was measured, and nothing derived from them.

mod filter;
mod finding;
pub mod formula;
mod names;
mod rate;
pub mod soak;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::results::{Breakdown, Histogram, Machine, RunResult, Usage, save, tag};
pub use filter::{CellKey, Filter, MICRO};
pub use finding::{ChartSpec, Figure, Finding, Rule};
pub use formula::{StandIn, Test};
pub use names::{check_known, is_name};
pub use rate::RateSpec;
use soak::SoakResult;

/// The `format` field of a study's file.
pub const FORMAT: &str = "highwater-lab/study";
/// Rises when a field changes its meaning or goes away. New fields leave it as it is.
pub const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StudyResult {
    pub name: String,
    pub description: String,
    pub lab_version: String,
    pub machine: Machine,
    /// What a reader should know of the conditions, such as a missing peer.
    pub notices: Vec<String>,
    pub contenders: Vec<Contender>,
    pub capacities: Vec<Capacity>,
    #[serde(default)]
    pub crashes: Vec<Crash>,
    #[serde(default)]
    pub findings: Vec<Finding>,
    #[serde(default)]
    pub figures: BTreeMap<String, Figure>,
    pub micro: Option<Micro>,
    /// The last field, for [`Journal`].
    pub runs: Vec<Run>,
}

/// A run whose server died or stopped answering. It is a result, which only `--redo` replaces.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Crash {
    pub case: Case,
    pub contender: String,
    pub reason: String,
}

/// What `highwater-lab micro` was asked for, and its result.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Micro {
    pub arguments: Vec<String>,
    pub result: crate::results::micro::MicroResult,
}

/// A server with one choice of its parameters, or a load generator.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Contender {
    pub name: String,
    pub role: Role,
    /// The first line that its version command printed.
    pub version: Option<String>,
}

/// What a contender is in the comparison.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The one that the study is about.
    Subject,
    /// A second copy of the subject. How far the two differ is the noise.
    Twin,
    /// The subject with other settings.
    Variant,
    /// The least that any contender could spend.
    Floor,
    #[default]
    Peer,
}

/// A case of the study file, with one value for each parameter that has several.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Case {
    pub name: String,
    pub parameters: BTreeMap<String, String>,
}

/// The goodput that the subject reached in a closed loop. Rates such as `2x` multiply it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Capacity {
    pub case: Case,
    pub goodput: f64,
    /// Behind a link: the subject's latency at a twentieth of that rate, which is the link's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unloaded: Option<Histogram>,
    /// The same, from the end of the handshake.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unloaded_served: Option<Histogram>,
    /// As [`Run::fingerprint`], for the load alone.
    pub fingerprint: String,
}

/// The rate that a run was asked to offer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rate {
    pub per_second: f64,
    /// Set where the study gave the rate as a multiple of the capacity.
    pub multiple: Option<f64>,
}

/// One load against one fresh server.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Run {
    pub case: Case,
    /// `None` for a closed loop.
    pub rate: Option<Rate>,
    pub contender: String,
    /// Counted from 0.
    pub repeat: u32,
    /// Which invocation of the study made it, counted from 0. Ratios pair the runs of one repeat
    /// and one start, since the machine's speed may have changed between two starts.
    #[serde(default)]
    pub start: u32,
    /// How many other contenders ran at the same time.
    #[serde(default)]
    pub beside: u32,
    /// Its part of the study's wall-clock time, which counts against the budget.
    #[serde(default)]
    pub elapsed_s: f64,
    /// A digest of the commands, settings and programs, by which a resumed study sees a change.
    pub fingerprint: String,
    pub measured: Measured,
}

/// Exactly one of `load` and `generator` is set.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Measured {
    pub load: Option<RunResult>,
    /// The result of the case's second load.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alongside: Option<RunResult>,
    pub generator: Option<GeneratorRun>,
    /// Over the load's measured window, or over the generator's life.
    pub server: Usage,
    /// Whether `server` and the link's counts go on until the last reply.
    #[serde(default)]
    pub drained: bool,
    /// The share of its cores that a slowed server really had, used or not.
    pub cpu_share: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dilation: Option<Dilation>,
    /// The last line of the server's output, if that was a JSON object.
    pub counters: Option<serde_json::Value>,
    /// The same for the case's back end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backend_counters: Option<serde_json::Value>,
    /// What a soak found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub soak: Option<SoakResult>,
}

/// How a server was slowed.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Dilation {
    pub asked_share: f64,
    /// Whether `cpu_share` came out near enough to `asked_share`.
    pub as_asked: bool,
    /// The CPU time that the server used between two pauses: a mean, weighted by that time.
    pub slice_s: f64,
}

/// A run in which the contender was the generator.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GeneratorRun {
    /// By the generator's own count.
    pub replies: u64,
    pub usage: Usage,
}

impl Run {
    /// Good replies a second, but no more than arrived within the measured window.
    pub fn goodput(&self) -> f64 {
        match &self.measured.load {
            Some(load) if self.measured.drained => load.goodput(),
            Some(load) => load.sustained_goodput(),
            None => self.good_replies() as f64 / self.usage().window_s,
        }
    }

    /// Completed sessions a second, where sessions have several requests. Those that finished
    /// after the window are discounted as in [`Self::goodput`].
    pub fn session_rate(&self) -> Option<f64> {
        let load = self.measured.load.as_ref()?;
        let for_each_reply = load.sessions.completed as f64 / load.outcomes.good.max(1) as f64;
        let several = (1..load.scheduled).contains(&load.sessions.started);
        several.then(|| self.goodput() * for_each_reply)
    }

    /// Whether the generator or its link was at its limit, or the server did not get its share.
    pub fn is_limited(&self) -> bool {
        let Measured {
            load, alongside, ..
        } = &self.measured;
        load.iter()
            .chain(alongside)
            .any(RunResult::generator_limited)
            || self.missed_share()
    }

    /// As [`Self::is_limited`], for CPU per reply. A closed loop is meant to keep the generator
    /// busy, and that leaves the server's cost valid.
    pub fn is_cost_limited(&self) -> bool {
        self.rate.map_or(self.missed_share(), |_| self.is_limited())
    }

    pub fn missed_share(&self) -> bool {
        self.measured.dilation.is_some_and(|it| !it.as_asked)
    }

    /// The line that tells whether a soak passed.
    pub fn soak_notice(&self) -> Option<String> {
        let verdict = self.measured.soak.as_ref()?.verdict();
        Some(format!("{}: {} {verdict}", self.contender, self.case))
    }

    pub fn good_replies(&self) -> u64 {
        match (&self.measured.generator, &self.measured.load) {
            (Some(generator), _) => generator.replies,
            (None, load) => load.as_ref().map_or(0, |load| load.outcomes.good),
        }
    }

    /// What the contender spent, be it the server or the generator.
    pub fn usage(&self) -> &Usage {
        let generator = self.measured.generator.as_ref();
        generator.map_or(&self.measured.server, |generator| &generator.usage)
    }

    /// The contender's CPU seconds for each good reply, if there was one. Behind a link they
    /// include its kernel's receive work.
    pub fn cpu_per_request_s(&self) -> Option<f64> {
        let replies = self.good_replies();
        let link = self
            .measured
            .load
            .as_ref()
            .and_then(|load| load.link.as_ref());
        let receive_s = link
            .and_then(|link| link.counters.receive_s())
            .unwrap_or(0.0);
        (replies > 0).then(|| (self.usage().cpu_s + receive_s) / replies as f64)
    }

    pub fn breakdown(&self) -> Option<Breakdown> {
        Breakdown::of(&self.measured.server, self.measured.load.as_ref()?)
    }
}

impl std::fmt::Display for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)?;
        let mut parameters = self.parameters.iter();
        parameters.try_for_each(|(name, value)| write!(f, " {name}={value}"))
    }
}

impl std::fmt::Display for Rate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.multiple {
            Some(multiple) => write!(f, "{multiple}x"),
            None => write!(f, "{}/s", crate::units::format_rate(self.per_second)),
        }
    }
}

impl StudyResult {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || Self::from_json(&crate::text::read(path)?);
        read().with_context(|| format!("cannot read the result {}", path.display()))
    }

    /// Parses a study's file, after checking its format and version.
    pub fn from_json(text: &str) -> Result<Self> {
        tag::parse(text, FORMAT, VERSION, "study")
    }

    pub fn has_measurements(&self) -> bool {
        !self.runs.is_empty() || !self.crashes.is_empty() || self.micro.is_some()
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        save::keep(path, &Journal::default().encode(&mut self.clone())?)
    }
}

/// Saves a record again and again as runs are added. It encodes each run once, since packing
/// all the histograms anew would soon take longer than a short run does.
#[derive(Default)]
pub struct Journal {
    runs: Vec<String>,
}

impl Journal {
    /// Replaces the file in one step, so that a killed study leaves the old one whole.
    pub fn write(&mut self, record: &mut StudyResult, path: &Path) -> Result<()> {
        save::replace(path, &self.encode(record)?)
    }

    fn encode(&mut self, record: &mut StudyResult) -> Result<String> {
        for run in &record.runs[self.runs.len()..] {
            self.runs.push(serde_json::to_string(run)?);
        }
        let runs = std::mem::take(&mut record.runs);
        let head = serde_json::to_string(&tag::Tagged {
            format: FORMAT,
            version: VERSION,
            body: &*record,
        });
        record.runs = runs;
        let head = head?;
        let head = head.strip_suffix("]}").expect("the runs come last");
        Ok(format!("{head}{}]}}\n", self.runs.join(",")))
    }
}
