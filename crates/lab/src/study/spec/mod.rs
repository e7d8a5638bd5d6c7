//! A study file as its author wrote it. `docs/lab/study.md` describes each key.

mod source;
mod suite;
pub mod template;
mod values;

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroUsize};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;

use crate::analysis::finding::{self, Figure, Finding, MICRO};
use crate::results::study::Role;
use crate::results::study::is_name;
use crate::units;
pub use source::{Source, built_in};
pub use suite::Suite;
pub use values::{Choices, Scalar};

/// The keys that take lists and `--set` as parameters do, and that the lab itself reads.
pub const SETTINGS: [&str; 7] = [
    "duration",
    "warmup",
    "timeout",
    "rate",
    "cpu_share",
    "link",
    "together",
];

/// The other names that the lab gives a value in templates.
const PROVIDED: [&str; 13] = [
    "address",
    "port",
    "root",
    "work",
    "config",
    "here",
    "url",
    "seconds",
    "requests",
    "seq",
    "reload",
    "backend",
    "backend_port",
];

pub type Parameters = BTreeMap<String, Choices>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StudyFile {
    #[serde(default)]
    pub description: String,
    #[serde(default, rename = "server")]
    pub servers: Vec<Program>,
    #[serde(default, rename = "generator")]
    pub generators: Vec<Program>,
    #[serde(default, rename = "case")]
    pub cases: Vec<CaseTable>,
    #[serde(default, rename = "finding")]
    pub findings: Vec<Finding>,
    #[serde(default)]
    pub figures: BTreeMap<String, Figure>,
    /// The kernel benchmarks to run.
    #[serde(default)]
    pub micro: Vec<String>,
    budget: Option<Scalar>,
    /// The `budget` of `[quick]`, which is no setting of a case.
    #[serde(skip)]
    quick_budget: Option<Choices>,
    #[serde(default)]
    quick: Parameters,
    #[serde(default)]
    smoke: Parameters,

    // The defaults of every case. `#[serde(flatten)]` would drop line numbers from errors.
    repeats: Option<NonZeroU32>,
    server_cores: Option<NonZeroUsize>,
    drain: Option<bool>,
    url: Option<String>,
    scenario: Option<String>,
    #[serde(default)]
    load: String,
    duration: Option<Choices>,
    warmup: Option<Choices>,
    timeout: Option<Choices>,
    rate: Option<Choices>,
    cpu_share: Option<Choices>,
    link: Option<Choices>,
    together: Option<Choices>,
    #[serde(default)]
    parameters: Parameters,
    #[serde(default)]
    files: BTreeMap<String, Files>,
}

/// A `[[case]]`. Once the file is parsed it holds the defaults too, and its settings are among
/// its `parameters`.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CaseTable {
    pub name: String,
    pub repeats: Option<NonZeroU32>,
    pub server_cores: Option<NonZeroUsize>,
    pub drain: Option<bool>,
    #[serde(default)]
    quick: Parameters,
    #[serde(default)]
    smoke: Parameters,
    pub url: Option<String>,
    /// The name of a scenario file, which is a template.
    pub scenario: Option<String>,
    #[serde(default)]
    pub load: String,
    /// The flags of a second load, which connects first.
    pub alongside: Option<String>,
    /// The command of an application for the servers to stand in front of.
    pub backend: Option<String>,
    /// In requests a second, where it is known and need not be measured.
    pub capacity: Option<NonZeroU32>,
    /// The connections of the closed loop that measures the capacity.
    pub capacity_connections: Option<NonZeroU32>,
    /// How long the load runs before the warm-up, with the server at full speed.
    pub lead_in: Option<String>,
    /// Whether the soak's clients and back ends take the place of a load.
    #[serde(default)]
    pub soak: bool,
    duration: Option<Choices>,
    warmup: Option<Choices>,
    timeout: Option<Choices>,
    rate: Option<Choices>,
    cpu_share: Option<Choices>,
    link: Option<Choices>,
    together: Option<Choices>,
    #[serde(default)]
    pub parameters: Parameters,
    #[serde(default)]
    pub files: BTreeMap<String, Files>,
}

/// A `[[server]]` or a `[[generator]]`.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Program {
    pub name: String,
    #[serde(default)]
    pub role: Role,
    like: Option<String>,
    pub command: Option<String>,
    pub config: Option<String>,
    pub version: Option<String>,
    pub install: Option<String>,
    pub replies: Option<String>,
    pub slowed_warmup: Option<String>,
    /// Whether it gets the closed loop that measures the capacity, whatever the rate.
    #[serde(default)]
    pub saturated: bool,
    pub cases: Option<Vec<String>>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    #[serde(default)]
    pub sysctl: BTreeMap<String, Scalar>,
    #[serde(default)]
    pub parameters: Parameters,
}

