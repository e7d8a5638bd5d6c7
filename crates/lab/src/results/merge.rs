//! Reads the results of a run's shards, and adds them up.

use std::collections::HashMap;
use std::fs;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::{Limit, RunResult, collected, save};
use crate::text;
use crate::units::{format_duration, format_percent};

/// Windows that have less than this share in common get a warning.
const MIN_OVERLAP: f64 = 0.95;
const MAX_NAMED_SHARDS: usize = 20;

/// The files that `inputs` name, directories opened. With no input it is `-`, for standard input.
pub fn files(inputs: &[PathBuf]) -> Result<Vec<PathBuf>> {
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

/// The results in these files, in order of shard. No shard may be there twice.
pub fn read(paths: &[&Path]) -> Result<Vec<RunResult>> {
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

pub fn merge(shards: &[RunResult]) -> Result<RunResult> {
    let [first, others @ ..] = shards else {
        bail!("there is no result to merge");
    };
    let mut merged = first.clone();
    for other in others {
        merged.merge(other)?;
    }
    name_shards_in_warnings(&mut merged, shards);
    if let Some(message) = lack_of_overlap(shards) {
        merged.generator.warn(Limit::Apart, message);
    }
    Ok(merged)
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
    if gap_s == 0.0 || overlap >= MIN_OVERLAP {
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
pub fn named(shards: &[u32]) -> String {
    let numbers: Vec<_> = shards
        .iter()
        .take(MAX_NAMED_SHARDS)
        .map(u32::to_string)
        .collect();
    let plural = if shards.len() == 1 { "" } else { "s" };
    let more = if shards.len() > MAX_NAMED_SHARDS {
        ", …"
    } else {
        ""
    };
    format!("shard{plural} {}{more}", numbers.join(", "))
}
