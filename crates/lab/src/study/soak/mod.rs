//! A soak: mixed traffic and injected faults, with every body checked.
//!
//! It has a warm-up phase and a measured phase. Before, between and after them it reads the memory
//! and descriptors of the idle server. The calling thread stays in the server's network namespace
//! and injects the faults. The clients have their own thread, behind the link.

pub mod backend;
mod clients;
mod content;
mod faults;
mod files;
mod request;
mod resources;
mod visit;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, bail};

use super::testbed::children;
use super::testbed::job::{Job, Soak};
use super::testbed::server::Server;
use crate::link::{Link, ServerEnd};
use crate::probe::{Probe, window_of};
use crate::results::RunResult;
use crate::results::study::Measured;
use crate::results::study::soak::{ClientCounts, Resources, SoakResult};
use clients::Spawner;
use faults::Faults;
use files::Files;

/// The server's plain and TLS listeners share a port on these, and so do the two back ends.
const HOSTS: [Ipv4Addr; 2] = [Ipv4Addr::LOCALHOST, Ipv4Addr::new(127, 0, 0, 2)];
const TICK: Duration = Duration::from_millis(100);

/// The clients' thread, which receives the length of a phase and answers with its result.
struct ClientThread {
    lengths: Sender<Duration>,
    results: Receiver<Result<(RunResult, ClientCounts)>>,
}

pub fn run(
    job: &Job,
    soak: &Soak,
    cores: &[usize],
    server: &Server,
    probe: &mut Probe,
    server_end: Option<ServerEnd>,
) -> Result<Measured> {
    let files = Arc::new(Files::create(&soak.root)?);
    let clients = ClientThread::start(job, soak, cores, Arc::clone(&files), server_end);
    let mut faults = Faults::new(job, soak, server, &files, cores)?;
    let at_start = resources::read_usage(server)?;

    clients.phase(soak.warmup, &mut faults, server, probe)?;
    let closed = Resources {
        memory_bytes: u64::MAX,
        ..at_start
    };
    let after_warmup = resources::await_idle(server, closed, soak.timeout)?;
    let (load, seen) = clients.phase(soak.duration, &mut faults, server, probe)?;
    let usage = probe.usage(window_of(&load).0, SystemTime::now());
    let rested = Resources {
        descriptors: at_start.descriptors,
        ..after_warmup.with_allowance()
    };
    let at_end = resources::await_idle(server, rested, soak.timeout)?;

    let mut result = SoakResult {
        seen,
        done: faults.done,
        at_start,
        after_warmup,
        at_end,
        faults: Vec::new(),
    };
    result.judge(&load);
    Ok(Measured {
        load: Some(load),
        server: usage,
        drained: true,
        soak: Some(result),
        ..Measured::default()
    })
}

impl ClientThread {
    fn start(
        job: &Job,
        soak: &Soak,
        cores: &[usize],
        files: Arc<Files>,
        server_end: Option<ServerEnd>,
    ) -> Self {
        let ((lengths, orders), (answers, results)) = (channel(), channel());
        let (soak, cores, port) = (soak.clone(), cores.to_vec(), job.port);
        let link = job.link.clone().zip(server_end);
        let serve = move |answers: &Sender<_>| {
            children::pin_to(&cores)?;
            let link = link.map(|((spec, seed), end)| Link::to_server(&spec, seed, end));
            let link = link.transpose()?;
            let mut spawner = Spawner::new(&soak, port, files)?;
            for length in orders {
                let before = link.as_ref().map(Link::counters).unwrap_or_default();
                let (mut load, seen) = spawner.phase(length)?;
                load.link = (link.as_ref()).map(|link| link.stats(link.counters().since(&before)));
                let _ = answers.send(Ok((load, seen)));
            }
            Ok(())
        };
        thread::spawn(move || {
            if let Err(error) = serve(&answers) {
                let _ = answers.send(Err(error));
            }
        });
        Self { lengths, results }
    }

    fn phase(
        &self,
        length: Duration,
        faults: &mut Faults,
        server: &Server,
        probe: &mut Probe,
    ) -> Result<(RunResult, ClientCounts)> {
        probe.sample();
        // If the thread has failed, its answer says why.
        let _ = self.lengths.send(length);
        let end = Instant::now() + length;
        if !length.is_zero() {
            faults.begin_phase(length)?;
        }
        loop {
            let answer = self.results.recv_timeout(TICK);
            server.check_running()?;
            probe.sample();
            match answer {
                Ok(result) => return faults.restart_backends().and(result),
                Err(RecvTimeoutError::Disconnected) => bail!("the soak's clients have stopped"),
                Err(RecvTimeoutError::Timeout) if Instant::now() < end => faults.make()?,
                Err(RecvTimeoutError::Timeout) => faults.restart_backends()?,
            }
        }
    }
}
