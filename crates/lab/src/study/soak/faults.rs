//! The faults that a soak injects: it replaces files, kills back ends and reloads the server.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Signal, kill_process};

use super::files::{Files, SIZES};
use super::{HOSTS, backend};
use crate::results::study::soak::FaultCounts;
use crate::study::testbed::children::Process;
use crate::study::testbed::job::{Crashed, Job, RELOAD_NUMBER, Soak};
use crate::study::testbed::server::{Server, listens};

/// The periods of file replacements, back-end kills and reloads.
const PERIODS: [Duration; 3] = [
    Duration::from_millis(200),
    Duration::from_secs(5),
    Duration::from_secs(3),
];
/// A short phase has shorter periods, so that it sees this many of each fault.
const MIN_PER_PHASE: u32 = 3;
/// One kill in this many hits both back ends.
const BOTH_EVERY: u64 = 7;
const POLL_PERIOD: Duration = Duration::from_millis(10);
const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Faults<'a> {
    job: &'a Job,
    soak: &'a Soak,
    server: &'a Server,
    files: &'a Files,
    cores: &'a [usize],
    /// `None` while that back end is dead.
    backends: [Option<Process>; 2],
    kill_rounds: u64,
    periods: [Duration; 3],
    next: [Instant; 3],
    restart_at: Instant,
    pub done: FaultCounts,
}

impl<'a> Faults<'a> {
    /// Starts the back ends on `cores`, and waits until they and the server answer.
    pub fn new(
        job: &'a Job,
        soak: &'a Soak,
        server: &'a Server,
        files: &'a Files,
        cores: &'a [usize],
    ) -> Result<Self> {
        let now = Instant::now();
        let mut faults = Self {
            job,
            soak,
            server,
            files,
            cores,
            backends: [None, None],
            kill_rounds: 0,
            periods: PERIODS,
            next: [now; 3],
            restart_at: now,
            done: FaultCounts::default(),
        };
        faults.restart_backends()?;
        let all_listen = || (HOSTS.iter()).all(|&host| listens((host, soak.backend_port).into()));
        faults.wait_until("the back ends did not listen", all_listen)?;
        let answers = || faults.ask_for_reload_number().is_ok();
        faults.wait_until("the server did not answer /reload", answers)?;
        Ok(faults)
    }

    /// Starts a phase with one fault of each kind.
    pub fn begin_phase(&mut self, length: Duration) -> Result<()> {
        self.periods = PERIODS.map(|period| period.min(length / MIN_PER_PHASE));
        self.next = [Instant::now(); 3];
        self.make()
    }

    /// Injects the faults that are due.
    pub fn make(&mut self) -> Result<()> {
        let now = Instant::now();
        if now >= self.restart_at {
            self.restart_backends()?;
        }
        for (index, act) in [Self::replace, Self::kill, Self::reload].iter().enumerate() {
            if now >= self.next[index] {
                self.next[index] = now.max(self.next[index] + self.periods[index]);
                act(self)?;
            }
        }
        Ok(())
    }

    pub fn restart_backends(&mut self) -> Result<()> {
        for (backend, host) in self.backends.iter_mut().zip(HOSTS) {
            if backend.is_none() {
                let command = backend::command((host, self.soak.backend_port).into());
                let name = format!("back end on {host}");
                *backend = Some(Process::start(&name, command, self.cores, &self.job.work)?);
            }
        }
        Ok(())
    }

    fn replace(&mut self) -> Result<()> {
        (self.files).replace(self.done.files_replaced as usize % SIZES.len())?;
        self.done.files_replaced += 1;
        Ok(())
    }

    fn kill(&mut self) -> Result<()> {
        self.kill_rounds += 1;
        let round = self.kill_rounds;
        for (turn, backend) in (0..).zip(&mut self.backends) {
            let is_doomed = round % 2 == turn || round.is_multiple_of(BOTH_EVERY);
            if let Some(mut backend) = backend.take_if(|_| is_doomed) {
                if backend.has_ended() {
                    return Err(backend.failure("ended by itself"));
                }
                kill_process(backend.pid(), Signal::KILL)?;
                backend.wait()?;
                self.done.backends_killed += 1;
            }
        }
        self.restart_at = Instant::now() + self.periods[1] / 10;
        Ok(())
    }

    /// A reload counts once the server answers `/reload` with the number in its new configuration.
    fn reload(&mut self) -> Result<()> {
        let number = (self.done.reloads + 1).to_string();
        let (path, text) = (self.job.server.config.as_ref()).context("no configuration")?;
        let draft = path.with_extension("draft");
        fs::write(&draft, text.replace(RELOAD_NUMBER, &number))
            .and_then(|()| fs::rename(&draft, path))
            .with_context(|| format!("cannot write {}", path.display()))?;
        kill_process(self.server.pid(), Signal::HUP)?;
        let is_taken = || self.ask_for_reload_number().is_ok_and(|it| it == number);
        let failure = format!("reload {number} did not show at /reload");
        (self.wait_until(&failure, is_taken)).map_err(Crashed::from)?;
        self.done.reloads += 1;
        Ok(())
    }

    fn ask_for_reload_number(&self) -> Result<String> {
        let address = SocketAddr::from((HOSTS[0], self.job.port));
        let mut stream = TcpStream::connect_timeout(&address, TIMEOUT)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.write_all(b"GET /reload HTTP/1.0\r\nHost: localhost\r\n\r\n")?;
        let mut reply = String::new();
        stream.take(64 << 10).read_to_string(&mut reply)?;
        let (_, body) = reply.split_once("\r\n\r\n").context("no reply")?;
        Ok(body.trim().to_owned())
    }

    fn wait_until(&self, failure: &str, holds: impl Fn() -> bool) -> Result<()> {
        let start = Instant::now();
        while !holds() {
            self.server.check_running()?;
            ensure!(start.elapsed() < TIMEOUT, "{failure} within {TIMEOUT:?}");
            sleep(POLL_PERIOD);
        }
        Ok(())
    }
}
