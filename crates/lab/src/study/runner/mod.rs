//! One invocation of a study: checks it, loads its saved runs, and makes the missing ones.

mod batch;
mod execute;
mod micro;
mod progress;
mod queue;

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::fs::{FlockOperation, flock};

use super::plan::Plan;
use super::spec::{Profile, Source};
use super::testbed::{Testbed, interrupted};
use crate::results::Machine;
use crate::results::study::{Contender, StudyResult};
use crate::stats::median;
use crate::terminal::say;
use crate::units::format_duration;
use batch::Batch;
use execute::Runner;
use micro::Benchmarks;
use queue::RunQueue;

const DILATION: &str = "Slowing: ";
const FIRST_LOOK: &str = "This is only a first look: --quick makes few and short runs. Run the \
    study without --quick before you rely on a figure or a verdict.";
const RESULTS: &str = "results.json";

pub struct Study<'a> {
    source: &'a Source,
    queue: RunQueue<'a>,
    plan: &'a Plan<'a>,
    benchmarks: Option<Benchmarks>,
    pub record: StudyResult,
    pub out: &'a Path,
    lock: Option<File>,
}

impl<'a> Study<'a> {
    /// Finds every mistake that can be found before a server starts.
    pub fn new(source: &'a Source, plan: &'a Plan<'a>, out: &'a Path) -> Result<Self> {
        plan.profile.check_findings(source)?;
        let mut queue = RunQueue::new(source, plan)?;
        (queue.notices).extend((plan.profile == Profile::Quick).then(|| FIRST_LOOK.into()));
        let benchmarks =
            (plan.runs_micro).then(|| Benchmarks::new(&source.file.micro, plan.profile));
        Ok(Self {
            source,
            queue,
            plan,
            benchmarks: benchmarks.transpose()?,
            record: StudyResult::default(),
            out,
            lock: None,
        })
    }

    /// Creates the output directory, and locks it against other studies.
    pub fn lock(&mut self) -> Result<()> {
        let out = self.out;
        let dir = fs::create_dir_all(out).and_then(|()| File::open(out));
        let dir = dir.with_context(|| format!("cannot make the directory {}", out.display()))?;
        let locked = flock(&dir, FlockOperation::NonBlockingLockExclusive);
        let busy = locked == Err(rustix::io::Errno::WOULDBLOCK);
        ensure!(!busy, "another study is writing to {}", out.display());
        self.lock = Some(dir);
        Ok(())
    }

    /// Loads what an earlier invocation saved.
    pub fn resume(&mut self, redo: bool) -> Result<()> {
        self.record = saved_or_new(&self.out.join(RESULTS), self.source)?;
        if redo {
            self.queue.forget(&mut self.record);
            self.record.micro.take_if(|_| self.benchmarks.is_some());
        }
        (self.benchmarks).take_if(|wanted| wanted.are_in(&self.record));
        self.queue.check_resumable(&self.record)
    }

    pub fn notices(&self) -> &[String] {
        &self.queue.notices
    }

    pub fn estimate(&self) -> String {
        let rounds = self.queue.pending(&self.record).into_iter();
        let pending = Vec::from_iter(rounds.flat_map(|round| round.split(&self.record)));
        let length: Duration = pending.iter().map(Batch::length).sum();
        let length = humantime::format_duration(Duration::from_secs(length.as_secs()));
        let (left, saved) = (
            pending.iter().map(|it| it.cells.len()).sum::<usize>(),
            self.record.runs.len(),
        );
        let micro = (self.benchmarks.as_ref()).map_or("", |_| " Then the kernel benchmarks.");
        let budget = (!self.plan.budget.is_zero()).then(|| {
            let budget = humantime::format_duration(self.plan.budget);
            format!(" What is undecided is repeated, for up to {budget} in all.")
        });
        let budget = budget.unwrap_or_default();
        format!("Runs to make: {left}, in {length} or more. Saved already: {saved}.{budget}{micro}")
    }

