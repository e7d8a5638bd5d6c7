//! Fills a study's templates to make the commands of one point.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use clap::Args;

use super::plan::{Entrant, Workload};
use super::point::{Client, Invocation, Point};
use super::programs;
use super::source::Source;
use super::template::{self, Values};

const DEFAULT_URL: &str = "http://{{address}}/";

/// What to measure.
#[derive(Clone, Copy)]
pub struct Trial<'a> {
    pub source: &'a Source,
    pub workload: &'a Workload<'a>,
    pub entrant: &'a Entrant<'a>,
    /// The server, where the entrant is a generator.
    pub target: Option<&'a Entrant<'a>>,
    pub offer: Offer,
    pub repeat: u32,
}

#[derive(Clone, Copy)]
pub enum Offer {
    ClosedLoop,
    PerSecond(f64),
    /// A closed loop that is meant to keep the server busy.
    Saturation,
}

/// Where to measure it.
#[derive(Default)]
pub struct Site {
    pub port: u16,
    pub root: PathBuf,
    pub work: PathBuf,
}

impl Trial<'_> {
    pub fn point(&self, site: &Site) -> Result<Point> {
        let values = self.values(site)?;
        let server = self.target.unwrap_or(self.entrant);
        let client = match &self.entrant.program.replies {
            Some(replies) => Client::Generator {
                invocation: self.invocation(self.entrant, &values, site.work.join("generator"))?,
                replies: replies.clone(),
            },
            None => self.load(&values)?,
        };
        let workload = self.workload;
        Ok(Point {
            server: self.invocation(server, &values, site.work.join("server"))?,
            client,
            port: site.port,
            cpu_share: workload.cpu_share,
            length: workload.warmup + workload.duration + workload.timeout,
            here: self.source.here.clone(),
            work: site.work.clone(),
        })
    }

    /// Checks the trial's templates and flags, and digests all that its result depends on.
    pub fn fingerprint(&self) -> Result<String> {
        let first = Self { repeat: 0, ..*self };
        let point = first.point(&Site::default())?;
        let mut invocations = vec![&point.server];
        match &point.client {
            Client::Load { arguments, .. } => check_load_flags(arguments)?,
            Client::Generator { invocation, .. } => invocations.push(invocation),
        }
        let builds = invocations.iter().map(|one| programs::stamp(&one.program));
        let builds: Vec<String> = builds.collect();
        Ok(digest(&format!(
            "{invocations:?} {builds:?} {}",
            first.workload_fingerprint()?
        )))
    }

    /// As [`Self::fingerprint`], whichever server is measured.
    pub fn workload_fingerprint(&self) -> Result<String> {
        let load = self.load(&self.values(&Site::default())?)?;
        let Workload {
            cpu_share, files, ..
        } = self.workload;
        let cores = self.source.file.server_cores;
        Ok(digest(&format!(
            "{load:?} {cpu_share:?} {files:?} {cores:?}"
        )))
    }

    fn values(&self, site: &Site) -> Result<Values> {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let seconds = self.workload.duration.as_secs_f64();
        let mut values = self.workload.values.clone();
        let mut provide = |name: &str, value| values.insert(name.to_owned(), value);
        provide("address", format!("127.0.0.1:{}", site.port));
        provide("port", site.port.to_string());
        provide("root", text(&site.root));
        provide("work", text(&site.work));
        provide("here", text(&self.source.here));
        provide("seconds", seconds.to_string());
        if let Offer::PerSecond(rate) = self.offer {
            provide("rate", rate.to_string());
            provide("requests", (rate * seconds).round().to_string());
        }
        let url = self.workload.table.url.as_deref().unwrap_or(DEFAULT_URL);
        values.insert("url".into(), fill_for_load(url, &values)?);
        Ok(values)
    }

    fn invocation(&self, entrant: &Entrant, values: &Values, dir: PathBuf) -> Result<Invocation> {
        let program = entrant.program;
        let mut values = values.clone();
        values.extend(entrant.values.clone());
        let mut config = None;
        if let Some(name) = &program.config {
            let path = dir.join(Path::new(name).file_name().unwrap_or_default());
            values.insert("config".into(), path.to_string_lossy().into_owned());
            let text = template::fill(&self.source.template(name)?, &values);
            config = Some((path, text.with_context(|| name.clone())?));
        }
        let fill_each = |table: &Values| -> Result<Values> {
            let filled =
                |(key, text): (&String, &String)| Ok((key.clone(), template::fill(text, &values)?));
            table.iter().map(filled).collect()
        };
        let words = template::fill_command(program.command.as_deref().unwrap_or(""), &values)?;
        let (name, arguments) = words.split_first().context("the command is empty")?;
        let missing = || Missing {
            program: name.clone(),
            install: program.install.clone(),
        };
        Ok(Invocation {
            env: fill_each(&program.env)?,
            sysctls: fill_each(&program.sysctl)?,
            program: programs::find(name, &self.source.here).ok_or_else(missing)?,
            arguments: arguments.to_vec(),
            config,
        })
    }

    fn load(&self, values: &Values) -> Result<Client> {
        /// Enough that a slowed server always finds work when it is continued.
        const SATURATING_CONNECTIONS: u32 = 64;
        let workload = self.workload;
        let mut arguments = vec![values["url"].clone()];
        arguments.extend(template::fill_command(
            &workload.table.load,
            &with_seq(values),
        )?);
        let pooled = |flag: &String| flag.starts_with("-c") || flag.starts_with("--connections");
        let mut open_at_once = 0.0;
        match self.offer {
            Offer::PerSecond(rate) => {
                arguments.push(format!("--rate={rate}"));
                open_at_once = rate * workload.timeout.as_secs_f64();
            }
            Offer::Saturation if !arguments.iter().any(pooled) => {
                arguments.push(format!("--connections={SATURATING_CONNECTIONS}"));
            }
            Offer::Saturation | Offer::ClosedLoop => {}
        }
        let options = load_matches(&arguments)?;
        let number = |name| options.try_get_one::<u32>(name).ok().flatten().copied();
        open_at_once /= f64::from(number("requests_per_conn").unwrap_or(1));
        let pool = number("connections").map_or(open_at_once, f64::from);
        arguments.extend([
            format!("--duration={}", workload.duration.as_secs_f64()),
            format!("--warmup={}", workload.warmup.as_secs_f64()),
            format!("--timeout={}", workload.timeout.as_secs_f64()),
            format!("--seed={}", self.repeat + 1),
            "--json=-".into(),
            "--quiet".into(),
        ]);
        Ok(Client::Load {
            arguments,
            descriptors: pool as u64 + u64::from(number("idle").unwrap_or(0)),
        })
    }
}

