//! The kernel benchmarks that a study asks for, which `highwater-lab micro` makes.

use std::process::Stdio;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use rustix::process::Signal;

use crate::results::study::{Micro, StudyResult};
use crate::study::plan::reason_of;
use crate::study::spec::Profile;
use crate::study::testbed::job::lab;

pub struct Benchmarks {
    arguments: Vec<String>,
}

impl Benchmarks {
    pub fn new(names: &[String], profile: Profile) -> Result<Self> {
        let flag = profile.name().map(|name| format!("--{name}"));
        let arguments: Vec<String> = flag.into_iter().chain(names.iter().cloned()).collect();
        let is_flag = |name: &String| name.starts_with('-');
        ensure!(!names.iter().any(is_flag), "micro: it takes no flags");
        let command = clap::Command::new("micro").no_binary_name(true);
        let parsed = crate::micro::Args::augment_args(command).try_get_matches_from(&arguments);
        parsed.map_err(|error| anyhow!("micro: {}", reason_of(&error)))?;
        Ok(Self { arguments })
    }

    pub fn are_in(&self, record: &StudyResult) -> bool {
        (record.micro.as_ref()).is_some_and(|saved| saved.arguments == self.arguments)
    }

    /// `None` if `interrupted` ended them.
    pub fn run(&self, interrupted: impl Fn() -> bool) -> Result<Option<Micro>> {
        let output = tempfile::NamedTempFile::new()?;
        let mut command = lab("micro");
        command.args(&self.arguments).arg("--json=-");
        command.stdin(Stdio::null()).stdout(output.reopen()?);
        highwater_io::process::signal_when_orphaned(&mut command, Signal::KILL);
        let mut child = command.spawn().context("cannot start the lab again")?;
        let status = loop {
            let ended = child.try_wait()?;
            if interrupted() {
                let _ = child.kill().and_then(|()| child.wait());
                return Ok(None);
            }
            match ended {
                Some(status) => break status,
                None => std::thread::sleep(std::time::Duration::from_millis(100)),
            }
        };
        ensure!(status.success(), "it ended with {status}");
        Ok(Some(Micro {
            arguments: self.arguments.clone(),
            result: crate::results::micro::MicroResult::from_json(&std::fs::read_to_string(
                output.path(),
            )?)?,
        }))
    }
}
