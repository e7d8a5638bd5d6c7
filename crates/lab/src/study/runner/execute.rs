//! Makes a study's runs in an interleaved order, and saves the result after each.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};

use super::batch::{self, Batch};
use super::progress::Progress;
use super::queue::{Cell, RunQueue};
use crate::analysis::curve::Step;
use crate::fileset::Recipe;
use crate::results::Outcomes;
use crate::results::study::{Capacity, Crash, Journal, Measured, Run, StudyResult};
use crate::stats::MedianRange;
use crate::study::plan::{FileSet, LoadSpec, Location, RunSpec};
use crate::study::testbed::job::{Crashed, Job};
use crate::study::testbed::{Testbed, interrupted};
use crate::terminal::say;
use crate::units::format_rate;

/// Every rate of a case rests on its capacity, so one disturbed run must not set it.
const CAPACITY_RUNS: u32 = 3;

/// The share of its capacity at which a server counts as unloaded.
const UNLOADED: f64 = 0.05;

pub struct Runner<'a> {
    testbed: &'a Testbed,
    record: &'a mut StudyResult,
    path: &'a Path,
    progress: Progress,
    /// The file sets written so far, each in a directory named for its index.
    written: Vec<(FileSet, Option<Recipe>)>,
    jobs: u32,
    /// The [`failure_prefix`] of each contender and case that failed, and is not tried again.
    failed: Vec<String>,
    /// See [`Run::start`].
    start: u32,
}

impl<'a> Runner<'a> {
    pub fn new(testbed: &'a Testbed, record: &'a mut StudyResult, path: &'a Path) -> Self {
        Self {
            start: record
                .runs
                .iter()
                .map(|run| run.start + 1)
                .max()
                .unwrap_or(0),
            testbed,
            record,
            path,
            progress: Progress::new(),
            written: Vec::new(),
            jobs: 0,
            failed: Vec::new(),
        }
    }

    /// Returns whether every run succeeded. A failure skips only that contender in that case.
    pub fn run(mut self, queue: &RunQueue) -> Result<bool> {
        let earlier = (self.record.crashes.iter()).filter(|crash| queue.has_crash(crash));
        for Crash {
            case,
            contender,
            reason,
        } in earlier
        {
            say!("{contender}: failed in {case}: {reason}\nThat is saved: --redo tries it again.");
        }
        let finished = self.run_pending(queue)?;
        let passed = self.note_soaks(queue);
        let crashed = (self.record.crashes.iter()).any(|crash| queue.has_crash(crash));
        Ok(finished && passed && !crashed && self.failed.is_empty())
    }

    /// Makes the plan's repeats, and then more while the queue asks for them. Returns whether it
    /// came to the end without an interruption.
    fn run_pending(&mut self, queue: &RunQueue) -> Result<bool> {
        let (mut pending, mut is_extra) = (queue.pending(self.record), false);
        let mut journal = Journal::default();
        loop {
            let saved = self.record.runs.len();
            self.progress
                .add(pending.iter().map(|it| it.cells.len()).sum());
            for round in pending {
                // How many contenders fit on the cores depends on the rate.
                let calibrated = self.calibrate(queue, &round);
                for batch in round.split(self.record) {
                    if !interrupted() {
                        self.run_batch(batch, &calibrated);
                        journal.write(self.record, self.path)?;
                    }
                }
            }
            if interrupted() {
                return Ok(false);
            }
            pending = queue.extra(self.record, |cell| {
                self.failed.contains(&failure_prefix(cell))
            })?;
            if pending.is_empty() || (is_extra && self.record.runs.len() == saved) {
                return Ok(true);
            }
            is_extra = true;
        }
    }

    fn run_batch(&mut self, Batch { mut cells, repeat }: Batch, calibrated: &Result<()>) {
        let (began, planned) = (Instant::now(), cells.len());
        cells.retain(|cell| !self.failed.contains(&failure_prefix(cell)));
        (cells.len()..planned).for_each(|_| self.progress.advance());
        // Only the text is kept: a crash in calibrating is the reference server's, not these contenders'.
        let fail_all =
            |error: &anyhow::Error| cells.iter().map(|_| Err(anyhow!("{error:#}"))).collect();
        let runs = match calibrated {
            Ok(()) => self
                .make_runs(&cells, repeat)
                .unwrap_or_else(|error| fail_all(&error)),
            Err(error) => fail_all(error),
        };
        for (cell, run) in cells.iter().zip(runs) {
            let prefix = failure_prefix(cell);
            if run.is_err() && interrupted() {
                continue;
            }
            (self.record.notices).retain(|notice| !notice.starts_with(&prefix));
            match run {
                Ok(mut run) => {
                    run.elapsed_s = began.elapsed().as_secs_f64() / cells.len() as f64;
                    self.progress.finish(&run);
                    self.record.runs.push(run);
                }
                Err(error) => {
                    let reason = format!("{error:#}");
                    self.progress.say(&format!("{prefix}{reason}"));
                    self.record.notices.push(format!("{prefix}{reason}"));
                    self.record
                        .crashes
                        .extend(error.is::<Crashed>().then(|| Crash {
                            case: cell.spec.workload.case.clone(),
                            contender: cell.spec.contender.name.clone(),
                            reason,
                        }));
                    self.failed.push(prefix);
                }
            }
            self.progress.advance();
        }
    }

