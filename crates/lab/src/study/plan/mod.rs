//! Multiplies out a study's parameters, and narrows them to what the command line selects.

mod commands;
mod files;
mod load;
mod profile;
pub mod programs;
mod selection;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};

use super::spec::template::{self, Values};
use super::spec::{CaseTable, Choices, Parameters, Profile, Program, Source};
use crate::analysis::finding::MICRO;
use crate::link::Spec;
use crate::results::study::{Case, Role};
pub use crate::results::study::{RateSpec, check_known};
use crate::units;
pub use commands::{LoadSpec, Location, Missing, RunSpec};
pub use files::FileSet;
pub use load::reason_of;
pub use profile::RepeatPolicy;
pub use selection::Selection;

const DEFAULT_REPEATS: u32 = 5;
const DEFAULT_SETTINGS: [(&str, &str); 6] = [
    ("duration", "5s"),
    ("warmup", "1s"),
    ("timeout", "2s"),
    ("cpu_share", "100%"),
    ("link", NO_LINK),
    ("together", "auto"),
];
const BASELINE: &str = "baseline";
const AS_WRITTEN: &str = "as-written";
const NO_LINK: &str = "none";

/// Bounds the memory that a plan takes.
const MAX_COMBINATIONS: usize = 10_000;

pub struct Plan<'a> {
    pub profile: Profile,
    pub runs_micro: bool,
    /// The time up to which undecided questions get more repeats.
    pub budget: Duration,
    pub workloads: Vec<Workload<'a>>,
    /// Every contender, selected or not, in the file's order.
    pub contenders: Vec<Contender<'a>>,
    /// In a study of generators, the one server that they load.
    pub target: Option<Contender<'a>>,
}

/// A case with one value for each parameter but the rate.
pub struct Workload<'a> {
    pub case: Case,
    pub table: &'a CaseTable,
    pub repeats: u32,
    pub server_cores: usize,
    /// Whether the server's work counts until the last reply.
    pub drain: bool,
    pub rates: Vec<RateSpec>,
    /// By contender, since a contender's parameters override the case's.
    settings: BTreeMap<String, Settings>,
}

/// A case's settings for one contender, with every parameter filled in.
pub struct Settings {
    pub values: Values,
    pub duration: Duration,
    pub warmup: Duration,
    /// How long the load runs before the warm-up, with the server at full speed.
    pub lead_in: Duration,
    pub timeout: Duration,
    /// `None` at full speed.
    pub cpu_share: Option<f64>,
    pub link: Option<Spec>,
    /// The most contenders that run at once. `None` leaves that to the lab.
    pub together: Option<usize>,
    pub files: FileSet,
}

/// A server or generator with one value for each of its parameters.
pub struct Contender<'a> {
    pub name: String,
    pub program: &'a Program,
    pub role: Role,
    /// Replaces the first word of the program's command.
    pub executable: Option<PathBuf>,
    pub values: Values,
    pub selected: bool,
}

/// One value for each parameter. `label` has only the parameters that have several values.
#[derive(Clone, Default)]
struct Combination {
    values: Values,
    label: Values,
}

impl<'a> Plan<'a> {
    pub fn new(source: &'a Source, selection: &Selection) -> Result<Self> {
        let file = &source.file;
        let micro = (!file.micro.is_empty()).then(|| MICRO.to_owned());
        let names = file.cases.iter().map(|case| &case.name).chain(&micro);
        check_known("case", &selection.cases, names.collect())?;
        let (profile, asked) = (selection.profile(), selection.overrides(file)?);
        let changed = |case| {
            let (everywhere, here) = (file.changes(profile, None), file.changes(profile, case));
            let all = everywhere.into_iter().chain(here).chain(asked.clone());
            all.collect::<Parameters>()
        };
        let overrides = changed(None);
        let shortens = |case| !file.changes(profile, Some(case)).is_empty();
        ensure!(
            profile != Profile::Quick
                || !(file.findings.is_empty() && file.changes(profile, None).is_empty())
                || file.cases.iter().any(shortens),
            "--quick needs a study with findings or a [quick] table"
        );
        let mut servers = contenders(&file.servers, &overrides)?;
        let (mut contenders, target) = if file.generators.is_empty() {
            (servers, None)
        } else {
            let one = servers.len() == 1;
            ensure!(one, "the generators' server takes one value a parameter");
            (contenders(&file.generators, &overrides)?, servers.pop())
        };

        let names = contenders.iter().flat_map(|e| [&e.program.name, &e.name]);
        check_known("contender", &selection.only, names.collect())?;
        for contender in contenders.iter_mut().filter(|_| !selection.only.is_empty()) {
            let named = |name: &String| [&contender.name, &contender.program.name].contains(&name);
            contender.selected = selection.only.iter().any(named);
        }

        if let Some(path) = &selection.baseline {
            contenders.push(baseline(&contenders, path).context("--baseline")?);
        }

        let runs_micro = micro.is_some_and(|micro| {
            selection.cases.contains(&micro) || selection.cases.len() + selection.only.len() == 0
        });
        let written = file.budget(profile)?;
        let fixed = selection.repeats.map(|_| Duration::ZERO);
        let budget = selection.budget.or(fixed).unwrap_or(written);
        let mut plan = Self {
            profile,
            runs_micro,
            budget,
            workloads: Vec::new(),
            contenders,
            target,
        };
        for table in &file.cases {
            if selection.includes_case(table) {
                let expanded = plan.expand(source, table, &changed(Some(table)), selection);
                let expanded = expanded.with_context(|| format!("in the case {}", table.name))?;
                plan.workloads.extend(expanded);
            }
        }
        Ok(plan)
    }

