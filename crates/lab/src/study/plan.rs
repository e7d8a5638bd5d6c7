//! Multiplies out a study's parameters, and narrows them to what the command line selects.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::file::{CaseTable, Choices, Parameters, Program, SETTINGS, StudyFile};
use super::fileset::FileSet;
use super::record::Case;
use super::template::{self, Values};
use crate::link::Spec;
use crate::units;

const DEFAULT_REPEATS: u32 = 5;
const DEFAULT_SETTINGS: [(&str, &str); 5] = [
    ("duration", "5s"),
    ("warmup", "1s"),
    ("timeout", "2s"),
    ("cpu_share", "100%"),
    ("link", NO_LINK),
];
const NO_LINK: &str = "none";

/// Far more than anyone waits for, and few enough to list in memory.
const MAX_COMBINATIONS: usize = 10_000;

/// The part of a study to run.
#[derive(clap::Args)]
#[command(next_help_heading = "Running a part")]
pub struct Selection {
    /// Run only these contenders
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    only: Vec<String>,
    /// Run only these cases
    #[arg(long = "case", value_name = "NAME,...", value_delimiter = ',')]
    cases: Vec<String>,
    /// Give a parameter or setting other values, as in rate=2x,10x or cpu_share=10%
    #[arg(long = "set", value_name = "NAME=VALUE,...", value_parser = parse_override)]
    overrides: Vec<(String, Choices)>,
    /// Measure each point this many times
    #[arg(long, value_name = "N")]
    repeats: Option<NonZeroU32>,
    /// Measure each run for this long, as --set duration=TIME does
    #[arg(long, short, value_name = "TIME")]
    duration: Option<String>,
    /// Run behind this link, such as 4g or '70% 4g, 30% modem', or none. Repeat it to try several
    #[arg(long, value_name = "LINK")]
    link: Vec<String>,
    /// Have each link deliver packets to the server in batches, this far apart
    #[arg(long, value_name = "TIME")]
    coalesce: Option<String>,
    /// Whether each link leaves checksums to the device [default: on]
    #[arg(long, value_parser = ["on", "off"])]
    offload: Option<String>,
}

pub struct Plan<'a> {
    pub workloads: Vec<Workload<'a>>,
    /// Every contender, selected or not, in the file's order.
    pub entrants: Vec<Entrant<'a>>,
    /// What the entrants are run against, where they are generators.
    pub target: Option<Entrant<'a>>,
}

/// A case with one value for each parameter but the rate.
pub struct Workload<'a> {
    pub case: Case,
    pub table: &'a CaseTable,
    pub values: Values,
    pub repeats: u32,
    pub duration: Duration,
    pub warmup: Duration,
    pub timeout: Duration,
    /// `None` at full speed.
    pub cpu_share: Option<f64>,
    pub link: Option<Spec>,
    pub paces: Vec<Pace>,
    pub files: FileSet,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    ClosedLoop,
    PerSecond(f64),
    TimesCapacity(f64),
}

/// A server or generator with one value for each of its parameters.
pub struct Entrant<'a> {
    pub name: String,
    pub program: &'a Program,
    pub values: Values,
    pub selected: bool,
}

/// One value for each parameter. `label` has those that had several to choose from.
#[derive(Clone, Default)]
struct Combination {
    values: Values,
    label: Values,
}

impl<'a> Plan<'a> {
    pub fn new(file: &'a StudyFile, selection: &Selection) -> Result<Self> {
        let overrides = selection.overrides(file)?;
        let mut servers = entrants(&file.servers, &overrides)?;
        let (mut entrants, target) = if file.generators.is_empty() {
            (servers, None)
        } else {
            let one = servers.len() == 1;
            ensure!(one, "the generators' server takes one value a parameter");
            (entrants(&file.generators, &overrides)?, servers.pop())
        };

        let names = entrants.iter().flat_map(|e| [&e.program.name, &e.name]);
        check_known("contender", &selection.only, names.collect())?;
        for entrant in entrants.iter_mut().filter(|_| !selection.only.is_empty()) {
            let named = |name: &String| [&entrant.name, &entrant.program.name].contains(&name);
            entrant.selected = selection.only.iter().any(named);
        }

        let names = file.cases.iter().map(|case| &case.name);
        check_known("case", &selection.cases, names.collect())?;
        let mut workloads = Vec::new();
        for table in &file.cases {
            if selection.cases.is_empty() || selection.cases.contains(&table.name) {
                let expanded = Workload::all(table, &overrides, selection);
                workloads.extend(expanded.with_context(|| format!("in the case {}", table.name))?);
            }
        }
        Ok(Self {
            workloads,
            entrants,
            target,
        })
    }
}

impl Selection {
    fn overrides(&self, file: &StudyFile) -> Result<Parameters> {
        let programs = file.servers.iter().chain(&file.generators);
        let tables = programs.map(|program| &program.parameters);
        let tables = tables.chain(file.cases.iter().map(|case| &case.parameters));
        let settings = SETTINGS.map(String::from);
        let known = tables.flat_map(BTreeMap::keys).chain(&settings).collect();
        let mut overrides: Parameters = self.overrides.iter().cloned().collect();
        check_known("parameter", overrides.keys(), known)?;
        if let Some(duration) = &self.duration {
            overrides.insert("duration".into(), Choices(vec![duration.clone()]));
        }
        if !self.link.is_empty() {
            let twice = (1..self.link.len()).any(|at| self.link[..at].contains(&self.link[at]));
            ensure!(!twice, "--link has a value twice");
            overrides.insert("link".into(), Choices(self.link.clone()));
        }
        Ok(overrides)
    }

