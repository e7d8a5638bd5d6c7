//! The clients of a soak: when they come, what they ask, and the count of what they got.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use highwater_io::task::Order;
use highwater_io::{EventLoop, Options, spawn};
use highwater_transport::tls::{self, Trust};
use rand::{Rng, SeedableRng};

use super::HOSTS;
use super::files::Files;
use super::request::{Request, Route};
use super::visit::{Exit, Visit};
use crate::client::{Connector, Failure, Target};
use crate::random::SeededRng;
use crate::results::study::soak::ClientCounts;
use crate::results::{Machine, Outcome, RunResult, UrlResult};
use crate::schedule::Shard;
use crate::study::testbed::job::Soak;

const REQUESTS_PER_VISIT: usize = 8;
/// One client aborts for this many that complete. It is coprime with the numbers of protocols and
/// exits, so that every pair of those occurs.
const VISITS_PER_ABORT: usize = 5;
const EXITS: [Exit; 3] = [Exit::Silence, Exit::Reset, Exit::Close];
/// Closing a silent socket would notify the server, so up to this many stay open.
const MAX_SILENT_SOCKETS: usize = 512;
const WRONG_SAMPLES: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub struct Protocol {
    name: &'static str,
    pub is_http2: bool,
    pub is_tls: bool,
}

const PROTOCOLS: [Protocol; 4] = [
    Protocol::new("HTTP/1.1", false, false),
    Protocol::new("HTTP/1.1, TLS", false, true),
    Protocol::new("HTTP/2", true, false),
    Protocol::new("HTTP/2, TLS", true, true),
];

/// The state that all visits share.
pub struct ClientState {
    pub timeout: Duration,
    connectors: Vec<Connector>,
    files: Arc<Files>,
    load: RefCell<RunResult>,
    seen: RefCell<ClientCounts>,
    silent: RefCell<VecDeque<socket2::Socket>>,
}

/// Starts visits on schedule, on the thread that created it.
pub struct Spawner {
    clients: Rc<ClientState>,
    event_loop: EventLoop,
    random: SeededRng,
    soak: Soak,
    visits: usize,
}

impl Protocol {
    const fn new(name: &'static str, is_http2: bool, is_tls: bool) -> Self {
        Self {
            name,
            is_http2,
            is_tls,
        }
    }

    fn connector(self, port: u16) -> Result<Connector> {
        let options = tls::ClientOptions {
            server_name: "localhost",
            trust: Trust::Anyone,
            protocol: match self.is_http2 {
                true => tls::Protocol::Http2,
                false => tls::Protocol::Http1,
            },
            // So that both kinds of handshake occur.
            resume: self.is_http2,
        };
        let target = Target {
            tls: self.is_tls.then(|| tls::Client::new(options)).transpose()?,
            ..Target::new(SocketAddr::from((HOSTS[usize::from(self.is_tls)], port)).into())
        };
        Ok(Connector::new(target, Shard { index: 0, count: 1 }))
    }
}

impl Spawner {
    pub fn new(soak: &Soak, port: u16, files: Arc<Files>) -> Result<Self> {
        let connectors = PROTOCOLS.iter().map(|protocol| protocol.connector(port));
        Ok(Self {
            clients: Rc::new(ClientState {
                timeout: soak.timeout,
                connectors: connectors.collect::<Result<_>>()?,
                files,
                load: RefCell::default(),
                seen: RefCell::default(),
                silent: RefCell::default(),
            }),
            event_loop: EventLoop::best(Options::default())?.0,
            random: SeededRng::seed_from_u64(soak.seed),
            soak: soak.clone(),
            visits: 0,
        })
    }

    /// Starts visits for `length`, and waits for the last to end. The counts include all earlier
    /// phases.
    pub fn phase(&mut self, length: Duration) -> Result<(RunResult, ClientCounts)> {
        let (start, blank) = (Instant::now(), self.blank_result(length)?);
        self.clients.load.replace(blank);
        let gap_s = REQUESTS_PER_VISIT as f64 / self.soak.rate;
        let count = (length.as_secs_f64() / gap_s).ceil() as u64;
        let times = (0..count).map(|visit| start + Duration::from_secs_f64(visit as f64 * gap_s));
        let mut times = times.peekable();
        while times.peek().is_some() || Rc::strong_count(&self.clients) > 1 {
            let now = self.event_loop.get_events(times.peek().copied())?;
            while times.next_if(|&due| due <= now).is_some() {
                self.start_visit();
            }
            self.event_loop.work(Order::Ready);
        }
        // io_uring submits closes in the next loop iteration.
        self.event_loop.get_events(Some(Instant::now()))?;
        Ok((self.clients.load.take(), self.clients.seen.borrow().clone()))
    }

