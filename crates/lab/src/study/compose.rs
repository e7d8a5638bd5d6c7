//! Fills a study's templates to make the commands of one point.

use std::fmt::{self, Debug};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Args, FromArgMatches};

use super::plan::{Entrant, Settings, Workload};
use super::point::{Client, HEAD_START, Invocation, Point, RELOAD_NUMBER, Soak};
use super::programs;
use super::source::Source;
use super::template::{self, Values};
use crate::fileset::Recipe;
use crate::link::Spec;
use crate::workload::{Kind, Named};
use crate::{load, probe, units};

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
    pub backend_port: u16,
    pub root: PathBuf,
    pub work: PathBuf,
}

impl<'a> Trial<'a> {
    pub fn settings(&self) -> &'a Settings {
        self.workload.settings(self.entrant)
    }

    pub fn point(&self, site: &Site) -> Result<Point> {
        let values = self.values(site)?;
        let server = self.target.unwrap_or(self.entrant);
        let client = match &self.entrant.program.replies {
            Some(replies) => Client::Generator {
                invocation: self.invocation(self.entrant, &values, site.work.join("generator"))?,
                replies: replies.clone(),
            },
            None if self.workload.table.soak => self.soak(site)?,
            None => self.load(&values)?,
        };
        let server = self.invocation(server, &values, site.work.join("server"))?;
        let can_reload = (server.config.iter()).any(|(_, text)| text.contains(RELOAD_NUMBER));
        ensure!(
            can_reload || !self.workload.table.soak,
            "a soak needs a `config` that answers /reload with {RELOAD_NUMBER}"
        );
        let workload = self.workload;
        ensure!(
            self.settings().link.is_none() || self.target.is_none(),
            "generators cannot be behind a link"
        );
        // Behind a link, a closed loop spends its time on round trips and on SYNs that have to be
        // sent again, and finds far less than the server's capacity.
        let link =
            (self.settings().link.clone()).filter(|_| !matches!(self.offer, Offer::Saturation));
        Ok(Point {
            link: link.map(|spec| (spec, self.seed())),
            server,
            client,
            port: site.port,
            backend: self.backend(&values)?.map(|it| (it, site.backend_port)),
            cpu_share: self.settings().cpu_share,
            server_cores: workload.server_cores,
            drain: workload.drain && !matches!(self.offer, Offer::Saturation),
            length: self.warmup() + self.settings().duration + self.settings().timeout,
            here: self.source.here.clone(),
            work: site.work.clone(),
        })
    }

    /// Checks the trial's templates and flags, and digests all that its result depends on.
    pub fn fingerprint(&self) -> Result<String> {
        let Point {
            server,
            client,
            backend,
            ..
        } = self.point(&Site::default())?;
        let mut builds = programs::stamp(&server.program);
        if let Client::Generator { invocation, .. } = &client {
            builds += &programs::stamp(&invocation.program);
        }
        Ok(self.digest((server, client, backend, builds)))
    }

    /// Checks that the files which the load reads, and the server's sysctls, exist.
    pub fn check_inputs(&self) -> Result<()> {
        // What is under the run's own directories is not there until the run.
        let unmade = Path::new("/dev/null/run");
        let site = Site {
            root: unmade.into(),
            work: unmade.into(),
            ..Site::default()
        };
        let Point { server, client, .. } = self.point(&site)?;
        for key in server.sysctls.keys() {
            let path = Path::new("/proc/sys").join(key.replace('.', "/"));
            // The run's namespace has interfaces of its own.
            let of_interface = key.contains(".conf.") || key.contains(".neigh.");
            ensure!(
                of_interface || path.exists(),
                "this kernel has no sysctl {key}"
            );
        }
        if let Client::Load { arguments, .. } = client {
            let options = parse_load_flags(&arguments)?;
            for input in options
                .inputs()
                .into_iter()
                .filter(|input| !input.starts_with(unmade))
            {
                let path = self.source.here.join(input);
                path.metadata()
                    .with_context(|| format!("load: cannot read {}", path.display()))?;
            }
        }
        Ok(())
    }

    /// The files that the load's `--workload` asks for, if it names a model.
    pub fn recipe(&self) -> Result<Option<Recipe>> {
        Ok(match self.point(&Site::default())?.client {
            Client::Load { arguments, .. } => {
                let options = parse_load_flags(&arguments)?;
                Recipe::of(&options.request, options.seed)
            }
            Client::Generator { .. } | Client::Soak(_) => None,
        })
    }

    /// As [`Self::fingerprint`], whichever server is measured.
    pub fn workload_fingerprint(&self) -> Result<String> {
        let Point {
            client, backend, ..
        } = self.point(&Site::default())?;
        Ok(self.digest((client, backend)))
    }

    fn digest(&self, commands: impl Debug) -> String {
        let (workload, cores) = (self.workload, self.workload.server_cores);
        let all = (
            commands,
            self.settings().cpu_share,
            &self.settings().files,
            cores,
            workload.drain,
            workload.table.capacity,
        );
        let link = self
            .settings()
            .link
            .as_ref()
            .map(Spec::to_string)
            .unwrap_or_default();
        let hash =
            BuildHasherDefault::<DefaultHasher>::default().hash_one(format!("{all:?}{link}"));
        format!("{hash:016x}")
    }

    pub fn warmup(&self) -> Duration {
        let workload = self.workload;
        let applies = self.settings().cpu_share.is_some()
            && !workload.drain
            && matches!(self.offer, Offer::PerSecond(_));
        let own = self.entrant.program.slowed_warmup.as_deref();
        let own = own.and_then(|text| units::parse_duration(text).ok());
        (self.settings().warmup).max(own.filter(|_| applies).unwrap_or_default())
    }

    fn seed(&self) -> u64 {
        u64::from(self.repeat) + 1
    }

    fn values(&self, site: &Site) -> Result<Values> {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let seconds = self.settings().duration.as_secs_f64();
        let mut values = self.settings().values.clone();
        let mut provide = |name: &str, value| values.insert(name.to_owned(), value);
        provide("address", format!("127.0.0.1:{}", site.port));
        provide("port", site.port.to_string());
        if self.workload.table.backend.is_some() || self.workload.table.soak {
            provide("backend", format!("127.0.0.1:{}", site.backend_port));
            provide("backend_port", site.backend_port.to_string());
        }
        if self.workload.table.soak {
            provide("reload", RELOAD_NUMBER.into());
        }
        provide("root", text(&site.root));
        provide("work", text(&site.work));
        provide("here", text(&self.source.here));
        provide("seconds", seconds.to_string());
        // A placeholder of `load` that looks like one of ours, and has to pass through.
        provide("seq", "{{seq}}".into());
        if let Offer::PerSecond(rate) = self.offer {
            provide("rate", rate.to_string());
            provide("requests", (rate * seconds).round().to_string());
        }
        let url = self.workload.table.url.as_deref().unwrap_or(DEFAULT_URL);
        values.insert("url".into(), template::fill(url, &values)?);
        Ok(values)
    }

    fn invocation(&self, entrant: &Entrant, values: &Values, dir: PathBuf) -> Result<Invocation> {
        let program = entrant.program;
        let mut values = values.clone();
        values.extend(entrant.values.clone());
        let mut config = None;
        if let Some(name) = &program.config {
            let name = &template::fill(name, &values)?;
            let path = dir.join(Path::new(name).file_name().unwrap_or_default());
            values.insert("config".into(), path.to_string_lossy().into_owned());
            let text = template::fill_file(&self.source.template(name)?, &values);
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
        let sysctls = (program.sysctl.iter()).map(|(key, value)| (key.clone(), value.0.clone()));
        Ok(Invocation {
            env: fill_each(&program.env)?,
            sysctls: fill_each(&sysctls.collect())?,
            program: programs::find(name, &self.source.here).ok_or_else(missing)?,
            arguments: arguments.to_vec(),
            config,
        })
    }

    fn backend(&self, values: &Values) -> Result<Option<Invocation>> {
        let Some(command) = &self.workload.table.backend else {
            return Ok(None);
        };
        let words = template::fill_command(command, values).context("backend")?;
        let (name, arguments) = words.split_first().context("`backend` is empty")?;
        let program = programs::find(name, &self.source.here);
        Ok(Some(Invocation {
            program: program.with_context(|| format!("backend: {name} is not installed"))?,
            arguments: arguments.to_vec(),
            env: Values::new(),
            sysctls: Values::new(),
            config: None,
        }))
    }

    fn soak(&self, site: &Site) -> Result<Client> {
        let Offer::PerSecond(rate) = self.offer else {
            bail!("a soak needs a `rate` in requests a second");
        };
        Ok(Client::Soak(Soak {
            root: site.root.clone(),
            backend_port: site.backend_port,
            rate,
            warmup: self.warmup(),
            duration: self.settings().duration,
            timeout: self.settings().timeout,
            seed: self.seed(),
        }))
    }

    fn load(&self, values: &Values) -> Result<Client> {
        /// Enough that a slowed server always finds work when it is continued.
        const SATURATING_CONNECTIONS: u32 = 256;
        let workload = self.workload;
        let mut arguments = vec![values["url"].clone()];
        arguments.extend(template::fill_command(&workload.table.load, values)?);
        refuse_reserved_flags(&arguments[1..], &[]).context("load")?;
        let (warmup, timeout) = match self.offer {
            // No queue has to build up, and a slow server's replies must count however late.
            Offer::Saturation => (
                self.settings().warmup.min(Duration::from_millis(500)),
                self.settings().timeout.max(Duration::from_secs(10)),
            ),
            _ => (self.warmup(), self.settings().timeout),
        };
        arguments.extend(self.run_flags(warmup, timeout));
        match self.offer {
            Offer::PerSecond(rate) => arguments.push(format!("--rate={rate}")),
            Offer::Saturation => remove_schedule(&mut arguments),
            Offer::ClosedLoop => {}
        }
        let options = parse_load_flags(&arguments)?;
        let open_at_once = match (options.connections, self.offer) {
            (Some(pool), _) => pool,
            (None, Offer::PerSecond(rate)) => {
                let sessions = rate / f64::from(options.requests_per_conn.unwrap_or(1));
                // SURGE's users also keep their connections while they think.
                let thinks = matches!(options.request.workload, Some(Named::Model(Kind::Surge)));
                let thinking = if thinks { 2.0 * rate } else { 0.0 };
                (sessions * self.settings().timeout.as_secs_f64() + thinking) as u32
            }
            (None, Offer::Saturation) => {
                let given = workload.table.capacity_connections;
                let count = given.map_or(SATURATING_CONNECTIONS, u32::from);
                arguments.push(format!("--connections={count}"));
                count
            }
            (None, Offer::ClosedLoop) => 0,
        };
        let held = [open_at_once, options.idle, options.slow_readers];
        Ok(Client::Load {
            arguments,
            descriptors: held.into_iter().map(u64::from).sum(),
            alongside: self.alongside(values)?,
        })
    }

    /// The second load has the same window as the first, and no part in measuring the capacity.
    fn alongside(&self, values: &Values) -> Result<Option<Vec<String>>> {
        let (workload, is_wanted) = (self.workload, !matches!(self.offer, Offer::Saturation));
        let Some(flags) = workload.table.alongside.as_ref().filter(|_| is_wanted) else {
            return Ok(None);
        };
        let mut arguments = vec![values["url"].clone()];
        arguments.extend(template::fill_command(flags, values)?);
        refuse_reserved_flags(&arguments[1..], &["--rate", "-R"]).context("alongside")?;
        arguments.extend(self.run_flags(HEAD_START + self.warmup(), self.settings().timeout));
        parse_load_flags(&arguments).context("alongside")?;
        Ok(Some(arguments))
    }

    fn run_flags(&self, warmup: Duration, timeout: Duration) -> [String; 6] {
        [
            format!("--duration={}", self.settings().duration.as_secs_f64()),
            format!("--warmup={}", warmup.as_secs_f64()),
            format!("--timeout={}", timeout.as_secs_f64()),
            format!("--seed={}", self.seed()),
            "--json=-".into(),
            "--quiet".into(),
        ]
    }
}

