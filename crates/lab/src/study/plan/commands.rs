//! Fills a study's templates to make the commands of one run.

use std::fmt::{self, Debug};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::load::parse_load_flags;
use super::{Contender, Plan, Settings, Workload, programs};
use crate::fileset::Recipe;
use crate::link::Spec;
use crate::study::spec::Source;
use crate::study::spec::template::{self, Values};
use crate::study::testbed::job::{Client, Invocation, Job, RELOAD_NUMBER, Soak};
use crate::units;

const DEFAULT_URL: &str = "http://{{address}}/";

/// One run: which contender, in which case, under which load.
#[derive(Clone, Copy)]
pub struct RunSpec<'a> {
    pub source: &'a Source,
    pub workload: &'a Workload<'a>,
    pub contender: &'a Contender<'a>,
    /// The server, where the contender is a generator.
    pub target: Option<&'a Contender<'a>>,
    pub load: LoadSpec,
    pub repeat: u32,
}

#[derive(Clone, Copy)]
pub enum LoadSpec {
    ClosedLoop,
    PerSecond(f64),
    /// A closed loop that is meant to keep the server busy.
    Saturation,
}

/// The ports and directories of one run.
#[derive(Default)]
pub struct Location {
    pub port: u16,
    pub backend_port: u16,
    pub root: PathBuf,
    pub work: PathBuf,
}

impl<'a> RunSpec<'a> {
    /// The first repeat of a closed loop.
    pub fn new(
        source: &'a Source,
        plan: &'a Plan,
        workload: &'a Workload,
        contender: &'a Contender,
    ) -> Self {
        Self {
            source,
            workload,
            contender,
            target: plan.target.as_ref(),
            load: LoadSpec::ClosedLoop,
            repeat: 0,
        }
    }

