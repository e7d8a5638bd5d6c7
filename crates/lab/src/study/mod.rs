//! `highwater-lab study`: starts servers, runs a matrix of loads, and writes one report.
//!
//! ```text
//! source -> file -> plan -> agenda -> campaign -> (compose -> point) -> record -> summary -> text
//! ```

mod agenda;
mod campaign;
mod compose;
mod file;
mod fileset;
mod plan;
mod point;
mod programs;
mod progress;
pub mod record;
mod source;
pub mod summary;
mod template;
mod text;

use std::fs::{self, File};
use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::fs::{FlockOperation, flock};

use crate::exit::usage;
use crate::result::Machine;
use agenda::Agenda;
use campaign::Campaign;
use file::StudyFile;
use plan::{Plan, Selection};
use point::{Bench, Stage};
use record::Record;
use source::Source;

#[derive(clap::Args)]
pub struct Args {
    /// A built-in study, or a study file
    #[arg(value_name = "NAME|FILE", required_unless_present_any = ["list", "stage"])]
    study: Option<PathBuf>,
    /// Name the built-in studies
    #[arg(long, exclusive = true)]
    list: bool,
    /// Where results.json and report.html go. Runs saved there are not made again
    /// [default: NAME-results]
    #[arg(long, short, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Replace the saved runs of what is selected
    #[arg(long)]
    redo: bool,
    /// Check the study and say how long it takes, but run nothing
    #[arg(long)]
    dry_run: bool,
    #[arg(long, hide = true, exclusive = true)]
    stage: Option<Stage>,
    #[command(flatten)]
    selection: Selection,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if let Some(stage) = args.stage {
        return stage.run();
    }
    let Some(study) = &args.study else {
        return list();
    };
    let source = Source::open(study).map_err(usage)?;
    let plan = Plan::new(&source.file, &args.selection).map_err(usage)?;
    let agenda = Agenda::new(&source, &plan).map_err(usage)?;

    let out = (args.out).unwrap_or_else(|| format!("{}-results", source.name).into());
    let _lock = (!args.dry_run).then(|| claim(&out)).transpose()?;
    let mut record = resume(&out.join("results.json"), &source).map_err(usage)?;
    if args.redo {
        agenda.forget(&mut record);
    }
    agenda.check_resumable(&record).map_err(usage)?;
    agenda
        .notices
        .iter()
        .for_each(|notice| eprintln!("{notice}"));
    if args.dry_run {
        writeln!(stdout(), "{}", outlook(&agenda, &record))?;
        return Ok(ExitCode::SUCCESS);
    }
    eprintln!("{}", outlook(&agenda, &record));
    conduct(&source, &agenda, record, &out)
}

fn conduct(source: &Source, agenda: &Agenda, mut record: Record, out: &Path) -> Result<ExitCode> {
    let (results, report) = (out.join("results.json"), out.join("report.html"));
    agenda.enrol(&mut record);
    let bench = Bench::new(source.file.server_cores.map_or(1, usize::from))?;
    bench
        .notices
        .iter()
        .for_each(|notice| eprintln!("{notice}"));
    for notice in bench.notices.iter().chain(&agenda.notices) {
        if !record.notices.contains(notice) {
            record.notices.push(notice.clone());
        }
    }
    let complete = Campaign::new(&bench, &mut record, &results).run(agenda)?;
    if !record.runs.is_empty() {
        crate::report::write_study(&record, &report)?;
        write!(stdout(), "{}", text::Text(&record))?;
        eprintln!("\nWrote {} and {}", results.display(), report.display());
    }
    if bench.interrupted() {
        eprintln!("Interrupted. The same command, without --redo, goes on from here.");
    }
    Ok(ExitCode::from(u8::from(!complete)))
}

fn list() -> Result<ExitCode> {
    for (name, text) in source::built_in() {
        writeln!(stdout(), "{name:12}{}", StudyFile::parse(text)?.description)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Makes the directory, and keeps other studies out of it while the file is open.
fn claim(out: &Path) -> Result<File> {
    let dir = fs::create_dir_all(out).and_then(|()| File::open(out));
    let dir = dir.with_context(|| format!("cannot make the directory {}", out.display()))?;
    let locked = flock(&dir, FlockOperation::NonBlockingLockExclusive);
    let busy = locked == Err(rustix::io::Errno::WOULDBLOCK);
    ensure!(!busy, "another study is writing to {}", out.display());
    Ok(dir)
}

fn resume(path: &Path, source: &Source) -> Result<Record> {
    let mut record = Record {
        name: source.name.clone(),
        machine: Machine::detect(),
        ..Record::default()
    };
    if path.exists() {
        let (saved, path) = (Record::read(path)?, path.display());
        let name = &saved.name;
        ensure!(
            *name == record.name,
            "{path} holds the study {name} (use another --out)"
        );
        // The memory that a kernel reports can change from one boot to the next.
        record.machine.memory_bytes = saved.machine.memory_bytes;
        ensure!(
            saved.machine == record.machine,
            "{path} was measured on another machine or kernel (use another --out)"
        );
        record = saved;
    }
    record.description = source.file.description.clone();
    record.lab_version = env!("CARGO_PKG_VERSION").into();
    Ok(record)
}

fn outlook(agenda: &Agenda, record: &Record) -> String {
    let pending = agenda.pending(record);
    let length: Duration = pending.iter().map(|(entry, _)| entry.length()).sum();
    let length = humantime::format_duration(Duration::from_secs(length.as_secs()));
    let (left, saved) = (pending.len(), record.runs.len());
    format!("Runs to make: {left}, in {length} or more. Saved already: {saved}.")
}