/// One file, or with `count` a directory of that many.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Files {
    pub size: Option<Scalar>,
    /// In place of a size: the kind of key for a self-signed certificate.
    pub certificate: Option<String>,
    pub count: Option<NonZeroU32>,
    #[serde(default)]
    pub cold: bool,
}

/// How much of a study to run.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Profile {
    #[default]
    Full,
    /// Only what the findings need.
    Quick,
    /// Each case and each contender once, to see that they work.
    Smoke,
}

impl Profile {
    /// The name of the profile's flag, and of its table in a study file.
    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::Full => None,
            Self::Quick => Some("quick"),
            Self::Smoke => Some("smoke"),
        }
    }
}

impl StudyFile {
    pub fn parse(text: &str) -> Result<Self> {
        let mut file: Self = toml::from_str(text)?;
        file.spread_defaults()?;
        if !file
            .cases
            .iter()
            .any(|case| case.parameters.contains_key("budget"))
        {
            file.quick_budget = file.quick.remove("budget");
        }
        ensure!(!file.servers.is_empty(), "it has no [[server]]");
        ensure!(
            file.generators.is_empty() || file.servers.len() == 1,
            "a study of generators takes exactly one [[server]]"
        );
        check_names("case", file.cases.iter().map(|case| &case.name))?;
        let programs = file.servers.iter().chain(&file.generators);
        check_names("contender", programs.map(|program| &program.name))?;
        for (programs, generates) in [(&mut file.servers, false), (&mut file.generators, true)] {
            for index in 0..programs.len() {
                let (earlier, [program, ..]) = programs.split_at_mut(index) else {
                    unreachable!("the index is in range");
                };
                program
                    .inherit(earlier)
                    .and_then(|()| program.check(generates, &file.cases))
                    .with_context(|| format!("in {}", program.name))?;
            }
        }
        ensure!(
            file.cases.iter().all(|case| case.name != MICRO),
            "the case {MICRO} stands for the kernel benchmarks: give yours another name"
        );
        finding::check(&file.findings, &file.figures)?;
        Ok(file)
    }

    /// The values that `[quick]` or `[smoke]` overrides, at the top of the file or in one case.
    pub fn changes(&self, profile: Profile, case: Option<&CaseTable>) -> Parameters {
        let (quick, smoke) = case.map_or((&self.quick, &self.smoke), |c| (&c.quick, &c.smoke));
        match profile {
            Profile::Full => Parameters::new(),
            Profile::Quick => quick.clone(),
            Profile::Smoke => smoke.clone(),
        }
    }

    /// The time up to which undecided questions get more repeats.
    pub fn budget(&self, profile: Profile) -> Result<Duration> {
        let text = match profile {
            Profile::Full => self.budget.as_ref().map(|it| it.0.clone()),
            Profile::Quick => self.quick_budget.as_ref().map(|it| it.0.join(",")),
            Profile::Smoke => None,
        };
        let budget = text.map_or(Ok(Duration::ZERO), |text| units::parse_duration(&text));
        budget.map_err(|reason| anyhow!("budget: {reason}"))
    }

    fn spread_defaults(&mut self) -> Result<()> {
        if self.cases.is_empty() {
            self.cases.push(CaseTable {
                name: "default".into(),
                ..CaseTable::default()
            });
        }
        for case in &mut self.cases {
            case.repeats = case.repeats.or(self.repeats);
            case.server_cores = case.server_cores.or(self.server_cores);
            case.drain = case.drain.or(self.drain);
            case.url = case.url.take().or(self.url.clone());
            case.scenario = case.scenario.take().or(self.scenario.clone());
            case.load = format!("{}\n{}", self.load, case.load);
            fill_gaps(&mut case.files, &self.files);
            fill_gaps(&mut case.parameters, &self.parameters);
            check_parameters(&case.parameters)?;
            ensure!(
                case.capacity.is_none() || case.capacity_connections.is_none(),
                "the case {} states its `capacity`, so `capacity_connections` has no use",
                case.name
            );
            ensure!(
                !case.soak || (self.generators.is_empty() && !case.describes_a_load()),
                "the case {} is a soak, which brings its own clients and back ends: leave out \
                 `url`, `load`, `scenario`, `alongside`, `backend`, `capacity`, `drain` and generators",
                case.name
            );
            let has_load =
                !case.load.trim().is_empty() || case.alongside.is_some() || case.scenario.is_some();
            ensure!(
                self.generators.is_empty() || !has_load,
                "the case {} has a `load`, `scenario` or `alongside`, which no generator would get: put the \
                 flags in each generator's `command`",
                case.name
            );
            let settings = [
                (&case.duration, &self.duration),
                (&case.warmup, &self.warmup),
                (&case.timeout, &self.timeout),
                (&case.rate, &self.rate),
                (&case.cpu_share, &self.cpu_share),
                (&case.link, &self.link),
                (&case.together, &self.together),
            ];
            for (name, (own, default)) in SETTINGS.into_iter().zip(settings) {
                if let Some(choices) = own.as_ref().or(default.as_ref()) {
                    case.parameters.insert(name.into(), choices.clone());
                }
            }
        }
        Ok(())
    }
}

