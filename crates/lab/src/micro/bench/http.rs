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
use crate::micro::room::Reach;
use crate::micro::tally::{Tally, typical};
use crate::schedule::Shard;
use crate::units::{format_count, format_duration};
use crate::workload::{self, Then, Workload};

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Site {
    workload: Rc<Workload>,
    target: Target,
}

struct Visitors {
    event_loop: EventLoop,
    crowd: Rc<Crowd>,
}

struct Crowd {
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
        let answer = Visitors::of(&site)?.add(0);
        answer.with_context(|| format!("cannot measure {url}"))?;
        Ok(site)
    }
}

pub fn requests(setting: &Setting, reach: Reach, tally: &mut Tally) {
    let Some(site) = &setting.site else { return };
    let room = &setting.room;
    let reach = reach.sockets(room, 1).within(room.ports, "ports");
    let set_up = || Visitors::of(site);
    tally.climb(["http"], reach, set_up, |visitors, step| {
        let seconds = typical(step.count(), |index| visitors.add(step.before + index))?;
        let closed = visitors.crowd.closed.get();
        let [gone, all] = [closed, step.n].map(format_count);
        ensure!(
            closed <= step.n / 10,
            "the server closed {gone} of {all} idle connections"
        );
        Ok([seconds])
    });
}

impl Visitors {
    fn of(site: &Site) -> Result<Self> {
        let (event_loop, _) = EventLoop::best(Options::default())?;
        let crowd = Rc::new(Crowd {
            workload: Rc::clone(&site.workload),
            connector: Connector::new(site.target.clone(), Shard::WHOLE),
            closed: Cell::new(0),
        });
        Ok(Self { event_loop, crowd })
    }

    fn add(&mut self, number: u64) -> Result<f64> {
        let visit = Rc::clone(&self.crowd).visit(number);
        let in_time = timeout_at(Instant::now() + TIMEOUT, visit);
        let seconds = self.event_loop.block_on(in_time)?;
        seconds.with_context(|| format!("no reply within {}", format_duration(TIMEOUT)))?
    }
}

impl Crowd {
    /// The seconds from connecting to the end of the reply.
    async fn visit(self: Rc<Self>, number: u64) -> Result<f64> {
        let began = Instant::now();
        let mut connection = self.connect().await?;
        (self.workload).write_http1(number, Then::KeepAlive, connection.output());
        let reply = connection.reply(false, &mut ()).await;
        let seconds = began.elapsed().as_secs_f64();
        let reply = reply.map_err(|failure| anyhow!("{failure}"))?;
        ensure!(reply.status < 400, "the server answered {}", reply.status);
        // Where a reply ends its connection, a silent one takes the place.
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
