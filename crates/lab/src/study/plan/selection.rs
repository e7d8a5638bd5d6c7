//! The flags that narrow a study or change its values.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::{NO_LINK, check_known};
use crate::link::Spec;
use crate::study::spec::{CaseTable, Choices, Parameters, Profile, SETTINGS, StudyFile};
use crate::units;

/// The part of a study to run.
#[derive(Default, clap::Args)]
#[command(next_help_heading = "Running a part")]
pub struct Selection {
    /// Take a first look: only what the findings need, with the study's shorter settings
    #[arg(long)]
    quick: bool,
    /// Run each case and each contender once, to see that they work
    #[arg(long, conflicts_with = "quick")]
    smoke: bool,
    /// Run only these contenders
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    pub(super) only: Vec<String>,
    /// Run only these cases
    #[arg(long = "case", value_name = "NAME,...", value_delimiter = ',')]
    pub(super) cases: Vec<String>,
    /// Give a parameter or setting other values, as in rate=2x,10x or cpu_share=10%
    #[arg(long = "set", value_name = "NAME=VALUE,...", value_parser = parse_override)]
    overrides: Vec<(String, Choices)>,
    /// Measure everything this many times, and no more unless --budget is given
    #[arg(long, value_name = "N")]
    pub(super) repeats: Option<NonZeroU32>,
    /// Repeat what is undecided until the runs have taken this long in all
    #[arg(long, value_name = "TIME", value_parser = units::parse_duration)]
    pub(super) budget: Option<Duration>,
    /// Also run the subject with this executable, such as an earlier build, as `baseline`
    #[arg(long, value_name = "PROGRAM")]
    pub(super) baseline: Option<PathBuf>,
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

impl Selection {
    pub fn whole(profile: Profile) -> Self {
        Self {
            quick: profile == Profile::Quick,
            smoke: profile == Profile::Smoke,
            ..Self::default()
        }
    }

    pub fn profile(&self) -> Profile {
        match (self.quick, self.smoke) {
            (true, _) => Profile::Quick,
            (_, true) => Profile::Smoke,
            _ => Profile::Full,
        }
    }

    pub(super) fn includes_case(&self, case: &CaseTable) -> bool {
        self.cases.is_empty() || self.cases.contains(&case.name)
    }

    pub(super) fn overrides(&self, file: &StudyFile) -> Result<Parameters> {
        let settings = SETTINGS.map(String::from);
        let known_in = |is_wanted: &dyn Fn(&CaseTable) -> bool| -> Vec<&String> {
            let programs = file.servers.iter().chain(&file.generators);
            let cases = file.cases.iter().filter(|case| is_wanted(case));
            let tables = programs.map(|program| &program.parameters);
            let tables = tables.chain(cases.map(|case| &case.parameters));
            tables.flat_map(BTreeMap::keys).chain(&settings).collect()
        };
        let known = known_in(&|_| true);
        for profile in [Profile::Quick, Profile::Smoke] {
            let table = profile.name().unwrap_or_default();
            check_known(
                "parameter",
                file.changes(profile, None).keys(),
                known.clone(),
            )
            .with_context(|| format!("in [{table}]"))?;
            for case in &file.cases {
                let own = case.parameters.keys().chain(&settings).collect();
                check_known("parameter", file.changes(profile, Some(case)).keys(), own)
                    .with_context(|| format!("in `{table}` of the case {}", case.name))?;
            }
        }
        let mut overrides: Parameters = self.overrides.iter().cloned().collect();
        check_known("parameter", overrides.keys(), known)?;
        check_known(
            "parameter",
            overrides.keys(),
            known_in(&|case| self.includes_case(case)),
        )
        .with_context(|| format!("with --case {}", self.cases.join(",")))?;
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

    pub(super) fn link(&self, text: &str) -> Result<Option<Spec>> {
        let flags = [("coalesce", &self.coalesce), ("offload", &self.offload)];
        if text.trim() == NO_LINK {
            let unused = flags.iter().find(|(_, value)| value.is_some());
            return unused.map_or(Ok(None), |(flag, _)| bail!("--{flag} needs a link"));
        }
        let spec = text.parse().and_then(|spec: Spec| spec.with_each(&flags));
        spec.map(Some).map_err(|reason| anyhow!("link: {reason}"))
    }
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
