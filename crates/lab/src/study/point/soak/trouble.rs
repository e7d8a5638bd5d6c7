//! What a soak does to the server's side: it replaces files, kills back ends and reloads.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Signal, kill_process};

use super::shelf::{SIZES, Shelf};
use super::{HOSTS, RELOAD_NUMBER, Soak, application};
use crate::results::study::soak::Done;
use crate::study::point::children::Process;
use crate::study::point::server::{Server, listens};
use crate::study::point::{Crashed, Point};

/// The time from one replacement, death and reload to the next.
const PERIODS: [Duration; 3] = [
    Duration::from_millis(200),
    Duration::from_secs(5),
    Duration::from_secs(3),
];
/// A short spell has shorter periods, so that it sees this many of each.
const FEWEST: u32 = 3;
/// One death in this many takes both back ends.
const BOTH_EVERY: u64 = 7;
const POLL_PERIOD: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Trouble<'a> {
    point: &'a Point,
    soak: &'a Soak,
    server: &'a Server,
    shelf: &'a Shelf,
    cores: &'a [usize],
    /// `None` while it is dead.
    backends: [Option<Process>; 2],
    rounds_of_death: u64,
    periods: [Duration; 3],
    next: [Instant; 3],
    revival: Instant,
    pub done: Done,
}

impl<'a> Trouble<'a> {
    /// Starts the back ends on `cores`, and waits until they and the server answer.
    pub fn new(
        point: &'a Point,
        soak: &'a Soak,
        server: &'a Server,
        shelf: &'a Shelf,
        cores: &'a [usize],
    ) -> Result<Self> {
        let now = Instant::now();
        let mut trouble = Self {
            point,
            soak,
            server,
            shelf,
            cores,
            backends: [None, None],
            rounds_of_death: 0,
            periods: PERIODS,
            next: [now; 3],
            revival: now,
            done: Done::default(),
        };
        trouble.revive()?;
        let all_listen = || (HOSTS.iter()).all(|&host| listens((host, soak.backend_port).into()));
        trouble.wait_until("the back ends did not listen", all_listen)?;
        let answers = || trouble.ask_for_reload_number().is_ok();
        trouble.wait_until("the server did not answer /reload", answers)?;
        Ok(trouble)
    }

    /// Begins with one of each.
    pub fn begin_spell(&mut self, length: Duration) -> Result<()> {
        self.periods = PERIODS.map(|period| period.min(length / FEWEST));
        self.next = [Instant::now(); 3];
        self.make()
    }

    /// Does whatever is due.
    pub fn make(&mut self) -> Result<()> {
        let now = Instant::now();
        if now >= self.revival {
            self.revive()?;
        }
        for (index, act) in [Self::replace, Self::kill, Self::reload].iter().enumerate() {
            if now >= self.next[index] {
                self.next[index] = now.max(self.next[index] + self.periods[index]);
                act(self)?;
            }
        }
        Ok(())
    }

    pub fn revive(&mut self) -> Result<()> {
        for (backend, host) in self.backends.iter_mut().zip(HOSTS) {
            if backend.is_none() {
                let command = application::command((host, self.soak.backend_port).into());
                let name = format!("back end on {host}");
                *backend = Some(Process::start(
                    &name,
                    command,
                    self.cores,
                    &self.point.work,
                )?);
            }
        }
        Ok(())
    }

    fn replace(&mut self) -> Result<()> {
        (self.shelf).replace(self.done.files_replaced as usize % SIZES.len())?;
        self.done.files_replaced += 1;
        Ok(())
    }

    fn kill(&mut self) -> Result<()> {
        self.rounds_of_death += 1;
        let round = self.rounds_of_death;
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
        self.revival = Instant::now() + self.periods[1] / 10;
        Ok(())
    }

    /// It counts once the server gives the number that its new configuration has.
    fn reload(&mut self) -> Result<()> {
        let number = (self.done.reloads + 1).to_string();
        let (path, text) = (self.point.server.config.as_ref()).context("no configuration")?;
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
        let address = SocketAddr::from((HOSTS[0], self.point.port));
        let mut stream = TcpStream::connect_timeout(&address, PATIENCE)?;
        stream.set_read_timeout(Some(PATIENCE))?;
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
            ensure!(start.elapsed() < PATIENCE, "{failure} within {PATIENCE:?}");
            sleep(POLL_PERIOD);
        }
        Ok(())
    }
}