    /// The contender whose capacity a rate such as `2x` multiplies: the subject, or else the first.
    pub fn reference(&self) -> &Contender<'a> {
        let is_subject = |contender: &&Contender| contender.role == Role::Subject;
        (self.contenders.iter().find(is_subject)).unwrap_or(&self.contenders[0])
    }

    /// One workload for each combination of a case's parameters.
    fn expand(
        &self,
        source: &Source,
        table: &'a CaseTable,
        overrides: &Parameters,
        selection: &Selection,
    ) -> Result<Vec<Workload<'a>>> {
        let mut parameters = table.parameters.clone();
        for (name, value) in DEFAULT_SETTINGS {
            let default = Choices(vec![value.into()]);
            parameters.entry(name.into()).or_insert(default);
        }
        let written = parameters.remove("rate");
        // `None` stands for a scenario's own rate, which its parameters may change.
        let parse = |rate: &String| {
            (rate.trim() != AS_WRITTEN)
                .then(|| rate.parse())
                .transpose()
        };
        let rates: Vec<Option<RateSpec>> = match overrides.get("rate").or(written.as_ref()) {
            Some(rates) => rates.0.iter().map(parse).collect::<Result<_>>()?,
            None => vec![table.scenario.is_none().then_some(RateSpec::ClosedLoop)],
        };
        let written = table.repeats.map_or(DEFAULT_REPEATS, u32::from);
        let repeats = (selection.repeats).map_or(selection.profile().repeats(written), u32::from);
        let needs_capacity = rates
            .iter()
            .any(|it| matches!(it, Some(RateSpec::TimesCapacity(_))));
        let is_needed = |contender: &&Contender| {
            contender.takes_part_in(table)
                || (needs_capacity && contender.name == self.reference().name)
        };
        let workload = |Combination { values, label }| {
            let settings = self.contenders.iter().filter(is_needed).map(|contender| {
                let mut values = values.clone();
                let programs = self.target.iter().chain([contender]);
                values.extend(programs.flat_map(|program| program.values.clone()));
                let settings = Settings::new(table, values, selection);
                let settings = settings.with_context(|| format!("for {}", contender.name))?;
                let shares_a_core =
                    settings.cpu_share.is_none() && settings.together.is_some_and(|it| it > 1);
                ensure!(
                    !(shares_a_core && needs_capacity && table.capacity.is_none()),
                    "together: contenders that share a core have no capacity of their own, so a \
                     rate such as 2x needs a `cpu_share` or a stated `capacity`"
                );
                Ok((contender.name.clone(), settings))
            });
            let mut workload = Workload {
                server_cores: table.server_cores.map_or(1, usize::from),
                drain: table.drain.unwrap_or_default(),
                case: Case {
                    name: table.name.clone(),
                    parameters: label,
                },
                table,
                repeats,
                rates: Vec::new(),
                settings: settings.collect::<Result<_>>()?,
            };
            let Some(contender) = self.contenders.iter().find(is_needed) else {
                return Ok(workload);
            };
            for rate in &rates {
                let spec = RunSpec::new(source, self, &workload, contender);
                let rate = rate.map_or_else(|| spec.written_rate(), Ok)?;
                if !workload.rates.contains(&rate) {
                    workload.rates.push(rate);
                }
            }
            Ok(workload)
        };
        let combinations = combinations(&parameters, overrides)?;
        combinations.into_iter().map(workload).collect()
    }
}

impl Workload<'_> {
    /// The contender must take part in the case, or be [`Plan::reference`].
    pub fn settings(&self, contender: &Contender) -> &Settings {
        &self.settings[&contender.name]
    }
}