    fn link(&self, text: &str) -> Result<Option<Spec>> {
        let flags = [("coalesce", &self.coalesce), ("offload", &self.offload)];
        if text.trim() == NO_LINK {
            let unused = flags.iter().find(|(_, value)| value.is_some());
            return unused.map_or(Ok(None), |(flag, _)| bail!("--{flag} needs a link"));
        }
        let spec = text.parse().and_then(|spec: Spec| spec.with_each(&flags));
        spec.map(Some).map_err(|reason| anyhow!("link: {reason}"))
    }
}

impl<'a> Workload<'a> {
    fn all(
        table: &'a CaseTable,
        overrides: &Parameters,
        selection: &Selection,
    ) -> Result<Vec<Self>> {
        let mut parameters = table.parameters.clone();
        for (name, value) in DEFAULT_SETTINGS {
            let default = Choices(vec![value.into()]);
            parameters.entry(name.into()).or_insert(default);
        }
        let rates = parameters.remove("rate");
        let paces = match overrides.get("rate").or(rates.as_ref()) {
            Some(rates) => rates.0.iter().map(|rate| parse_pace(rate)).collect(),
            None => Ok(vec![Pace::ClosedLoop]),
        }?;
        let repeats = selection
            .repeats
            .or(table.repeats)
            .map_or(DEFAULT_REPEATS, u32::from);
        let workload = |Combination { mut values, label }| {
            for (name, _) in DEFAULT_SETTINGS {
                values.insert(name.into(), template::fill(&values[name], &values)?);
            }
            Ok(Self {
                case: Case {
                    name: table.name.clone(),
                    parameters: label,
                },
                table,
                repeats,
                duration: setting(&values, "duration", units::parse_nonzero_duration)?,
                warmup: setting(&values, "warmup", units::parse_duration)?,
                timeout: setting(&values, "timeout", units::parse_nonzero_duration)?,
                cpu_share: setting(&values, "cpu_share", parse_share)?,
                link: selection.link(&values["link"])?,
                paces: paces.clone(),
                files: FileSet::new(&table.files, &values)?,
                values,
            })
        };
        let combinations = combinations(&parameters, overrides)?;
        combinations.into_iter().map(workload).collect()
    }
}

impl Entrant<'_> {
    pub fn takes_part_in(&self, workload: &Workload) -> bool {
        let cases = self.program.cases.as_ref();
        cases.is_none_or(|cases| cases.contains(&workload.case.name))
    }
}

fn entrants<'a>(programs: &'a [Program], overrides: &Parameters) -> Result<Vec<Entrant<'a>>> {
    let mut entrants = Vec::new();
    for program in programs {
        for Combination { values, label } in combinations(&program.parameters, overrides)? {
            let label = label.iter().map(|(name, value)| format!(" {name}={value}"));
            entrants.push(Entrant {
                name: program.name.clone() + &label.collect::<String>(),
                program,
                values,
                selected: true,
            });
        }
    }
    Ok(entrants)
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

fn check_known<'a>(
    what: &str,
    asked: impl IntoIterator<Item = &'a String>,
    mut known: Vec<&String>,
) -> Result<()> {
    if let Some(unknown) = asked.into_iter().find(|name| !known.contains(name)) {
        known.sort();
        known.dedup();
        let known: Vec<&str> = known.into_iter().map(String::as_str).collect();
        let known = known.join(", ");
        bail!("the study has no {what} called {unknown} (it has: {known})");
    }
    Ok(())
}

fn setting<T>(values: &Values, name: &str, parse: fn(&str) -> Result<T, String>) -> Result<T> {
    parse(&values[name]).map_err(|reason| anyhow!("{name}: {reason}"))
}

fn parse_share(text: &str) -> Result<Option<f64>, String> {
    match units::parse_percent(text) {
        Ok(share @ 0.01..) => Ok((share < 1.0).then_some(share)),
        _ => Err(format!("{text:?} is not a percentage from 1% to 100%")),
    }
}

fn parse_pace(text: &str) -> Result<Pace> {
    let pace = match text.trim().strip_suffix('x') {
        _ if text.trim() == "max" => Some(Pace::ClosedLoop),
        Some(multiple) => (multiple.trim().parse().ok())
            .filter(|multiple: &f64| multiple.is_finite() && *multiple > 0.0)
            .map(Pace::TimesCapacity),
        None => units::parse_rate(text).ok().map(Pace::PerSecond),
    };
    pace.with_context(|| format!("rate: {text:?} is not a rate such as 500, 20k, 2x or max"))
}

fn parse_override(text: &str) -> Result<(String, Choices), &'static str> {
    let (name, values) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    let mut choices: Vec<String> = Vec::new();
    for value in values.split(',').map(str::trim) {
        if choices.iter().any(|seen| seen == value) {
            return Err("a value is there twice");
        }
        choices.push(value.to_owned());
    }
    Ok((name.trim().to_owned(), Choices(choices)))
}
