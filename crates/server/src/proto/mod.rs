//! A client's connection, as one task: the PROXY header, the TLS handshake, then HTTP/1 (`h1`) or
//! HTTP/2 (`h2`), which give each request to the `service`. It is the same code on every driver and
//! in every model.

mod detect;
mod encode;
mod exchange;
mod h1;
mod h2;
mod handshake;
mod handshake_limiter;
mod memory_trim;
mod peer;
mod proxy_protocol;
mod refusal;
mod response_body;
mod socket;
mod table;

use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::rc::Rc;
use std::sync::Arc;

use highwater_admission::worker::Shedding;
use highwater_http::{FieldIndex, Limits, RequestHead, Status};
use highwater_io::Socket;
use highwater_transport::tls::{self, Protocol};

use crate::config::{Config, ListenerOptions, Timeouts, Trust};
use crate::handler::files::Files;
use crate::message::Trace;
use crate::overload::TARGET_WITHOUT_ADMISSION;
use crate::overload::request_queue::RequestQueue;
use crate::service::{self, ServerState, Service};
use crate::telemetry::access_log::{AccessLog, LogEntry};
use crate::telemetry::counters::{Counter, Counters};
use crate::telemetry::routes::ReadyResponses;
use encode::Encoder;
use h1::Http1;
use handshake_limiter::HandshakeLimiter;
use peer::Peer;
use socket::ClientSocket;
use table::ConnectionTable;

/// What the connections of one worker share.
pub struct Context {
    pub connections: ConnectionTable,
    pub files: Rc<Files>,
    /// A reload replaces it. A request that waits keeps the one that it began with.
    pub service: RefCell<Rc<Service>>,
    /// A reload replaces this as well.
    pub tls: RefCell<Option<tls::Server>>,
    pub handshakes: HandshakeLimiter,
    pub counters: Counters,
    pub requests: RequestQueue,
    pub shedding: Cell<Shedding>,
    pub ready_responses: ReadyResponses,
    /// Scratch space for the HTTP/1 request that is being parsed.
    field_index: RefCell<FieldIndex>,
    h2: h2::WorkerState,
    pub state: Arc<ServerState>,
    limits: Cell<Limits>,
    timeouts: Cell<Timeouts>,
    per_client: Cell<Option<NonZeroUsize>>,
    pub trust: RefCell<Trust>,
    reads_at_accept: bool,
    access_log: RefCell<Option<Rc<AccessLog>>>,
    encoder: Encoder,
}

impl Context {
    pub fn new(
        config: &Config,
        shared: Arc<service::SharedService>,
        files: Files,
        access_log: Option<AccessLog>,
        descriptor_slots: usize,
        counters: Counters,
    ) -> Self {
        let files = Rc::new(files);
        Self {
            tls: RefCell::new(shared.tls.clone()),
            handshakes: HandshakeLimiter::new(config.dispatch.admission),
            state: Arc::clone(&shared.state),
            service: RefCell::new(Rc::new(Service::new(shared, Rc::clone(&files), counters))),
            connections: ConnectionTable::new(descriptor_slots, counters),
            files,
            counters,
            requests: RequestQueue::new(
                (config.dispatch.admission).unwrap_or(TARGET_WITHOUT_ADMISSION),
            ),
            shedding: Cell::default(),
            ready_responses: ReadyResponses::default(),
            field_index: RefCell::default(),
            h2: h2::WorkerState::default(),
            limits: config.limits_before_routing().into(),
            timeouts: config.timeouts.into(),
            per_client: config.dispatch.max_connections_per_client.into(),
            trust: config.trust.clone().into(),
            reads_at_accept: config.dispatch.reads_at_accept(),
            access_log: access_log.map(Rc::new).into(),
            encoder: Encoder::new(config.dispatch.copies_small_bodies()),
        }
    }

    /// Has every request from now on served by `config`, and closes each open connection after
    /// its next response.
    pub fn reload(
        &self,
        config: &Config,
        shared: Arc<service::SharedService>,
        access_log: Option<AccessLog>,
    ) {
        self.tls.replace(shared.tls.clone());
        self.service.replace(Rc::new(Service::new(
            shared,
            Rc::clone(&self.files),
            self.counters,
        )));
        self.limits.set(config.limits_before_routing());
        self.timeouts.set(config.timeouts);
        self.per_client
            .set(config.dispatch.max_connections_per_client);
        self.trust.replace(config.trust.clone());
        self.access_log.replace(access_log.map(Rc::new));
        self.connections.close_after_next_response();
    }

    #[inline]
    fn has_access_log(&self) -> bool {
        self.access_log.borrow().is_some()
    }

    /// Counts and logs a response. `request` is `None` if it could not be parsed.
    #[inline]
    fn record(
        &self,
        peer: Option<IpAddr>,
        request: Option<&RequestHead<'_>>,
        status: Status,
        body_bytes: u64,
        trace: &Trace,
    ) {
        self.counters.response(status);
        if let Some(route) = &trace.route {
            route.response(status);
        }
        if let Some(log) = &*self.access_log.borrow() {
            log.record(&LogEntry {
                peer,
                request,
                status,
                body_bytes,
                trace,
            });
        }
    }

    /// Notes that a client left while its request waited in the queue.
    fn record_client_left(&self) {
        self.counters.add(Counter::RefusedClientLeft, 1);
        self.requests.scheduler().record_abandoned();
    }
}

/// Serves `socket`, or refuses it and returns false. `address` is `None` on a Unix socket.
pub fn start(
    socket: Socket,
    address: Option<IpAddr>,
    options: ListenerOptions,
    context: &Rc<Context>,
) -> bool {
    let Some(peer) = Peer::admit(address, context) else {
        context.counters.add(Counter::RefusedPerClientLimit, 1);
        match options.tls {
            // Saying why would take a handshake.
            true => socket.reset(),
            false => refusal::reject_connection(&socket, address, context),
        }
        return false;
    };
    if options.tls && context.reads_at_accept {
        // The signature then falls in the accept phase, which the handshake limiter can stop.
        socket.expect_input();
    }
    let mut socket = ClientSocket::new(socket, peer, Rc::clone(context));
    // A block keeps the socket where it was captured. An `async fn` that took it by value would hold
    // it twice.
    let task = async move {
        if options == ListenerOptions::default()
            || Box::pin(open(&mut socket, options)).await.is_some()
        {
            match detect::protocol(&mut socket).await {
                Some(Protocol::Http1) => Http1::new(&mut socket).serve().await,
                Some(Protocol::Http2) => Box::pin(h2::serve(&mut socket)).await,
                None => {}
            }
        }
    };
    spawn(task, context);
    true
}

/// Reads what comes before HTTP: the PROXY header and the TLS handshake. `None` if the connection
/// is to close.
async fn open(socket: &mut ClientSocket, options: ListenerOptions) -> Option<()> {
    if options.proxy_protocol {
        proxy_protocol::read(socket, options).await?;
    }
    if options.tls {
        handshake::secure(socket).await?;
    }
    Some(())
}

#[inline]
fn spawn(task: impl Future<Output = ()> + 'static, context: &Context) {
    if context.reads_at_accept || highwater_io::reads_eagerly() {
        highwater_io::spawn_now(task);
    } else {
        highwater_io::spawn(task);
    }
}