/// A program that a study names and this machine lacks.
#[derive(Debug)]
pub struct Missing {
    program: String,
    install: Option<String>,
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is not installed", self.program)?;
        let hint = self.install.as_ref();
        hint.map_or(Ok(()), |hint| write!(f, " (to install it: {hint})"))
    }
}

impl std::error::Error for Missing {}

/// Refuses the flags that the study sets itself, or whose effect it would discard.
fn refuse_reserved_flags(words: &[String], allowed: &[&str]) -> Result<()> {
    for word in words {
        let flag = match word.starts_with("--") {
            true => word.split('=').next(),
            false => word.get(..2),
        };
        let flag = flag.unwrap_or_default();
        let advice = match flag {
            _ if allowed.contains(&flag) => continue,
            "--rate" | "-R" => "use the key `rate`",
            "--duration" | "-d" => "use the key `duration`",
            "--warmup" => "use the key `warmup`",
            "--timeout" | "-T" => "use the key `timeout`",
            "--seed" => "each repeat has its own seed, so use the key `repeats`",
            "--shard" => "the study splits a load by itself",
            "--start-at" => "each run starts when its server is ready",
            "--emit" | "--shards" | "--image" => "its runs are all made on this machine",
            "--json" | "--csv" | "--hgrm" | "--quiet" | "-q" => {
                "every run is saved in results.json, under --output"
            }
            "--require" => "use `highwater-lab load --require`, or test the study's results.json",
            _ => continue,
        };
        bail!("a study does not take {flag}: {advice}");
    }
    Ok(())
}