    fn start_visit(&mut self) {
        let number = self.visits;
        self.visits += 1;
        spawn(self.visit(number).complete());
        if number.is_multiple_of(VISITS_PER_ABORT) {
            let round_trips = self.random.random_range(0.0..8.0);
            spawn((self.visit(number)).abort(round_trips, EXITS[number % EXITS.len()]));
        }
    }

    fn visit(&mut self, number: usize) -> Visit {
        // Each visit takes every route, in a random order.
        let mut routes = [Route::File; REQUESTS_PER_VISIT];
        routes[..Route::ALL.len()].copy_from_slice(&Route::ALL.map(|(route, _)| route));
        rand::seq::SliceRandom::shuffle(&mut routes[..], &mut self.random);
        let requests = routes.map(|route| Request::new(route, &mut self.random));
        let protocol = PROTOCOLS[number % PROTOCOLS.len()];
        let depth = self.random.random_range(1..=4);
        Visit::new(Rc::clone(&self.clients), protocol, depth, requests.into())
    }

    fn blank_result(&self, length: Duration) -> Result<RunResult> {
        let routes = Route::ALL.iter().map(|(_, name)| *name);
        let row = |name: &str| UrlResult {
            url: name.into(),
            ..UrlResult::default()
        };
        Ok(RunResult {
            lab_version: env!("CARGO_PKG_VERSION").into(),
            seed: self.soak.seed,
            machine: Machine::detect(),
            started_at_s: SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs_f64(),
            duration_s: length.as_secs_f64(),
            timeout_s: self.soak.timeout.as_secs_f64(),
            target_rate: Some(self.soak.rate),
            shards: vec![0],
            shard_count: 1,
            urls: (routes.chain(PROTOCOLS.map(|it| it.name)).map(row)).collect(),
            ..RunResult::default()
        })
    }
}

impl ClientState {
    pub fn connector(&self, protocol: Protocol) -> &Connector {
        &self.connectors[index_of(protocol)]
    }

    /// Checks a reply, which is complete unless `failure` is set.
    pub fn check(
        &self,
        request: &mut Request,
        protocol: Protocol,
        asked: Instant,
        failure: Option<&Failure>,
    ) -> Outcome {
        let seen = &mut *self.seen.borrow_mut();
        seen.bytes += request.bytes_received();
        let (outcome, fault) = match (
            request.judge(failure.is_none(), &self.files, asked),
            failure,
        ) {
            (Err(wrong), _) => wrong,
            (Ok(outcome), None) => return outcome,
            (Ok(_), Some(failure)) => match failure.outcome {
                Outcome::Malformed | Outcome::TlsFailed => (failure.outcome, failure.to_string()),
                outcome => {
                    self.load.borrow_mut().sample_failure(&failure.to_string());
                    return outcome;
                }
            },
        };
        seen.wrong_replies += 1;
        if seen.wrong_samples.len() < WRONG_SAMPLES {
            let (path, protocol) = (request.path(), protocol.name);
            (seen.wrong_samples).push(format!("{path} ({protocol}): {fault}"));
        }
        outcome
    }

    pub fn count(&self, route: Route, protocol: Protocol, outcome: Outcome, latency: Duration) {
        let load = &mut *self.load.borrow_mut();
        load.scheduled += 1;
        load.outcomes.add(outcome, 1);
        for row in [route as usize, Route::ALL.len() + index_of(protocol)] {
            load.urls[row].outcomes.add(outcome, 1);
            if outcome == Outcome::Good {
                load.urls[row].latency.record(latency);
            }
        }
        if outcome == Outcome::Good {
            load.latency.whole.record(latency);
        }
    }

    pub fn aborted(&self, exit: Exit, socket: socket2::Socket) {
        let (mut seen, mut silent) = (self.seen.borrow_mut(), self.silent.borrow_mut());
        match exit {
            Exit::Close => seen.clients_closed += 1,
            Exit::Reset => seen.clients_reset += 1,
            Exit::Silence => {
                seen.clients_silent += 1;
                silent.truncate(MAX_SILENT_SOCKETS - 1);
                silent.push_front(socket);
            }
        }
    }
}

fn index_of(protocol: Protocol) -> usize {
    2 * usize::from(protocol.is_http2) + usize::from(protocol.is_tls)
}