/// A program that a study names and this machine lacks.
#[derive(Debug)]
pub struct Missing {
    program: String,
    install: Option<String>,
}

impl std::fmt::Display for Missing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} is not installed", self.program)?;
        let hint = self.install.as_ref();
        hint.map_or(Ok(()), |hint| write!(f, " (to install it: {hint})"))
    }
}

impl std::error::Error for Missing {}

fn fill_for_load(text: &str, values: &Values) -> Result<String> {
    template::fill(text, &with_seq(values))
}

/// `load` has a placeholder of its own that looks like one of ours. It passes through.
fn with_seq(values: &Values) -> Values {
    let mut values = values.clone();
    values.entry("seq".into()).or_insert("{{seq}}".into());
    values
}

fn check_load_flags(arguments: &[String]) -> Result<()> {
    load_matches(arguments).map(drop)
}

fn load_matches(arguments: &[String]) -> Result<clap::ArgMatches> {
    let command = crate::load::Args::augment_args(clap::Command::new("load").no_binary_name(true));
    command.try_get_matches_from(arguments).map_err(|error| {
        let error = error.to_string();
        let reason = error.lines().next().unwrap_or_default();
        anyhow!("load: {}", reason.trim_start_matches("error: "))
    })
}

fn digest(text: &str) -> String {
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(text);
    format!("{hash:016x}")
}
