//! `highwater tune`.

use std::io::Write;
use std::process::ExitCode;

use anyhow::anyhow;

use super::{BAD_USAGE, FAILED, fail};
use crate::admin::Tunables;
use crate::admin::client::{self, TuneOutcome};
use crate::config::{Address, values};

#[derive(clap::Args)]
pub struct Args {
    /// accept-count=auto|0|N, order=ready|fifo|lifo|srpt or target-delay=TIME; with none, the
    /// settings in force are shown
    #[arg(value_name = "KEY=VALUE", value_parser = setting)]
    settings: Vec<(String, String)>,
    /// The address that the server was given with --admin
    #[arg(long, value_name = "ADDR", value_parser = values::admin_address)]
    admin: Address,
}

impl Args {
    pub fn run(self) -> ExitCode {
        let mut changes = Tunables::new();
        for (key, value) in self.settings {
            if changes.insert(key.clone(), value).is_some() {
                return fail(BAD_USAGE, &anyhow!("{key:?} is given twice"));
            }
        }
        match client::tune(&self.admin, &changes) {
            Ok(TuneOutcome::InForce(settings)) => {
                for (key, value) in settings {
                    // The change is made, whether or not anyone reads this.
                    let _ = writeln!(
                        std::io::stdout(),
                        "{}={}",
                        key.escape_debug(),
                        value.escape_debug()
                    );
                }
                ExitCode::SUCCESS
            }
            Ok(TuneOutcome::Refused(reason)) => fail(BAD_USAGE, &anyhow!(reason)),
            Err(error) => fail(FAILED, &error),
        }
    }
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text
        .split_once('=')
        .ok_or("give KEY=VALUE, such as accept-count=25")?;
    Ok((key.into(), value.into()))
}
