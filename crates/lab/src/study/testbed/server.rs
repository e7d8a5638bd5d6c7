//! The server under test, or its back end: started, awaited until it listens, and asked to stop.

use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::children::Process;
use super::job::{Crashed, Invocation, Job};

const POLL_PERIOD: Duration = Duration::from_millis(2);
const TIME_TO_LISTEN: Duration = Duration::from_secs(30);
/// How long a server gets after SIGTERM. Then it is killed, and its counters are lost.
const TIME_TO_STOP: Duration = Duration::from_secs(3);

pub struct Server(Process);

impl Server {
    pub fn start(job: &Job, cores: &[usize]) -> Result<Self> {
        Self::start_as("server", "address", (&job.server, job.port), job, cores)
    }

    pub fn start_backend(job: &Job, cores: &[usize]) -> Result<Option<Self>> {
        let start = |(invocation, port): &(Invocation, u16)| {
            Self::start_as("back end", "backend", (invocation, *port), job, cores)
        };
        job.backend.as_ref().map(start).transpose()
    }

    /// `placeholder` is what the study file calls the address.
    fn start_as(
        name: &str,
        placeholder: &str,
        (invocation, port): (&Invocation, u16),
        job: &Job,
        cores: &[usize],
    ) -> Result<Self> {
        let server = Process::start(name, invocation.prepare(&job.here)?, cores, &job.work)?;
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let start = Instant::now();
        while !listens(address) {
            if server.has_ended() {
                return Err(server.failure(format_args!(
                    "ended before it listened (it has to stay in the foreground, and listen on \
                     {{{{{placeholder}}}}})"
                )));
            }
            if start.elapsed() > TIME_TO_LISTEN {
                return Err(server.failure(format_args!(
                    "did not listen on {{{{{placeholder}}}}} within {TIME_TO_LISTEN:?}"
                )));
            }
            sleep(POLL_PERIOD);
        }
        Ok(Self(server))
    }

    pub fn pid(&self) -> Pid {
        self.0.pid()
    }

    pub fn check_running(&self) -> Result<()> {
        match self.0.has_ended() {
            true => Err(Crashed::from(self.0.failure(
                "ended in the middle of the run (it has to stay in the foreground, as nginx does \
                 with `daemon off;`)",
            ))),
            false => Ok(()),
        }
    }

    /// Stops the server, and returns the JSON counters that it printed last, if any.
    pub fn stop(self) -> Option<Value> {
        kill_process(self.pid(), Signal::TERM).ok()?;
        let start = Instant::now();
        while !self.0.has_ended() && start.elapsed() < TIME_TO_STOP {
            sleep(POLL_PERIOD);
        }
        let counters = serde_json::from_str(self.0.stdout().trim_end().lines().last()?);
        counters.ok().filter(Value::is_object)
    }
}

pub fn listens(address: SocketAddr) -> bool {
    let stream = TcpStream::connect_timeout(&address, Duration::from_secs(1));
    // A socket that happens to be given the very port that it dials connects to itself.
    stream.is_ok_and(|stream| stream.local_addr().is_ok_and(|own| own != address))
}