    /// Makes the missing runs. Returns whether all succeeded.
    pub fn run(&mut self) -> Result<bool> {
        let (record, path) = (&mut self.record, self.out.join(RESULTS));
        self.queue.register(record);
        let cores = self.plan.workloads.iter();
        let testbed = Testbed::new(cores.map(|workload| workload.server_cores))?;
        (testbed.notices.iter()).for_each(|notice| say!("{notice}"));
        if self.plan.profile == Profile::Full && record.runs.iter().all(|run| self.queue.has(run)) {
            record.notices.retain(|old| old != FIRST_LOOK);
        }
        for notice in testbed.notices.iter().chain(&self.queue.notices) {
            if !record.notices.contains(notice) {
                record.notices.push(notice.clone());
            }
        }
        let outcome = Runner::new(&testbed, record, &path).run(&self.queue);
        // The runner stops at the first run that it cannot save, so try once more to save that run.
        let mut complete = outcome.or_else(|error| record.write(&path).and(Err(error)))?;
        if let Some(benchmarks) = self.benchmarks.as_ref().filter(|_| !interrupted()) {
            record.notices.retain(|old| !old.starts_with("micro: "));
            record.micro = benchmarks.run(interrupted).unwrap_or_else(|error| {
                let notice = format!("micro: failed: {error:#}");
                say!("{notice}");
                record.notices.push(notice);
                None
            });
            let notices = record.micro.iter().flat_map(|micro| &micro.result.notices);
            (record.notices).extend(notices.map(|notice| format!("micro: {notice}")));
            complete &= record.micro.is_some();
        }
        record.notices.retain(|old| !old.starts_with(DILATION));
        let notices = dilation_notices(record);
        record.notices.extend(notices);
        // Even with no new run, the findings may have been edited.
        if record.has_measurements() {
            record.write(&path)?;
        }
        Ok(complete)
    }
}

/// Names the contenders that did not get their share, and those that got it only in long slices.
fn dilation_notices(record: &StudyResult) -> Vec<String> {
    const LONG_SLICE_S: f64 = 2e-3;
    let (mut missed, mut bursty) = (Vec::new(), Vec::new());
    for Contender { name, .. } in &record.contenders {
        let runs = record.runs.iter().filter(|run| run.contender == *name);
        let slowed: Vec<_> = runs.filter_map(|run| run.measured.dilation).collect();
        if let count @ 1.. = slowed.iter().filter(|it| !it.as_asked).count() {
            missed.push(format!("{name} in {count} of {} runs", slowed.len()));
        }
        let slice_s = median(&Vec::from_iter(slowed.iter().map(|it| it.slice_s)));
        if let Some(slice_s) = slice_s.filter(|&it| it > LONG_SLICE_S) {
            bursty.push(format!(
                "{name} ({})",
                format_duration(Duration::from_secs_f64(slice_s))
            ));
        }
    }
    let notices = [
        (
            missed,
            "these did not get their cpu_share, perhaps because something else used the core",
        ),
        (
            bursty,
            "these have many threads or long system calls, so they got their cpu_share in bursts",
        ),
    ];
    let notices = notices.into_iter().filter(|(names, _)| !names.is_empty());
    (notices.map(|(names, what)| format!("{DILATION}{what}: {}.", names.join(", ")))).collect()
}

fn saved_or_new(path: &Path, source: &Source) -> Result<StudyResult> {
    let mut record = StudyResult {
        name: source.name.clone(),
        machine: Machine::detect(),
        ..StudyResult::default()
    };
    if path.exists() {
        let (saved, path) = (StudyResult::read(path)?, path.display());
        let name = &saved.name;
        ensure!(
            *name == record.name,
            "{path} holds the study {name} (use another --output)"
        );
        // The memory that a kernel reports can change from one boot to the next.
        record.machine.memory_bytes = saved.machine.memory_bytes;
        ensure!(
            saved.machine == record.machine,
            "{path} was measured on another machine or kernel (use another --output)"
        );
        record = saved;
    }
    record.description = source.file.description.clone();
    record.findings = source.file.findings.clone();
    record.figures = source.file.figures.clone();
    record.lab_version = env!("CARGO_PKG_VERSION").into();
    Ok(record)
}
