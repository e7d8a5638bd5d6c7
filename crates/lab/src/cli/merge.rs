//! `merge`: the shards of one run as one result, on which `--require` is judged.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};

use crate::exit;
use crate::load::Conclusion;
use crate::load::flags::{self, Flag};
use crate::results::RunResult;
use crate::results::merge::{self, named};

/// The flags that may differ from shard to shard, since they do not change what is offered.
#[rustfmt::skip]
const OWN_FLAGS: &[&str] = &[
    "shard", "start-at", "threads", "driver", "source", "connect-to", "unix-socket", "ca", "probe",
    "json", "csv", "hgrm", "require", "quiet", "latency",
];
#[derive(clap::Args)]
pub struct Args {
    /// Each shard's --json, or their collected output, or a directory of such files
    /// [default: standard input]
    #[arg(value_name = "FILE")]
    inputs: Vec<PathBuf>,
    #[command(flatten)]
    conclusion: Conclusion,
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    let files = merge::files(&args.inputs).map_err(exit::usage)?;
    let paths: Vec<_> = files.iter().map(PathBuf::as_path).collect();
    args.conclusion.files.check(&paths).map_err(exit::usage)?;
    let shards = merge::read(&paths).map_err(exit::usage)?;
    for other in shards.iter().skip(1) {
        check_flags(&shards[0], other).map_err(exit::usage)?;
    }
    let merged = merge::merge(&shards).map_err(exit::usage)?;
    for shard in &shards {
        let flags = flags_of(shard).into_iter();
        let required = flags.filter(|flag| flag.is_any(&["require"]));
        for text in required.flat_map(|flag| flag.values) {
            args.conclusion.also_require(&text).map_err(exit::usage)?;
        }
    }

    let all = 0..merged.shard_count;
    let missing: Vec<_> = all.filter(|index| !merged.shards.contains(index)).collect();
    if !missing.is_empty() {
        args.conclusion.require.clear();
    }
    if args.conclusion.quiet {
        for warning in &merged.generator.warnings {
            eprintln!("{}", warning.message);
        }
    }
    let status = args.conclusion.deliver(&merged);
    ensure!(
        missing.is_empty(),
        "missing {} of {}: this is only a part of the run, and no requirement was judged",
        named(&missing),
        merged.shard_count
    );
    status
}

fn flags_of(result: &RunResult) -> Vec<Flag> {
    flags::of(result.command.get(1..).unwrap_or_default())
}

fn check_flags(a: &RunResult, b: &RunResult) -> Result<()> {
    let [ours, theirs] = [a, b].map(|result| {
        let mut flags = flags_of(result);
        flags.retain(|flag| !flag.is_any(OWN_FLAGS));
        flags
    });
    for name in ours.iter().chain(&theirs).map(|flag| &flag.name) {
        let [ours, theirs] = [&ours, &theirs].map(|flags| {
            let flag = flags.iter().find(|flag| flag.name == *name);
            let absent = || format!("no --{}", name.as_deref().unwrap_or_default());
            flag.map_or_else(absent, |flag| flag.words().join(" "))
        });
        if ours != theirs {
            let [a, b] = [a, b].map(|result| named(&result.shards));
            let [ours, theirs] = [ours, theirs].map(|text| crate::terminal::printable(&text));
            return Err(anyhow!(
                "the results are of different runs: {a} has {ours}, and {b} has {theirs}"
            ));
        }
    }
    Ok(())
}
