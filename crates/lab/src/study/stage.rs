//! The child process that carries out one job, and answers on its standard output.

use std::io::Write;
use std::process::{self, ExitCode};
use std::sync::mpsc::channel;
use std::{fs, io, thread};

use anyhow::{Context, Result};

use super::soak;
use super::testbed::dilation::Dilator;
use super::testbed::job::{AT_BARRIER, Client, Cores, Crashed, Job, JobRequest, JobResult, Stage};
use super::testbed::server::Server;
use super::testbed::{children, client, isolation};
use crate::link::ServerEnd;
use crate::probe::Probe;
use crate::results::study::Measured;

impl Stage {
    pub fn run(self) -> Result<ExitCode> {
        let measured = match self {
            Self::Isolate => match isolation::create() {
                Ok(()) => {
                    let done = Self::Isolated.command().status()?.success();
                    return Ok(ExitCode::from(u8::from(!done)));
                }
                Err(error) => Err(error),
            },
            Self::Application => return soak::backend::run(),
            Self::Isolated | Self::Shared => self.run_job(),
        };
        let answer: JobResult =
            measured.map_err(|error| (format!("{error:#}"), error.is::<Crashed>()));
        // If this fails the study is gone, and nobody is left to tell.
        let sent = serde_json::to_writer(io::stdout().lock(), &answer);
        Ok(ExitCode::from(u8::from(sent.is_err())))
    }

    fn run_job(self) -> Result<Measured> {
        let mut line = String::new();
        io::stdin().read_line(&mut line)?;
        let request: JobRequest = serde_json::from_str(&line).context("cannot read the job")?;
        let mut server_end = None;
        if self == Self::Isolated {
            // `isolation::settle` drops the capability to change this network, so do this first.
            let link = request.job.as_ref().and_then(|job| job.link.as_ref());
            server_end = link.map(|(spec, _)| ServerEnd::create(spec)).transpose()?;
            isolation::settle(&request.job.as_ref().map(Job::sysctls).unwrap_or_default())?;
        }
        children::adopt_orphans()?;
        let (release, released) = channel();
        let barrier = || {
            let _ = writeln!(io::stdout(), "{AT_BARRIER}").map(|()| released.recv());
        };
        thread::spawn(move || {
            for _ in io::stdin().lines().map_while(Result::ok) {
                let _ = release.send(());
            }
            children::end_all_then(|| {
                let _ = fs::remove_dir_all(request.scratch);
                process::exit(1)
            })
        });
        let measured = request
            .job
            .map(|job| measure(&job, &request.cores, server_end, barrier));
        children::end_all_then(|| measured.unwrap_or(Ok(Measured::default())))
    }
}

/// `barrier` waits for the jobs that run together, so that none starts or stops its server while
/// another is measured.
fn measure(
    job: &Job,
    cores: &Cores,
    server_end: Option<ServerEnd>,
    barrier: impl Fn(),
) -> Result<Measured> {
    // A running process's CPU clock lags by up to a tick. Reading it from the same core guarantees
    // that the process is not running.
    children::pin_to(&cores.server)?;
    let backend = Server::start_backend(job, &cores.client)?;
    let server = Server::start(job, &cores.server)?;
    let mut probe = Probe::new(server.pid());
    barrier();
    let lead_in = (!job.lead_in.is_zero()).then(|| job.delay + job.lead_in);
    let dilate = |share| Dilator::start(server.pid(), share, cores.server.len() as u32, lead_in);
    let dilator = job.cpu_share.map(dilate).transpose()?;
    barrier();
    thread::sleep(job.delay);
    let mut measured = match &job.client {
        Client::Soak(plan) => soak::run(job, plan, &cores.client, &server, &mut probe, server_end),
        _ => client::run(job, cores, &server, &mut probe, server_end),
    }?;
    let (cpu_share, dilation) = dilator.and_then(Dilator::finish).unzip();
    barrier();
    backend.as_ref().map_or(Ok(()), Server::check_running)?;
    let counters = server.stop();
    if let (Some(result), Some(counters)) = (&mut measured.soak, &counters) {
        result.judge_counters(counters);
    }
    Ok(Measured {
        cpu_share,
        dilation,
        counters,
        backend_counters: backend.and_then(Server::stop),
        ..measured
    })
}
