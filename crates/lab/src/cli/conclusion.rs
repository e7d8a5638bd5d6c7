//! What becomes of a result: its files, its summary, and the exit status.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};

use crate::load::{Conclusion, Requirement};
use crate::report::text::load::Summary;
use crate::results::{Limit, RunResult, collected};
use crate::terminal;
use crate::units::format_count;

impl Conclusion {
    pub fn also_require(&mut self, text: &str) -> Result<(), String> {
        let requirement: Requirement = text.parse()?;
        if self.require.iter().all(|own| own.text != requirement.text) {
            self.require.push(requirement);
        }
        Ok(())
    }

    pub fn deliver(&self, result: &RunResult) -> Result<ExitCode> {
        let written = self.files.write(result);
        // The summary may be all that is left of the run.
        let mut text = if self.quiet && written.is_ok() {
            String::new()
        } else {
            Summary(result).to_string()
        };
        let is_whole = result.shards.len() == result.shard_count as usize;
        let mut all_hold = true;
        if is_whole {
            for verdict in self.require.iter().map(|one| one.judge(result)) {
                all_hold &= verdict.holds;
                if !(self.quiet && verdict.holds) {
                    text += &(verdict.line + "\n");
                }
            }
            if result.interrupted && !self.require.is_empty() {
                all_hold = false;
                text += "The run was interrupted, so it does not pass.\n";
            }
        } else if !self.require.is_empty() {
            text += "This is one shard, so --require is left to `merge`.\n";
        }
        let printed = if self.quiet || self.files.use_stdout() {
            tell(&text);
            Ok(())
        } else {
            terminal::print(&text).context("cannot write the summary")
        };
        written.and(printed)?;

        if self.require.is_empty() && result.scheduled > 0 && result.outcomes.replies() == 0 {
            let reason = result.failure_samples.first();
            let reason = reason.map_or("every request timed out", String::as_str);
            let url = result.urls.first().map_or("", |url| url.url.as_str());
            let origin = url.parse().map(|url: crate::workload::Url| url.origin);
            let origin = origin.map_or("the server".into(), |origin| origin.to_string());
            bail!("no reply from {origin}: {reason}");
        }
        Ok(if all_hold {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }

    /// For a shard of a scheduler's, which would end the other shards if this one failed.
    pub(super) fn deliver_to_scheduler(&self, result: &RunResult) -> Result<ExitCode> {
        // mpirun gives its ranks a terminal, and would mix their JSON.
        let is_mixed = self.files.json_uses_stdout() && io::stdout().is_terminal();
        let printed = match is_mixed || !self.files.use_stdout() {
            true => collected::print(result).context("cannot write the result"),
            false => Ok(()),
        };
        match is_mixed {
            true => self.files.without_json().write(result)?,
            false => self.files.write(result)?,
        }
        printed?;
        if !self.quiet {
            let [good, all] = [result.outcomes.good, result.scheduled].map(format_count);
            say(result, &format!("{good} of {all} requests were good."));
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// For when no summary says it.
pub fn warn_of_late_start(result: &RunResult) {
    let mut warnings = result.generator.warnings.iter();
    if let Some(late) = warnings.find(|warning| warning.limit == Limit::LateStart) {
        say(result, &format!("started late. {}", late.message));
    }
}

/// In one write, so that the shards' lines do not mix.
fn say(result: &RunResult, text: &str) {
    let (index, count) = (result.shards[0], result.shard_count);
    tell(&format!("Shard {index}/{count}: {text}\n"));
}

/// A log on a full disk is no reason to lose a run.
fn tell(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}
