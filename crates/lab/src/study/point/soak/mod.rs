//! A soak: mixed traffic and steady trouble, with every body checked and the server weighed at rest.
//!
//! ```text
//! weigh -> warm-up -> rest, weigh -> the measured spell -> rest, weigh
//! ```
//!
//! The calling thread stays in the server's network and makes the trouble. The clients have a
//! thread of their own, behind the link.

pub mod application;
mod call;
mod content;
mod crowd;
mod rest;
mod shelf;
mod trouble;
mod visit;

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::server::Server;
use super::{Point, children};
use crate::link::{Link, ServerEnd};
use crate::probe::{Probe, window_of};
use crate::results::RunResult;
use crate::results::study::Measured;
use crate::results::study::soak::{Held, Seen, Soaked};
use crowd::Usher;
use shelf::Shelf;
use trouble::Trouble;

/// What each reload replaces with its number, in the server's configuration.
pub const RELOAD_NUMBER: &str = "{{reload}}";

/// The server's plain and TLS listeners share a port on these, and so do the two back ends.
const HOSTS: [Ipv4Addr; 2] = [Ipv4Addr::LOCALHOST, Ipv4Addr::new(127, 0, 0, 2)];
const TICK: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Soak {
    pub root: PathBuf,
    pub backend_port: u16,
    /// Requests a second.
    pub rate: f64,
    pub warmup: Duration,
    pub duration: Duration,
    /// For a client's visit, and for the server to come to rest.
    pub timeout: Duration,
    pub seed: u64,
}

/// The clients' thread, which takes the length of a spell and answers with its result.
struct Clients {
    lengths: Sender<Duration>,
    results: Receiver<Result<(RunResult, Seen)>>,
}

pub fn run(
    point: &Point,
    soak: &Soak,
    cores: &[usize],
    server: &Server,
    probe: &mut Probe,
    server_end: Option<ServerEnd>,
) -> Result<Measured> {
    let shelf = Arc::new(Shelf::stock(&soak.root)?);
    let clients = Clients::start(point, soak, cores, Arc::clone(&shelf), server_end);
    let mut trouble = Trouble::new(point, soak, server, &shelf, cores)?;
    let at_start = rest::weigh(server)?;

    clients.spell(soak.warmup, &mut trouble, server, probe)?;
    let closed = Held {
        memory_bytes: u64::MAX,
        ..at_start
    };
    let after_warmup = rest::await_rest(server, closed, soak.timeout)?;
    let (load, seen) = clients.spell(soak.duration, &mut trouble, server, probe)?;
    let usage = probe.usage(window_of(&load).0, SystemTime::now());
    let rested = Held {
        descriptors: at_start.descriptors,
        ..after_warmup.with_allowance()
    };
    let at_end = rest::await_rest(server, rested, soak.timeout)?;

    let mut soaked = Soaked {
        seen,
        done: trouble.done,
        at_start,
        after_warmup,
        at_end,
        faults: Vec::new(),
    };
    soaked.judge(&load);
    Ok(Measured {
        load: Some(load),
        server: usage,
        drained: true,
        soak: Some(soaked),
        ..Measured::default()
    })
}

impl Clients {
    fn start(
        point: &Point,
        soak: &Soak,
        cores: &[usize],
        shelf: Arc<Shelf>,
        server_end: Option<ServerEnd>,
    ) -> Self {
        let ((lengths, orders), (answers, results)) = (channel(), channel());
        let (soak, cores, port) = (soak.clone(), cores.to_vec(), point.port);
        let link = point.link.clone().zip(server_end);
        let serve = move |answers: &Sender<_>| {
            children::pin_to(&cores)?;
            let link = link.map(|((spec, seed), end)| Link::to_server(&spec, seed, end));
            let link = link.transpose()?;
            let mut usher = Usher::new(&soak, port, shelf)?;
            for length in orders {
                let before = link.as_ref().map(Link::counters).unwrap_or_default();
                let (mut load, seen) = usher.spell(length)?;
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

    fn spell(
        &self,
        length: Duration,
        trouble: &mut Trouble,
        server: &Server,
        probe: &mut Probe,
    ) -> Result<(RunResult, Seen)> {
        probe.sample();
        // If the thread has failed, its answer says why.
        let _ = self.lengths.send(length);
        let end = Instant::now() + length;
        if !length.is_zero() {
            trouble.begin_spell(length)?;
        }
        loop {
            let answer = self.results.recv_timeout(TICK);
            server.check_running()?;
            probe.sample();
            match answer {
                Ok(result) => return trouble.revive().and(result),
                Err(RecvTimeoutError::Disconnected) => bail!("the soak's clients have stopped"),
                Err(RecvTimeoutError::Timeout) if Instant::now() < end => trouble.make()?,
                Err(RecvTimeoutError::Timeout) => trouble.revive()?,
            }
        }
    }
}