    /// Whether each selected soak passed. A saved one counts too, so that starting again does not
    /// turn a failure into a success.
    fn note_soaks(&mut self, queue: &RunQueue) -> bool {
        let mut passed = true;
        for run in self.record.runs.iter().filter(|run| queue.has(run)) {
            if let Some((result, notice)) = run.measured.soak.as_ref().zip(run.soak_notice()) {
                self.progress.say(&notice);
                if !self.record.notices.contains(&notice) {
                    self.record.notices.push(notice);
                }
                passed &= result.faults.is_empty();
            }
        }
        passed
    }

    fn make_runs(&mut self, cells: &[&Cell], repeat: u32) -> Result<Vec<Result<Run>>> {
        let (mut specs, mut runs) = (Vec::new(), Vec::new());
        for cell in cells {
            let (spec, rate) = cell.resolve(self.record).context("no capacity")?;
            runs.push(Run {
                case: spec.workload.case.clone(),
                rate,
                contender: spec.contender.name.clone(),
                repeat,
                start: self.start,
                beside: cells.len() as u32 - 1,
                fingerprint: spec.fingerprint()?,
                ..Run::default()
            });
            specs.push(RunSpec { repeat, ..spec });
            self.progress
                .begin(format!("{}, repeat {}", spec.workload.case, repeat + 1));
        }
        let results = runs.into_iter().zip(self.measure(&specs)?);
        Ok((results.map(|(run, result)| result.map(|measured| Run { measured, ..run }))).collect())
    }

    /// Measures the capacity that the round's rate rests on, unless it is known or of no use.
    fn calibrate(&mut self, queue: &RunQueue, round: &Batch) -> Result<()> {
        let mut alive = round
            .cells
            .iter()
            .filter(|cell| !self.failed.contains(&failure_prefix(cell)));
        if let Some(cell) = alive.find(|cell| cell.resolve(self.record).is_none() && !interrupted())
        {
            let capacity = self.find_capacity(queue.calibration(cell)?);
            (self.record.capacities).push(capacity.context("cannot measure the capacity")?);
        }
        Ok(())
    }

    fn find_capacity(&mut self, calibration: RunSpec) -> Result<Capacity> {
        let goodput = match calibration.workload.table.capacity {
            Some(stated) => f64::from(stated.get()),
            None => self.saturate(calibration)?,
        };
        let mut unloaded = None;
        if calibration.settings().link.is_some() {
            let load = LoadSpec::PerSecond((goodput * UNLOADED).ceil());
            unloaded = self
                .measure(&[RunSpec {
                    load,
                    ..calibration
                }])?
                .remove(0)?
                .load;
        }
        Ok(Capacity {
            unloaded_served: (unloaded.as_ref()).map(|load| load.latency.after_connect.clone()),
            unloaded: unloaded.map(|load| load.latency.whole),
            case: calibration.workload.case.clone(),
            goodput,
            fingerprint: calibration.workload_fingerprint()?,
        })
    }

    /// The goodput in a closed loop.
    fn saturate(&mut self, calibration: RunSpec) -> Result<f64> {
        let (case, server) = (&calibration.workload.case, &calibration.contender.name);
        let mut goodputs = Vec::new();
        let mut limited = false;
        let specs = Vec::from_iter((0..CAPACITY_RUNS).map(|repeat| RunSpec {
            repeat,
            ..calibration
        }));
        let mut results = Vec::new();
        for together in specs.chunks(batch::max_copies(&calibration)) {
            results.extend(self.measure(together)?);
        }
        for measured in results {
            let load = measured?.load.context("a study of generators has none")?;
            limited |= load.generator_limited();
            goodputs.push(Step::of(load.offered_rate(), &load).goodput);
        }
        let goodput = MedianRange::of(&goodputs).map_or(0.0, |spread| spread.median);
        ensure!(goodput > 0.0, "{server} gave no good reply in time");
        let rate = format_rate(goodput);
        (self.progress).say(&format!("{case}: the capacity of {server} is {rate}/s"));
        if limited {
            self.record.notices.push(format!(
                "The capacity in {case} may be the generator's: lower cpu_share."
            ));
        }
        Ok(goodput)
    }

