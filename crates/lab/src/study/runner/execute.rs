//! Makes a study's runs in an interleaved order, and saves the result after each.

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};

use super::progress::Progress;
use super::queue::{Cell, RunQueue};
use crate::analysis::curve::Step;
use crate::fileset::Recipe;
use crate::results::Outcomes;
use crate::results::study::{Capacity, Crash, Journal, Measured, Run, StudyResult};
use crate::stats::MedianRange;
use crate::study::plan::{FileSet, LoadSpec, Location, RunSpec};
use crate::study::testbed::job::Crashed;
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
    /// The cases and contenders that failed together, and are not tried again.
    failed: Vec<(String, String)>,
}

impl<'a> Runner<'a> {
    pub fn new(testbed: &'a Testbed, record: &'a mut StudyResult, path: &'a Path) -> Self {
        Self {
            testbed,
            record,
            path,
            progress: Progress::default(),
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

    /// Whether it came to the end without an interruption.
    fn run_pending(&mut self, queue: &RunQueue) -> Result<bool> {
        let pending = queue.pending(self.record);
        self.progress = Progress::new(pending.len());
        let mut journal = Journal::default();
        for (cell, repeat) in pending {
            if interrupted() {
                return Ok(false);
            }
            let case = cell.spec.workload.case.to_string();
            let pair = (case, cell.spec.contender.name.clone());
            if !self.failed.contains(&pair) {
                let failure = format!("{}: failed in {}: ", pair.1, pair.0);
                (self.record.notices).retain(|notice| !notice.starts_with(&failure));
                match self.run_cell(queue, cell, repeat) {
                    Ok(run) => self.record.runs.push(run),
                    Err(_) if interrupted() => return Ok(false),
                    Err(error) => {
                        let notice = format!("{failure}{error:#}");
                        if error.is::<Crashed>() {
                            self.record.crashes.push(Crash {
                                case: cell.spec.workload.case.clone(),
                                contender: pair.1.clone(),
                                reason: format!("{error:#}"),
                            });
                        }
                        self.progress.say(&notice);
                        self.record.notices.push(notice);
                        self.failed.push(pair);
                    }
                }
                journal.write(self.record, self.path)?;
            }
            self.progress.advance();
        }
        Ok(true)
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

    fn run_cell(&mut self, queue: &RunQueue, cell: &Cell, repeat: u32) -> Result<Run> {
        if cell.resolve(self.record).is_none() {
            let capacity = self.find_capacity(queue.calibration(cell)?);
            // Flattened, since a crash here is the reference server's and not this contender's.
            let capacity = capacity.map_err(|it| anyhow!("cannot measure the capacity: {it:#}"))?;
            self.record.capacities.push(capacity);
        }
        let (spec, rate) = cell.resolve(self.record).context("no capacity")?;
        let mut run = Run {
            case: spec.workload.case.clone(),
            rate,
            contender: spec.contender.name.clone(),
            repeat,
            fingerprint: spec.fingerprint()?,
            measured: Measured::default(),
        };
        self.progress.begin(&run);
        run.measured = self.measure(RunSpec { repeat, ..spec })?;
        self.progress.finish(&run);
        Ok(run)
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
                .measure(RunSpec {
                    load,
                    ..calibration
                })?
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
        for repeat in 0..CAPACITY_RUNS {
            let load = self
                .measure(RunSpec {
                    repeat,
                    ..calibration
                })?
                .load;
            let load = load.context("a study of generators has none")?;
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

    fn measure(&mut self, spec: RunSpec) -> Result<Measured> {
        self.jobs += 1;
        let [port, backend_port] = free_ports()?;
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
        let measured = self.testbed.measure(job)?;
        if let Some(load) = measured.load.as_ref().filter(|_| measured.soak.is_none()) {
            check_replies(&load.outcomes)?;
        }
        Ok(measured)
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

/// Both are bound at once, so they differ.
fn free_ports() -> Result<[u16; 2]> {
    let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let (first, second) = (bind()?, bind()?);
    Ok([first.local_addr()?.port(), second.local_addr()?.port()])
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
