//! A turn of the loop: get events, accept, work.

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use highwater_admission::worker::{QueueSample, Turn};
use highwater_io::task::{self, Order};
use highwater_io::{EventLoop, Socket, meter};

use super::accept::{Acceptor, Listening, Phase};
use super::admission::Admission;
use crate::config::{Dispatch, ListenerOptions, WorkOrder};
use crate::proto::{self, Context};
use crate::telemetry::counters::Counter;
use crate::telemetry::table::Table;

/// After a turn with this many polls the next does not sleep. A driver does part of a turn's work
/// inside its wait, and only a wait that cannot sleep shows how long that takes.
const HEAVY_TURN: usize = 32;

#[derive(Clone, Copy)]
pub struct Settings {
    pub dispatch: Dispatch,
    /// For this loop.
    pub max_connections: usize,
    /// Has the settings that can change while the server runs.
    pub table: Table,
}

pub struct Turns {
    context: Rc<Context>,
    acceptor: Acceptor,
    admission: Admission,
    table: Table,
    accept_on_close: bool,
    last_ended: Instant,
    was_heavy: bool,
    // Last, since listeners must be dropped before their loop.
    event_loop: EventLoop,
}

/// When each phase of a turn ended.
struct Times {
    /// When the loop last had nothing to do, as far as is known.
    busy_from: Instant,
    got_events: Instant,
    accepted: Instant,
    worked: Instant,
}

impl Turns {
    pub fn new(
        event_loop: EventLoop,
        listeners: Vec<Listening>,
        context: Rc<Context>,
        settings: Settings,
    ) -> io::Result<Self> {
        Ok(Self {
            acceptor: Acceptor::new(listeners, &settings, Rc::clone(&context))?,
            admission: Admission::new(&settings.dispatch, Rc::clone(&context)),
            table: settings.table,
            accept_on_close: settings.dispatch.accept_on_close,
            last_ended: Instant::now(),
            was_heavy: false,
            context,
            event_loop,
        })
    }

    /// Sleeps no longer than until `deadline`.
    pub fn turn(&mut self, deadline: Option<Instant>) -> io::Result<()> {
        let (busy_from, got_events) = self.get_events(deadline)?;
        let tuning = self.table.tuning();
        let listen_wait = self.acceptor.ranking_wait();
        let limit = self.admission.begin_turn(got_events, &tuning, listen_wait);
        let phase = self.acceptor.accept(limit, &mut self.admission);
        let accepted = if phase.looked {
            Instant::now()
        } else {
            got_events
        };
        let taken = phase.served + phase.refused;
        // A trusted proxy's health checks must not use up the time that is kept for new connections.
        let time = (accepted - got_events) * u32::from(phase.trusted < taken);
        self.admission.end_accepting(got_events, taken, time);
        let order = order_of(tuning.order);
        self.context
            .files
            .is_busy
            .set(phase.waiting > 0 || task::ready_count() > 1 || self.admission.is_behind());
        let polled = self.work(order, limit);
        self.account(
            phase,
            polled,
            order,
            &Times {
                busy_from,
                got_events,
                accepted,
                worked: Instant::now(),
            },
        );
        Ok(())
    }

    /// Serves a non-blocking connection that was accepted elsewhere.
    pub fn adopt(&mut self, fd: OwnedFd, peer: Option<IpAddr>, options: ListenerOptions) {
        // This loop may have slept in something else since it last read its clock.
        self.last_ended = self.event_loop.read_clock();
        proto::start(Socket::new(fd), peer, options, &self.context);
    }

    pub fn open_connections(&self) -> usize {
        self.context.connections.open()
    }

    /// Stops listening, and has each connection end after its response in flight.
    pub fn begin_draining(&mut self) -> io::Result<()> {
        self.event_loop.get_events(Some(Instant::now()))?;
        self.context.connections.begin_draining();
        self.stop_listening();
        self.turn(Some(Instant::now()))
    }

    pub fn stop_listening(&mut self) {
        let limit = self.admission.accept_limit(&self.table.tuning());
        self.acceptor.close(limit, &mut self.admission);
    }

    /// Returns since when the loop has been busy, and the turn's time.
    fn get_events(&mut self, deadline: Option<Instant>) -> io::Result<(Instant, Instant)> {
        let at_once = (self.was_heavy || task::ready_count() > 0).then_some(self.last_ended);
        let deadlines = [
            at_once,
            self.acceptor.deadline(),
            self.admission.deadline(),
            deadline,
        ];
        let deadline = deadlines.into_iter().flatten().min();
        let may_sleep = deadline.is_none_or(|deadline| deadline > self.last_ended);
        if deadline.is_none() {
            self.admission.note_idle();
        }
        let now = self.event_loop.get_events(deadline)?;
        Ok((if may_sleep { now } else { self.last_ended }, now))
    }

    fn work(&mut self, order: Order, limit: Option<usize>) -> usize {
        let polled = if self.accept_on_close {
            let (connections, mut open) = (&self.context.connections, self.open_connections());
            self.event_loop.work_with(order, || {
                if connections.open() < open {
                    self.acceptor.accept_unasked(limit, &mut self.admission);
                }
                open = connections.open();
            })
        } else {
            self.event_loop.work(order)
        };
        self.was_heavy = polled >= HEAVY_TURN;
        polled
    }

    /// Tells the counters and admission what the turn did.
    fn account(&mut self, phase: Phase, polled: usize, order: Order, times: &Times) {
        let counters = &self.context.counters;
        counters.add(Counter::Turns, 1);
        counters.add_time(Counter::GetEventsTime, times.got_events - self.last_ended);
        counters.add_time(Counter::AcceptTime, times.accepted - times.got_events);
        counters.add_time(Counter::WorkTime, times.worked - times.accepted);
        counters.add_activity(meter::take());
        self.context
            .ready_responses
            .end_turn(times.worked - times.got_events, counters);
        self.last_ended = times.worked;
        let accepted = self.acceptor.take_served();
        // Connections served in the accept phase leave their closes for the next wait to submit.
        self.was_heavy |= accepted > 0 && self.admission.is_behind();

        let (now, busy) = (times.worked, times.worked - times.busy_from);
        let (bulk, (disk, refused_cold)) = (
            task::bulk_queue(order),
            self.context.files.take_disk_queue(now),
        );
        let turn = Turn {
            busy,
            listen: QueueSample {
                served: accepted,
                waiting: phase.waiting,
                wait: phase.queue_wait,
            },
            reset: phase.reset,
            is_full: phase.is_full,
            requests: self.context.requests.scheduler().end_turn(
                now,
                busy,
                polled,
                accepted + phase.refused,
            ),
            bulk: QueueSample {
                served: bulk.served,
                waiting: bulk.waiting,
                wait: bulk.oldest.map_or(Duration::ZERO, |since| now - since),
            },
            disk,
            refused_cold,
        };
        self.admission
            .observe(times.worked, &turn, self.acceptor.queues());
    }
}

fn order_of(order: WorkOrder) -> Order {
    match order {
        WorkOrder::Ready => Order::Ready,
        WorkOrder::Fifo => Order::Oldest,
        WorkOrder::Lifo => Order::Newest,
        WorkOrder::Srpt => Order::Shortest,
    }
}
