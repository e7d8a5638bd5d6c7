//! Runs `subject.c`, from memory, so that nothing is written to a disk.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use procfs::process::Process;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::Signal;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Linking {
    Static,
    Dynamic,
    BindNow,
}

pub struct Spawner {
    process: Child,
    answers: BufReader<ChildStdout>,
    /// The newest child, or 0 for a thread.
    newest: u64,
    started: u64,
}

impl Linking {
    pub fn name(self) -> &'static str {
        match self {
            Self::Static => "static",
            Self::Dynamic => "dynamic",
            Self::BindNow => "bind-now",
        }
    }

    fn image(self) -> &'static [u8] {
        match self {
            Self::Static => include_bytes!(concat!(env!("OUT_DIR"), "/static")),
            _ => include_bytes!(concat!(env!("OUT_DIR"), "/dynamic")),
        }
    }
}

impl Spawner {
    /// `how` is the program's argument: `fork`, `thread`, `fork-exec`, `vfork-exec` or `spawn`.
    pub fn start(linking: Linking, how: &str) -> Result<Self> {
        let name = linking.name();
        ensure!(
            !linking.image().is_empty(),
            "this highwater-lab was built where a {name} C program could not be linked"
        );
        let spawn = || {
            // With `vm.memfd_noexec` at 1 it has to ask for `EXEC`, which Linux before 6.3 refuses.
            let create = |flags| memfd_create("micro-subject", MemfdFlags::CLOEXEC | flags);
            let file = create(MemfdFlags::EXEC).or_else(|_| create(MemfdFlags::empty()));
            let mut file = File::from(file?);
            file.write_all(linking.image())?;
            let mut command = Command::new(format!("/proc/self/fd/{}", file.as_raw_fd()));
            command.arg(how).env_clear();
            command.envs((linking == Linking::BindNow).then_some(("LD_BIND_NOW", "1")));
            highwater_io::process::signal_when_orphaned(&mut command, Signal::KILL);
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()
        };
        let mut process = spawn().with_context(|| format!("cannot run the {name} program"))?;
        Ok(Self {
            answers: BufReader::new(process.stdout.take().expect("it is piped")),
            process,
            newest: 0,
            started: 0,
        })
    }

    /// Starts `count` more processes or threads. Gives the seconds that each took.
    pub fn add(&mut self, count: u64) -> Result<Vec<f64>> {
        let input = self.process.stdin.as_mut().expect("it is piped");
        // If the program has ended, reading its answer gives the better error.
        let _ = input.write_all(format!("{count}\n").as_bytes());
        let numbers = self.answer()?;
        let (newest, times) = numbers.split_first().context("the program ended early")?;
        (self.newest, self.started) = (*newest, self.started + count);
        Ok(times.iter().map(|&ns| ns as f64 / 1e9).collect())
    }

    /// The private pages and page tables of the newest process, or the mean of them for a thread.
    pub fn bytes_each(&self) -> Result<f64> {
        let (pid, sharers) = match self.newest {
            0 => (self.process.id().into(), self.started),
            child => (child, 1),
        };
        let process = Process::new(pid as i32)?;
        let maps = process.smaps_rollup()?.memory_map_rollup;
        let dirty_bytes: u64 = maps
            .iter()
            .filter_map(|map| map.extension.map.get("Private_Dirty"))
            .sum();
        let page_table_kib = process.status()?.vmpte.context("/proc gives no VmPTE")?;
        Ok((dirty_bytes + page_table_kib * 1024) as f64 / sharers as f64)
    }

    /// Ends all its processes or threads, and gives the seconds that this took.
    pub fn end(mut self) -> Result<f64> {
        self.process.stdin = None;
        let ns = self.answer()?.pop().context("the program ended early")?;
        Ok(ns as f64 / 1e9)
    }

    fn answer(&mut self) -> Result<Vec<u64>> {
        let mut line = String::new();
        self.answers.read_line(&mut line)?;
        if let Some(errno) = line.strip_prefix("error ") {
            let error = io::Error::from_raw_os_error(errno.trim().parse()?);
            bail!("cannot start one more: {error}");
        }
        let numbers = line.split_whitespace().map(str::parse);
        Ok(numbers.collect::<Result<_, _>>()?)
    }
}

impl Drop for Spawner {
    /// Waiting closes its input, which has it end and reap its children.
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}
