//! The command line: picks a subcommand, and turns its outcome into an exit status.

mod proxy;
mod reload;
mod serve;
mod tune;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};

use crate::config::values::{self, ListenOn};
use crate::config::{self, Config, Opener, SettingError, Settings, Sites, file};
use crate::telemetry::error_log;
use crate::{supervisor, tls};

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
    /// Stand in front of an application, and keep it from being overloaded
    #[command(mut_arg("cache", |flag| flag.hide(true)))]
    #[command(mut_arg("cache_size", |flag| flag.hide(true)))]
    Proxy(Box<proxy::Args>),
    /// Serve the sites of a configuration file
    Run(FileArgs),
    /// Validate a configuration file, and bind nothing
    Check(FileArgs),
    /// Have a running server read its configuration again, and report whether it was taken
    Reload(reload::Args),
    /// Change a running server's dispatch settings, through its admin interface
    Tune(tune::Args),
    #[command(hide = true)]
    Manuals(highwater_manual::Args),
}

#[derive(clap::Args)]
struct FileArgs {
    /// A TOML file of listeners, sites and routes
    file: PathBuf,
}

// The flags that `serve` and `proxy` share.
#[derive(clap::Args)]
struct ServerArgs {
    /// Where to listen: IP:PORT, [IPv6]:PORT, PORT (loopback), :PORT (every interface) or
    /// unix:PATH; repeatable [default: 8080]
    #[arg(long, value_name = "ADDR", value_parser = values::listen)]
    listen: Vec<ListenOn>,
    /// Print the dispatch settings that would be in force, and exit
    #[arg(long)]
    print_config: bool,
    #[command(flatten)]
    settings: Settings,
}

impl ServerArgs {
    fn into_request(self, sites: Sites, opener: &Opener) -> anyhow::Result<Request> {
        let listen = self.listen.into_iter().flat_map(|on| on.0).collect();
        let config = self.settings.into_config(listen, sites, opener);
        let config = config.map_err(SettingError::with_flags)?;
        tls::warn(&config.sites);
        Ok(match self.print_config {
            true => Request::Print(config::describe(
                &config.dispatch,
                config.files.cache_bytes > 0,
            )),
            false => Request::Serve(Box::new(config)),
        })
    }
}

/// What a valid command asks for.
enum Request {
    Serve(Box<Config>),
    Print(String),
}

pub fn main() -> ExitCode {
    let status = run();
    error_log::flush();
    status
}

fn run() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return usage_error(&error),
    };
    let command = match cli.command {
        Command::Reload(args) => return args.run(),
        Command::Tune(args) => return args.run(),
        Command::Manuals(args) => {
            let written = args.write(Cli::command());
            return written.map_or_else(|error| fail(FAILED, &error), |()| ExitCode::SUCCESS);
        }
        command => command,
    };
    // In an upgrade, the configuration may need the predecessor's file broker.
    let (predecessor, inheritance) = match supervisor::inherit() {
        Ok(inherited) => inherited,
        Err(error) => return fail(FAILED, &error.context("cannot take over")),
    };
    let request = interpret(command, &inheritance.opener());
    let carry_out = |request| match request {
        Request::Serve(config) => {
            supervisor::run(*config, configure_again, predecessor, inheritance)
        }
        Request::Print(text) => Ok(io::stdout().write_all(text.as_bytes())?),
    };
    match request.map(carry_out) {
        Ok(Ok(())) => ExitCode::SUCCESS,
        Ok(Err(error)) => fail(FAILED, &error),
        Err(error) => fail(BAD_USAGE, &error),
    }
}

fn interpret(command: Command, opener: &Opener) -> anyhow::Result<Request> {
    match command {
        Command::Reload(_) | Command::Tune(_) | Command::Manuals(_) => {
            unreachable!("it needs no configuration")
        }
        Command::Serve(args) => args.into_request(opener),
        Command::Proxy(args) => args.into_request(opener),
        Command::Run(args) => {
            load(&args.file, opener).map(|config| Request::Serve(Box::new(config)))
        }
        Command::Check(args) => {
            load(&args.file, opener).map(|config| Request::Print(summary(&args.file, &config)))
        }
    }
}

fn load(path: &Path, opener: &Opener) -> anyhow::Result<Config> {
    let config = file::load(path, opener)?;
    tls::warn(&config.sites);
    Ok(config)
}

/// What `check` prints for a valid file.
fn summary(path: &Path, config: &Config) -> String {
    let count = |count, what| format!("{count} {what}{}", if count == 1 { "" } else { "s" });
    format!(
        "{} is valid: {}, {}\n",
        path.display(),
        count(config.sites.all().len(), "site"),
        count(config.sites.routes().count(), "route")
    )
}

/// For a reload: interprets the same command line again, with the files as they are now.
fn configure_again(opener: &Opener) -> anyhow::Result<Config> {
    match interpret(Cli::try_parse()?.command, opener)? {
        Request::Serve(config) => Ok(*config),
        Request::Print(_) => unreachable!("this command started a server"),
    }
}

fn fail(status: u8, error: &anyhow::Error) -> ExitCode {
    error_log::post(format!("{error:#}"));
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
    error_log::post(line.trim_start_matches("error: ").into());
    ExitCode::from(BAD_USAGE)
}