/// A closed loop has no schedule, so it cannot take the flags that shape one.
fn remove_schedule(arguments: &mut Vec<String>) {
    const FLAGS: [&str; 4] = ["--arrivals", "--ramp-to", "--spike", "--burst"];
    let mut is_value = false;
    arguments.retain(|word| {
        let is_flag = FLAGS.contains(&word.split('=').next().unwrap_or_default());
        !std::mem::replace(&mut is_value, is_flag && !word.contains('=')) && !is_flag
    });
}

/// A complaint about flags, without the usage that follows it.
pub fn reason_of(error: &clap::Error) -> String {
    let error = error.to_string();
    let reason = error.split("\n\n").next().unwrap_or_default();
    reason.trim_start_matches("error: ").to_owned()
}

fn parse_load_flags(arguments: &[String]) -> Result<load::Options> {
    let command = load::Args::augment_args(clap::Command::new("load").no_binary_name(true));
    let matches = command.try_get_matches_from(arguments);
    let matches = matches.map_err(|error| anyhow!("load: {}", reason_of(&error)))?;
    ensure!(
        !probe::Flags::from_arg_matches(&matches)?.are_given(),
        "load: a study always probes its servers, and takes its link from the key `link`"
    );
    Ok(load::Options::from_arg_matches(&matches)?)
}
