//! The command line: picks a subcommand, and turns its outcome into an exit status.

mod admin;
mod dispatch;
mod serve;
mod tls;
mod tune;
mod values;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{Parser, Subcommand};

use crate::observe::notice;
use crate::supervisor;

const FAILED: u8 = 1;
const BAD_USAGE: u8 = 2;

/// A web server that holds its peak when it is offered more than it can serve
#[derive(Parser)]
#[command(name = "highwater", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the files of a directory
    Serve(Box<serve::Args>),
    /// Change a running server's dispatch settings, through its admin interface
    Tune(tune::Args),
}

pub fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return usage_error(&error),
    };
    match cli.command {
        Command::Tune(args) => args.run(),
        Command::Serve(args) => match args.into_request() {
            Ok(request) => {
                carry_out(request).map_or_else(|error| fail(FAILED, &error), |()| ExitCode::SUCCESS)
            }
            Err(error) => fail(BAD_USAGE, &error),
        },
    }
}

fn carry_out(request: serve::Request) -> anyhow::Result<()> {
    match request {
        serve::Request::Serve(config) => supervisor::run(*config),
        serve::Request::Print(text) => Ok(io::stdout().write_all(text.as_bytes())?),
    }
}

fn fail(status: u8, error: &anyhow::Error) -> ExitCode {
    notice::print(format_args!("{error:#}"));
    ExitCode::from(status)
}

/// Gives clap's complaint and its suggestion on one line, without the usage text.
fn usage_error(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    let text = error.render().to_string();
    let lines: Vec<&str> = text
        .lines()
        .map(str::trim)
        .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"))
        .filter(|line| !line.is_empty())
        .collect();
    let line = lines.join(" ").replace(" tip:", ";");
    notice::print(format_args!("{}", line.trim_start_matches("error: ")));
    ExitCode::from(BAD_USAGE)
}
