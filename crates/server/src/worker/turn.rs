//! A turn of the loop: get events, accept, work.

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Instant;

use highwater_io::task::Order;
use highwater_io::{EventLoop, Socket};

use super::accept::{Acceptor, Listening};
use crate::config::Dispatch;
use crate::connection::{self, Context};

#[derive(Clone, Copy)]
pub struct Settings {
    pub dispatch: Dispatch,
    /// For this loop.
    pub max_connections: usize,
}

pub struct Turns {
    context: Rc<Context>,
    acceptor: Acceptor,
    // Last, since listeners must be dropped before their loop.
    event_loop: EventLoop,
}

impl Turns {
    pub fn new(
        event_loop: EventLoop,
        listeners: Vec<Listening>,
        context: Rc<Context>,
        settings: Settings,
    ) -> io::Result<Self> {
        Ok(Self {
            acceptor: Acceptor::new(listeners, settings)?,
            context,
            event_loop,
        })
    }

    /// Sleeps no longer than until `deadline`.
    pub fn turn(&mut self, deadline: Option<Instant>) -> io::Result<()> {
        let deadline = self.acceptor.deadline(&self.context).or(deadline);
        let now = self.event_loop.get_events(deadline)?;
        self.acceptor.accept(now, &self.context);
        self.event_loop.work(usize::MAX, Order::Ready);
        Ok(())
    }

    /// Serves a non-blocking connection that was accepted elsewhere.
    pub fn adopt(&mut self, fd: OwnedFd, peer: Option<IpAddr>) {
        connection::start(Socket::new(fd), peer, &self.context);
    }

    pub fn open_connections(&self) -> usize {
        self.context.census.open()
    }

    /// Stops listening, and has each connection end after its response in flight.
    pub fn begin_draining(&mut self) -> io::Result<()> {
        self.event_loop.get_events(Some(Instant::now()))?;
        self.context.census.begin_draining();
        self.acceptor.close(&self.context);
        self.event_loop.work(usize::MAX, Order::Ready);
        Ok(())
    }
}