impl CaseTable {
    fn describes_a_load(&self) -> bool {
        let texts = [&self.url, &self.scenario, &self.alongside, &self.backend];
        texts.iter().any(|text| text.is_some())
            || !self.load.trim().is_empty()
            || self.capacity.or(self.capacity_connections).is_some()
            || self.drain.is_some()
    }
}

impl Program {
    fn inherit(&mut self, earlier: &[Program]) -> Result<()> {
        let Some(like) = &self.like else {
            return Ok(());
        };
        let model = earlier.iter().find(|program| program.name == *like);
        let model = model.with_context(|| format!("`like` names {like}, which is not above it"))?;
        for (own, models) in [
            (&mut self.command, &model.command),
            (&mut self.config, &model.config),
            (&mut self.version, &model.version),
            (&mut self.install, &model.install),
            (&mut self.replies, &model.replies),
            (&mut self.slowed_warmup, &model.slowed_warmup),
        ] {
            *own = own.take().or(models.clone());
        }
        self.cases = self.cases.take().or(model.cases.clone());
        fill_gaps(&mut self.env, &model.env);
        fill_gaps(&mut self.sysctl, &model.sysctl);
        fill_gaps(&mut self.parameters, &model.parameters);
        Ok(())
    }

    fn check(&self, generates: bool, cases: &[CaseTable]) -> Result<()> {
        let command = template::split(self.command.as_deref().unwrap_or_default())?;
        ensure!(!command.is_empty(), "`command` is missing or empty");
        match (generates, self.replies.as_deref()) {
            (false, Some(_)) => bail!("`replies` belongs to a [[generator]]"),
            (true, pattern) if !pattern.is_some_and(|pattern| pattern.contains("{}")) => {
                bail!("`replies` must show where the count stands, as in \"{{}} requests in\"")
            }
            _ => {}
        }
        ensure!(
            !(generates && self.saturated),
            "`saturated` belongs to a [[server]]"
        );
        if let Some(Err(reason)) = self.slowed_warmup.as_deref().map(units::parse_duration) {
            bail!("slowed_warmup: {reason}");
        }
        for name in self.cases.iter().flatten() {
            let known = cases.iter().any(|case| case.name == *name);
            ensure!(known, "`cases` names {name}, and no [[case]] is called so");
        }
        for key in self.sysctl.keys() {
            ensure!(
                key.starts_with("net.") && key.split('.').all(is_name),
                "the sysctl {key} is not one of the network's, such as \"net.core.somaxconn\""
            );
        }
        check_parameters(&self.parameters)
    }
}

fn fill_gaps<T: Clone>(own: &mut BTreeMap<String, T>, defaults: &BTreeMap<String, T>) {
    for (name, value) in defaults {
        own.entry(name.clone()).or_insert_with(|| value.clone());
    }
}

fn check_parameters(parameters: &Parameters) -> Result<()> {
    for name in parameters.keys().map(String::as_str) {
        ensure!(
            !SETTINGS.contains(&name),
            "`{name}` is a key of the study or of a [[case]], not one of `parameters`"
        );
        ensure!(
            !PROVIDED.contains(&name),
            "the lab sets {{{{{name}}}}} itself: give the parameter another name"
        );
        ensure!(
            is_name(name),
            "the parameter {name:?} may have only letters, digits, `-` and `_` in its name"
        );
    }
    Ok(())
}

fn check_names<'a>(what: &str, names: impl Iterator<Item = &'a String>) -> Result<()> {
    let mut seen = Vec::new();
    for name in names {
        ensure!(
            !name.trim().is_empty() && !name.contains(|c: char| c == ',' || c.is_control()),
            "the {what} {name:?} needs a name on one line and without commas"
        );
        ensure!(!seen.contains(&name), "two {what}s are called {name}");
        seen.push(name);
    }
    Ok(())
}
