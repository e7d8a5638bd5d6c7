//! A request on a new connection, beside the N before it, which stay open.

use std::cell::Cell;
use std::future::poll_fn;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use highwater_io::{EventLoop, Options, timeout_at};
use highwater_transport::tls::{self, Protocol, Trust};

use super::Setting;
use crate::client::http1::Connection;
use crate::client::{Connector, Failure, Target};
use crate::exit;
use crate::micro::budget::LargestN;
use crate::micro::recorder::{Recorder, median_time};
use crate::schedule::Shard;
use crate::units::{format_count, format_duration};
use crate::workload::{self, Then, Workload};

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Site {
    workload: Rc<Workload>,
    target: Target,
}

struct Client {
    event_loop: EventLoop,
    connections: Rc<Connections>,
}

struct Connections {
    workload: Rc<Workload>,
    connector: Connector,
    closed: Cell<u64>,
}

impl Site {
    /// Fails unless the URL answers.
    pub fn new(url: &str, insecure: bool) -> Result<Self> {
        let workload = Workload::new(&[url.into()], &workload::Options::default(), 1);
        let workload = Rc::new(workload.map_err(exit::usage)?);
        let origin = workload.origin();
        let client = tls::ClientOptions {
            server_name: &origin.host,
            trust: match insecure {
                true => Trust::Anyone,
                false => Trust::System,
            },
            protocol: Protocol::Http1,
            resume: false,
        };
        let tls = origin.tls.then(|| tls::Client::new(client)).transpose();
        let target = Target {
            tls: tls.context("cannot set up TLS")?,
            close_with_reset: true,
            ..Target::new(Target::resolve(&origin.host, origin.port)?)
        };
        let site = Self { workload, target };
        let answer = Client::of(&site)?.add(0);
        answer.with_context(|| format!("cannot measure {url}"))?;
        Ok(site)
    }
}

pub fn requests(setting: &Setting, largest_n: LargestN, recorder: &mut Recorder) {
    let Some(site) = &setting.site else { return };
    let budget = &setting.budget;
    let largest_n = largest_n.sockets(budget, 1).within(budget.ports, "ports");
    let set_up = || Client::of(site);
    recorder.measure(["http"], largest_n, set_up, |client, step| {
        let seconds = median_time(step.count(), |index| client.add(step.before + index))?;
        let closed = client.connections.closed.get();
        let [gone, all] = [closed, step.n].map(format_count);
        ensure!(
            closed <= step.n / 10,
            "the server closed {gone} of {all} idle connections"
        );
        Ok([seconds])
    });
}

impl Client {
    fn of(site: &Site) -> Result<Self> {
        let (event_loop, _) = EventLoop::best(Options::default())?;
        let connections = Rc::new(Connections {
            workload: Rc::clone(&site.workload),
            connector: Connector::new(site.target.clone(), Shard::WHOLE),
            closed: Cell::new(0),
        });
        Ok(Self {
            event_loop,
            connections,
        })
    }

    fn add(&mut self, number: u64) -> Result<f64> {
        let request = Rc::clone(&self.connections).request(number);
        let in_time = timeout_at(Instant::now() + TIMEOUT, request);
        let seconds = self.event_loop.block_on(in_time)?;
        seconds.with_context(|| format!("no reply within {}", format_duration(TIMEOUT)))?
    }
}

impl Connections {
    /// The seconds from connecting to the end of the reply.
    async fn request(self: Rc<Self>, number: u64) -> Result<f64> {
        let began = Instant::now();
        let mut connection = self.connect().await?;
        (self.workload).write_http1(number, Then::KeepAlive, connection.output());
        let reply = connection.reply(false, &mut ()).await;
        let seconds = began.elapsed().as_secs_f64();
        let reply = reply.map_err(|failure| anyhow!("{failure}"))?;
        ensure!(reply.status < 400, "the server answered {}", reply.status);
        // If the reply closed its connection, hold an idle one in its place.
        if !reply.keep_alive {
            connection = self.connect().await?;
        }
        highwater_io::spawn_now(async move {
            poll_fn(|cx| connection.poll_closed(cx)).await;
            self.closed.set(self.closed.get() + 1);
        });
        Ok(seconds)
    }

    async fn connect(&self) -> Result<Connection> {
        let failed = |failure: Failure| anyhow!("{failure}");
        let socket = self.connector.connect().await.map_err(failed)?;
        let stream = self.connector.secure(socket).await.map_err(failed)?;
        Ok(Connection::new(stream))
    }
}