impl Settings {
    fn new(table: &CaseTable, mut values: Values, selection: &Selection) -> Result<Self> {
        for (name, _) in DEFAULT_SETTINGS {
            values.insert(name.into(), template::fill(&values[name], &values)?);
        }
        let warmup = setting(&values, "warmup", units::parse_duration)?;
        let drains = table.drain.unwrap_or_default();
        ensure!(!drains || warmup.is_zero(), "`drain` needs a warmup of 0");
        let lead_in = table.lead_in.as_ref().map_or(Ok(Duration::ZERO), |text| {
            let time = units::parse_duration(&template::fill(text, &values)?);
            time.map_err(|reason| anyhow!("lead_in: {reason}"))
        })?;
        let mut together = setting(&values, "together", parse_together)?;
        let files = FileSet::new(&table.files, &values)?;
        if table.soak || files.has_cold_files() {
            ensure!(
                together.is_none_or(|count| count == 1),
                "together: contenders that share cold files, or a soak's, have to take turns"
            );
            together = Some(1);
        }
        Ok(Self {
            together,
            duration: setting(&values, "duration", units::parse_nonzero_duration)?,
            warmup,
            lead_in,
            timeout: setting(&values, "timeout", units::parse_nonzero_duration)?,
            cpu_share: setting(&values, "cpu_share", parse_share)?,
            link: selection.link(&values["link"])?,
            files,
            values,
        })
    }
}

impl Contender<'_> {
    pub fn takes_part_in(&self, case: &CaseTable) -> bool {
        let cases = self.program.cases.as_ref();
        cases.is_none_or(|cases| cases.contains(&case.name))
    }
}

fn contenders<'a>(programs: &'a [Program], overrides: &Parameters) -> Result<Vec<Contender<'a>>> {
    let mut contenders = Vec::new();
    for program in programs {
        for Combination { values, label } in combinations(&program.parameters, overrides)? {
            let label = label.iter().map(|(name, value)| format!(" {name}={value}"));
            contenders.push(Contender {
                name: program.name.clone() + &label.collect::<String>(),
                program,
                role: program.role,
                executable: None,
                values,
                selected: true,
            });
        }
    }
    Ok(contenders)
}

/// The subject with another executable.
fn baseline<'a>(contenders: &[Contender<'a>], path: &Path) -> Result<Contender<'a>> {
    let subject = contenders.iter().find(|it| it.role == Role::Subject);
    let subject = subject.context("the study has no contender with the role `subject`")?;
    let is_taken = contenders.iter().any(|it| it.name == BASELINE);
    ensure!(!is_taken, "the study has a contender called {BASELINE}");
    let found = programs::find(&std::path::absolute(path)?.to_string_lossy(), path);
    Ok(Contender {
        name: BASELINE.into(),
        program: subject.program,
        role: Role::Variant,
        executable: Some(found.with_context(|| format!("cannot run {}", path.display()))?),
        values: subject.values.clone(),
        selected: true,
    })
}

fn combinations(parameters: &Parameters, overrides: &Parameters) -> Result<Vec<Combination>> {
    let mut all = vec![Combination::default()];
    for (name, Choices(written)) in parameters {
        let choices = overrides.get(name).map_or(written, |choices| &choices.0);
        ensure!(
            all.len() * choices.len() <= MAX_COMBINATIONS,
            "the parameters have more than {MAX_COMBINATIONS} combinations"
        );
        let extend = |mut combination: Combination, value: &String| {
            combination.values.insert(name.clone(), value.clone());
            // A list that was narrowed to one value keeps its label, and so its saved runs.
            if written.len().max(choices.len()) > 1 {
                combination.label.insert(name.clone(), value.clone());
            }
            combination
        };
        all = (all.iter())
            .flat_map(|so_far| choices.iter().map(|value| extend(so_far.clone(), value)))
            .collect();
    }
    Ok(all)
}

fn setting<T>(values: &Values, name: &str, parse: fn(&str) -> Result<T, String>) -> Result<T> {
    parse(&values[name]).map_err(|reason| anyhow!("{name}: {reason}"))
}

fn parse_together(text: &str) -> Result<Option<usize>, String> {
    match (text, text.parse()) {
        ("auto", _) => Ok(None),
        ("true", _) => Ok(Some(usize::MAX)),
        ("false", _) => Ok(Some(1)),
        (_, Ok(count @ 1..)) => Ok(Some(count)),
        _ => Err(format!("{text:?} is not true, false, auto or a number")),
    }
}

fn parse_share(text: &str) -> Result<Option<f64>, String> {
    match units::parse_percent(text) {
        Ok(share @ 0.01..) => Ok((share < 1.0).then_some(share)),
        _ => Err(format!("{text:?} is not a percentage from 1% to 100%")),
    }
}