    pub fn settings(&self) -> &'a Settings {
        self.workload.settings(self.contender)
    }

    pub fn job(&self, location: &Location) -> Result<Job> {
        let values = self.values(location)?;
        let server = self.target.unwrap_or(self.contender);
        let client = match &self.contender.program.replies {
            Some(replies) => Client::Generator {
                invocation: self.invocation(
                    self.contender,
                    &values,
                    location.work.join("generator"),
                )?,
                replies: replies.clone(),
            },
            None if self.workload.table.soak => self.soak(location)?,
            None => self.load(&values)?,
        };
        let server = self.invocation(server, &values, location.work.join("server"))?;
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
            (self.settings().link.clone()).filter(|_| !matches!(self.load, LoadSpec::Saturation));
        Ok(Job {
            scenario: self.scenario(&values)?,
            link: link.map(|spec| (spec, self.seed())),
            server,
            client,
            port: location.port,
            backend: self.backend(&values)?.map(|it| (it, location.backend_port)),
            cpu_share: self.settings().cpu_share,
            lead_in: match self.load {
                LoadSpec::Saturation => Duration::ZERO,
                _ => self.settings().lead_in,
            },
            server_cores: workload.server_cores,
            drain: workload.drain && !matches!(self.load, LoadSpec::Saturation),
            length: self.warmup() + self.settings().duration + self.settings().timeout,
            delay: Duration::ZERO,
            here: self.source.here.clone(),
            work: location.work.clone(),
        })
    }

    /// Checks the run's templates and flags, and hashes everything that its result depends on.
    pub fn fingerprint(&self) -> Result<String> {
        let Job {
            server,
            client,
            backend,
            scenario,
            ..
        } = self.job(&Location::default())?;
        let mut builds = programs::stamp(&server.program) + &scenario.unwrap_or_default();
        if let Client::Generator { invocation, .. } = &client {
            builds += &programs::stamp(&invocation.program);
        }
        Ok(self.digest((server, client, backend, builds)))
    }

    /// Checks that the files which the load reads, and the server's sysctls, exist.
    pub fn check_inputs(&self) -> Result<()> {
        // The run's own directories do not exist yet, so paths under them are not checked.
        let unmade = Path::new("/dev/null/run");
        let location = Location {
            root: unmade.into(),
            work: unmade.into(),
            ..Location::default()
        };
        let Job { server, client, .. } = self.job(&location)?;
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
            let mut options = parse_load_flags(&arguments)?;
            // It has been read already, and a built-in study's is no file.
            options.scenario = None;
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
        Ok(match self.job(&Location::default())?.client {
            Client::Load { arguments, .. } => {
                let options = parse_load_flags(&arguments)?;
                Recipe::of(&options.request, options.seed)
            }
            Client::Generator { .. } | Client::Soak(_) => None,
        })
    }

    /// As [`Self::fingerprint`], without the server.
    pub fn workload_fingerprint(&self) -> Result<String> {
        let Job {
            client,
            backend,
            scenario,
            ..
        } = self.job(&Location::default())?;
        Ok(match scenario {
            Some(text) => self.digest((client, backend, text)),
            None => self.digest((client, backend)),
        })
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
        // Results of 0.1 were slowed in another way, and their contenders always took turns.
        let method = match (self.settings().cpu_share, self.settings().together) {
            (None, None | Some(1)) => String::new(),
            (_, together) => format!("{together:?}"),
        };
        let hash = BuildHasherDefault::<DefaultHasher>::default()
            .hash_one(format!("{all:?}{link}{method}"));
        format!("{hash:016x}")
    }

    /// How long the load runs before it is measured, including any lead-in.
    pub fn warmup(&self) -> Duration {
        let (workload, written) = (self.workload, self.settings().warmup);
        if matches!(self.load, LoadSpec::Saturation) {
            // No queue has to build up, but the connections' TLS handshakes have to end.
            let url = workload.table.url.as_deref().unwrap_or(DEFAULT_URL);
            let scheme = template::fill_known(url, &self.settings().values);
            return match scheme.is_ok_and(|url| url.starts_with("https")) {
                true => written,
                false => written.min(Duration::from_millis(500)),
            };
        }
        let applies = self.settings().cpu_share.is_some()
            && !workload.drain
            && matches!(self.load, LoadSpec::PerSecond(_));
        let own = self.contender.program.slowed_warmup.as_deref();
        let own = own.and_then(|text| units::parse_duration(text).ok());
        let warmup = written.max(own.filter(|_| applies).unwrap_or_default());
        self.settings().lead_in + warmup
    }

    pub(super) fn seed(&self) -> u64 {
        u64::from(self.repeat) + 1
    }

    pub(super) fn values(&self, location: &Location) -> Result<Values> {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let seconds = self.settings().duration.as_secs_f64();
        let mut values = self.settings().values.clone();
        let mut provide = |name: &str, value| values.insert(name.to_owned(), value);
        provide("address", format!("127.0.0.1:{}", location.port));
        provide("port", location.port.to_string());
        if self.workload.table.backend.is_some() || self.workload.table.soak {
            provide("backend", format!("127.0.0.1:{}", location.backend_port));
            provide("backend_port", location.backend_port.to_string());
        }
        if self.workload.table.soak {
            provide("reload", RELOAD_NUMBER.into());
        }
        provide("root", text(&location.root));
        provide("work", text(&location.work));
        provide("here", text(&self.source.here));
        provide("seconds", seconds.to_string());
        // A placeholder of `load` that looks like one of ours, and has to pass through.
        provide("seq", "{{seq}}".into());
        if let LoadSpec::PerSecond(rate) = self.load {
            provide("rate", rate.to_string());
            provide("requests", (rate * seconds).round().to_string());
        }
        let url = self.workload.table.url.as_deref().unwrap_or(DEFAULT_URL);
        values.insert("url".into(), template::fill(url, &values)?);
        Ok(values)
    }

    fn invocation(
        &self,
        contender: &Contender,
        values: &Values,
        dir: PathBuf,
    ) -> Result<Invocation> {
        let program = contender.program;
        let mut values = values.clone();
        values.extend(contender.values.clone());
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
        let found = contender.executable.clone();
        Ok(Invocation {
            env: fill_each(&program.env)?,
            sysctls: fill_each(&sysctls.collect())?,
            program: (found.or_else(|| programs::find(name, &self.source.here)))
                .ok_or_else(missing)?,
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

    fn soak(&self, location: &Location) -> Result<Client> {
        let LoadSpec::PerSecond(rate) = self.load else {
            bail!("a soak needs a `rate` in requests a second");
        };
        Ok(Client::Soak(Soak {
            root: location.root.clone(),
            backend_port: location.backend_port,
            rate,
            warmup: self.warmup(),
            duration: self.settings().duration,
            timeout: self.settings().timeout,
            seed: self.seed(),
        }))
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
