//! The process that runs one point, and answers on its standard output.

use std::process::{self, Command, ExitCode};
use std::{fs, io, thread};

use anyhow::{Context, Result};
use clap::ValueEnum;

use super::server::Server;
use super::throttle::Throttle;
use super::{Cores, Crashed, Order, Point, children, client, isolation, lab, soak};
use crate::link::ServerEnd;
use crate::probe::Probe;
use crate::results::study::Measured;

/// An error has its message, and whether it is [`Crashed`].
pub(super) type Answer = Result<Measured, (String, bool)>;

/// What a runner is started to do.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Stage {
    /// Make namespaces, and start the next stage in them
    Isolate,
    /// Run the point as the first process in them
    Isolated,
    /// Run the point where namespaces are forbidden
    Shared,
    /// Be one of a soak's back ends
    Application,
}

impl Stage {
    pub fn run(self) -> Result<ExitCode> {
        let measured = match self {
            Self::Isolate => match isolation::create() {
                Ok(()) => {
                    let done = Self::Isolated.command(lab("study")).status()?.success();
                    return Ok(ExitCode::from(u8::from(!done)));
                }
                Err(error) => Err(error),
            },
            Self::Application => return soak::application::run(),
            Self::Isolated | Self::Shared => self.carry_out_order(),
        };
        let answer: Answer =
            measured.map_err(|error| (format!("{error:#}"), error.is::<Crashed>()));
        // If this fails the study is gone, and nobody is left to tell.
        let sent = serde_json::to_writer(io::stdout().lock(), &answer);
        Ok(ExitCode::from(u8::from(sent.is_err())))
    }

    pub(super) fn command(self, mut study: Command) -> Command {
        let name = self.to_possible_value().expect("no stage is skipped");
        study.args(["--stage", name.get_name()]);
        study
    }

    fn carry_out_order(self) -> Result<Measured> {
        let mut line = String::new();
        io::stdin().read_line(&mut line)?;
        let order: Order = serde_json::from_str(&line).context("cannot read the point")?;
        let mut server_end = None;
        if self == Self::Isolated {
            // Before settling gives up the right to change this network.
            let link = order.point.as_ref().and_then(|point| point.link.as_ref());
            server_end = link.map(|(spec, _)| ServerEnd::create(spec)).transpose()?;
            isolation::settle(&order.point.as_ref().map(Point::sysctls).unwrap_or_default())?;
        }
        children::adopt_orphans()?;
        thread::spawn(move || {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            children::end_all_then(|| {
                let _ = fs::remove_dir_all(order.scratch);
                process::exit(1)
            })
        });
        let measured = order
            .point
            .map(|point| measure(&point, &order.cores, server_end));
        children::end_all_then(|| measured.unwrap_or(Ok(Measured::default())))
    }
}

fn measure(point: &Point, cores: &Cores, server_end: Option<ServerEnd>) -> Result<Measured> {
    // A process's CPU clock is exact only while it is off its core, and is otherwise up to a
    // tick behind. Reading it from that same core makes sure that it is off.
    children::pin_to(&cores.server)?;
    let backend = Server::start_backend(point, &cores.client)?;
    let server = Server::start(point, &cores.server)?;
    let mut probe = Probe::new(server.pid());
    let throttle = point
        .cpu_share
        .map(|share| Throttle::start(server.pid(), share, cores.clone()));
    let mut measured = client::run(point, cores, &server, &mut probe, server_end)?;
    let cpu_share = throttle.and_then(Throttle::finish);
    backend.as_ref().map_or(Ok(()), Server::check_running)?;
    let counters = server.stop();
    if let (Some(soaked), Some(counters)) = (&mut measured.soak, &counters) {
        soaked.judge_counters(counters);
    }
    Ok(Measured {
        cpu_share,
        counters,
        backend_counters: backend.and_then(Server::stop),
        ..measured
    })
}