    /// Measures `specs` at the same time. The outer error is one that none of them can run with.
    fn measure(&mut self, specs: &[RunSpec]) -> Result<Vec<Result<Measured>>> {
        let ports = free_ports(2 * specs.len())?;
        let longest_warmup = specs.iter().map(RunSpec::warmup).max().unwrap_or_default();
        let (mut jobs, mut errors) = (Vec::new(), Vec::new());
        for (spec, ports) in specs.iter().zip(ports.chunks(2)) {
            let delay = longest_warmup - spec.warmup();
            let job = self.prepare(spec, ports[0], ports[1]);
            errors.push(job.map(|job| jobs.push(Job { delay, ..job })).err());
        }
        let mut results = self.testbed.measure(jobs)?.into_iter();
        let result = |error: Option<anyhow::Error>| {
            let measured = error.map_or_else(|| results.next().expect("each job has one"), Err)?;
            if let Some(load) = measured.load.as_ref().filter(|_| measured.soak.is_none()) {
                check_replies(&load.outcomes)?;
            }
            Ok(measured)
        };
        Ok(errors.into_iter().map(result).collect())
    }

    fn prepare(&mut self, spec: &RunSpec, port: u16, backend_port: u16) -> Result<Job> {
        self.jobs += 1;
        let location = Location {
            root: self.root_for(&spec.settings().files, spec.recipe()?)?,
            work: self.testbed.scratch().join(format!("run-{}", self.jobs)),
            port,
            backend_port,
        };
        spec.settings().files.evict(&location.root)?;
        let job = spec.job(&location)?;
        ensure!(
            self.testbed.is_isolated() || job.sysctls().is_empty(),
            "its sysctls need a network namespace"
        );
        ensure!(
            self.testbed.is_isolated() || job.link.is_none(),
            "its link needs namespaces. {}",
            crate::link::NAMESPACE_ADVICE
        );
        Ok(job)
    }

    fn root_for(&mut self, files: &FileSet, recipe: Option<Recipe>) -> Result<PathBuf> {
        let wanted = (files.clone(), recipe);
        let found = self.written.iter().position(|written| *written == wanted);
        let index = found.unwrap_or(self.written.len());
        let root = self.testbed.scratch().join(format!("files-{index}"));
        if found.is_none() {
            files.write(&root)?;
            if let Some(recipe) = &wanted.1 {
                recipe.write(&root)?;
            }
            ensure!(
                !(files.has_cold_files() && is_in_memory(&root)?),
                "files cannot be cold in a tmpfs: set TMPDIR to a directory on a disk"
            );
            self.written.push(wanted);
        }
        Ok(root)
    }
}

/// How the notice of a contender's failure in a case begins.
fn failure_prefix(cell: &Cell) -> String {
    format!(
        "{}: failed in {}: ",
        cell.spec.contender.name, cell.spec.workload.case
    )
}

/// All are bound at once, so they differ.
fn free_ports(count: usize) -> io::Result<Vec<u16>> {
    let bind = |_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let listeners = (0..count).map(bind).collect::<io::Result<Vec<_>>>()?;
    let port = |listener: &TcpListener| Ok(listener.local_addr()?.port());
    listeners.iter().map(port).collect()
}

/// A server that turns every request down in time was asked the wrong thing. One that lets
/// requests time out has collapsed, one that answers 503 is shedding, and those are results.
fn check_replies(outcomes: &Outcomes) -> Result<()> {
    let statuses: Vec<String> = outcomes.status.keys().map(u16::to_string).collect();
    ensure!(
        outcomes.good > 0
            || outcomes.timed_out > 0
            || statuses.is_empty()
            || outcomes.status.contains_key(&503),
        "no good reply, only status {} (check `url`, or add --expect-status to `load`)",
        statuses.join(", ")
    );
    Ok(())
}

fn is_in_memory(path: &Path) -> Result<bool> {
    const TMPFS_MAGIC: rustix::fs::FsWord = 0x0102_1994;
    Ok(rustix::fs::statfs(path)?.f_type == TMPFS_MAGIC)
}
