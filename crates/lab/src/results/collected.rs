//! Results within the output that a scheduler collects from its shards.
//!
//! Schedulers mix their tasks' lines, put labels before them, and break long ones. So a shard
//! prints its result compressed, in short lines that each say whose and which they are:
//! `highwater-result:ID:PART/PARTS:BASE64`.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;

use crate::results::{self, RunResult};
use crate::terminal;

const MARK: &str = "highwater-result:";
/// In base64, well under the 1,024 bytes at which Slurm breaks a line.
const BYTES_PER_LINE: usize = 600;
/// mpirun forwards 4 KiB at a time, lines or not. A pause lets it take each line by itself.
const PAUSE: Duration = Duration::from_millis(5);
const MAX_RESULT_BYTES: u64 = 256 << 20;

pub fn print(result: &RunResult) -> Result<()> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(result.to_json()?.as_bytes())?;
    let packed = encoder.finish()?;
    // The random part tells two runs of one shard apart.
    let id = format!("{}-{:08x}", result.shards[0], rand::random::<u32>());
    let parts = packed.chunks(BYTES_PER_LINE);
    let count = parts.len();
    for (index, part) in parts.enumerate() {
        let (number, text) = (index + 1, STANDARD.encode(part));
        terminal::print(&format!("{MARK}{id}:{number}/{count}:{text}\n"))?;
        thread::sleep(PAUSE);
    }
    Ok(())
}

/// Every result in a text, as such lines or as JSON. Whatever is between them is passed over.
pub fn find(text: &str) -> Result<Vec<RunResult>> {
    let mut results = documents(text)?;
    let mut parts = BTreeMap::<_, Vec<_>>::new();
    for (id, part) in text.split(MARK).skip(1).filter_map(part) {
        parts.entry(id).or_default().push(part);
    }
    for (id, parts) in parts {
        let shard = id.split('-').next().unwrap_or(id).escape_debug();
        let damaged = || format!("the output of shard {shard} is damaged");
        results.extend(unpack(parts).with_context(damaged)?);
    }
    Ok(results)
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Part<'a> {
    number: usize,
    count: usize,
    text: &'a str,
}

fn part(after_mark: &str) -> Option<(&str, Part<'_>)> {
    let (id, rest) = after_mark.lines().next()?.split_once(':')?;
    let (place, rest) = rest.split_once(':')?;
    let (number, count) = place.split_once('/')?;
    let mut texts = rest.split(|c: char| !c.is_ascii_alphanumeric() && !"+/=".contains(c));
    let part = Part {
        number: number.parse().ok()?,
        count: count.parse().ok()?,
        text: texts.next()?,
    };
    Some((id, part))
}

/// Gives the result twice if its lines were there twice, so that `merge` reports the duplicate.
fn unpack(mut parts: Vec<Part>) -> Result<Vec<RunResult>> {
    parts.sort();
    let lines = parts.len();
    parts.dedup();
    let (found, count) = (parts.len(), parts[0].count);
    ensure!(found == count, "it has {found} of its {count} lines");
    let mut packed = Vec::new();
    for part in parts {
        STANDARD.decode_vec(part.text, &mut packed)?;
    }
    let json = io::read_to_string(GzDecoder::new(&packed[..]).take(MAX_RESULT_BYTES))?;
    let copies = (lines / count).min(2);
    Ok(vec![RunResult::from_json(&json)?; copies])
}

/// The JSON objects that are results of `load`.
fn documents(text: &str) -> Result<Vec<RunResult>> {
    let (mut results, mut rest) = (Vec::new(), text);
    while let Some(start) = rest.find('{') {
        rest = &rest[start..];
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<serde_json::Value>();
        let length = match values.next() {
            Some(Ok(value)) => {
                if value["format"] == results::FORMAT {
                    results.push(RunResult::from_json(&rest[..values.byte_offset()])?);
                }
                values.byte_offset()
            }
            Some(Err(error)) if begins_a_result(rest) => {
                return Err(error).context(
                    "a JSON result is cut short, or mixed with other output (where shards share \
                     their output, leave out --json -)",
                );
            }
            _ => 1,
        };
        rest = &rest[length..];
    }
    Ok(results)
}

fn begins_a_result(text: &str) -> bool {
    let mut lines = text.lines().take(2);
    lines.any(|line| line.contains(&format!("\"{}\"", results::FORMAT)))
}
