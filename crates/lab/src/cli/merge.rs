//! `merge`: the shards of one run as one result, on which `--require` is judged.

use std::collections::HashMap;
use std::fs;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::load::Conclusion;
use crate::load::flags::{self, Flag};
use crate::results::{Limit, RunResult, collected, save};
use crate::units::{format_duration, format_percent};
use crate::{exit, text};

/// The flags that may differ from shard to shard, since they do not change what is offered.
#[rustfmt::skip]
const OWN_FLAGS: &[&str] = &[
    "shard", "start-at", "threads", "driver", "source", "connect-to", "unix-socket", "ca", "probe",
    "json", "csv", "hgrm", "require", "quiet", "latency",
];
/// Windows that have less than this share in common get a warning.
const ENOUGH_OVERLAP: f64 = 0.95;
const MOST_NAMED: usize = 20;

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
    let files = files(&args.inputs).map_err(exit::usage)?;
    let paths: Vec<_> = files.iter().map(PathBuf::as_path).collect();
    args.conclusion.files.check(&paths).map_err(exit::usage)?;
    let shards = read(&paths).map_err(exit::usage)?;
    let merged = merge(&shards).map_err(exit::usage)?;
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

fn files(inputs: &[PathBuf]) -> Result<Vec<PathBuf>> {
    if inputs.is_empty() {
        ensure!(
            !io::stdin().is_terminal(),
            "name the shards' files, or pipe their output in"
        );
        return Ok(vec!["-".into()]);
    }
    let mut files = Vec::new();
    for input in inputs {
        if !input.is_dir() {
            files.push(input.clone());
            continue;
        }
        let entries =
            fs::read_dir(input).with_context(|| format!("cannot read {}", input.display()))?;
        let paths = entries.flatten().map(|entry| entry.path());
        files.extend(paths.filter(|path| path.is_file()));
    }
    files.sort();
    Ok(files)
}

fn read(paths: &[&Path]) -> Result<Vec<RunResult>> {
    let (mut shards, mut origins) = (Vec::new(), HashMap::new());
    for path in paths {
        let (name, read) = match save::is_stdout(path) {
            true => ("standard input".into(), text::read_bytes(io::stdin())),
            false => (
                path.display().to_string(),
                fs::File::open(path).and_then(text::read_bytes),
            ),
        };
        let found = (read.map_err(anyhow::Error::from))
            .and_then(|bytes| collected::find(&String::from_utf8_lossy(&bytes)))
            .with_context(|| format!("cannot read {name}"))?;
        if found.is_empty() {
            eprintln!("Note: {name} holds no result of `load`");
        }
        for shard in &found {
            let count = shard.shard_count;
            let in_range =
                count <= u16::MAX.into() && shard.shards.iter().all(|&index| index < count);
            ensure!(
                in_range && !shard.shards.is_empty(),
                "in {name}, a result's `shards` do not fit its `shard_count`"
            );
            for &index in &shard.shards {
                match origins.insert((index, count), name.clone()) {
                    Some(earlier) if earlier != name => {
                        bail!("shard {index}/{count} is there twice: in {earlier} and in {name}")
                    }
                    Some(_) => bail!("shard {index}/{count} is there twice in {name}"),
                    None => {}
                }
            }
        }
        shards.extend(found);
    }
    shards.sort_by(|a, b| a.shards.cmp(&b.shards));
    Ok(shards)
}

fn merge(shards: &[RunResult]) -> Result<RunResult> {
    let [first, others @ ..] = shards else {
        bail!("there is no result to merge");
    };
    let mut merged = first.clone();
    for other in others {
        check_flags(first, other)?;
        merged.merge(other)?;
    }
    name_shards_in_warnings(&mut merged, shards);
    if let Some(message) = lack_of_overlap(shards) {
        merged.generator.warn(Limit::Apart, message);
    }
    Ok(merged)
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

fn name_shards_in_warnings(merged: &mut RunResult, shards: &[RunResult]) {
    for warning in &mut merged.generator.warnings {
        let warned = shards.iter().filter(|shard| {
            let mut warnings = shard.generator.warnings.iter();
            shard.shards.len() == 1 && warnings.any(|own| own.limit == warning.limit)
        });
        let warned: Vec<_> = warned.map(|shard| shard.shards[0]).collect();
        if !warned.is_empty() {
            warning.message = format!("In {}: {}", named(&warned), warning.message);
        }
    }
}

fn lack_of_overlap(shards: &[RunResult]) -> Option<String> {
    let by_start = |a: &&RunResult, b: &&RunResult| a.started_at_s.total_cmp(&b.started_at_s);
    let (first, last) = (
        shards.iter().min_by(by_start)?,
        shards.iter().max_by(by_start)?,
    );
    let gap_s = last.started_at_s - first.started_at_s;
    let overlap = 1.0 - gap_s / first.duration_s;
    if gap_s == 0.0 || overlap >= ENOUGH_OVERLAP {
        return None;
    }
    let extent = match overlap > 0.0 {
        true => format!("overlap by only {}", format_percent(overlap)),
        false => "do not overlap".into(),
    };
    Some(format!(
        "The shards' windows {extent}: {} began {} after {}. The server never had the whole load \
         for the whole time. Give a common --start-at.",
        named(&last.shards),
        format_duration(Duration::try_from_secs_f64(gap_s).unwrap_or_default()),
        named(&first.shards),
    ))
}

/// Such as `shard 2` or `shards 0, 3`.
fn named(shards: &[u32]) -> String {
    let numbers: Vec<_> = shards.iter().take(MOST_NAMED).map(u32::to_string).collect();
    let plural = if shards.len() == 1 { "" } else { "s" };
    let more = if shards.len() > MOST_NAMED {
        ", …"
    } else {
        ""
    };
    format!("shard{plural} {}{more}", numbers.join(", "))
}
