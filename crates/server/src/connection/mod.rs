//! A client's connection, as one task. It is the same code on every driver.

mod census;
mod encode;
mod http1;
mod wire;

use std::net::IpAddr;
use std::rc::Rc;

use highwater_http::Limits;
use highwater_io::Socket;

use crate::config::{Config, Timeouts};
use crate::handler::files::Files;
use crate::observe::access_log::AccessLog;
use crate::observe::counters::Counters;
use census::Census;
use encode::DateField;
use http1::Http1;
use wire::Wire;

/// What the connections of one worker share.
pub struct Context {
    pub census: Census,
    pub files: Files,
    #[allow(dead_code)]
    pub counters: Counters,
    limits: Limits,
    timeouts: Timeouts,
    access_log: Option<Rc<AccessLog>>,
    date: DateField,
}

impl Context {
    pub fn new(
        config: &Config,
        files: Files,
        access_log: Option<AccessLog>,
        counters: Counters,
    ) -> Self {
        Self {
            census: Census::default(),
            files,
            counters,
            limits: config.limits,
            timeouts: config.timeouts,
            access_log: access_log.map(Rc::new),
            date: DateField::default(),
        }
    }
}

/// Serves `socket` from the next work phase on. `peer` is `None` on a Unix socket.
pub fn start(socket: Socket, peer: Option<IpAddr>, context: &Rc<Context>) {
    let mut connection = Http1::new(Wire::new(socket, Rc::clone(context)), peer);
    // The block keeps the connection where it was captured. An `async fn` that took it by value
    // would hold it twice.
    highwater_io::spawn(async move { connection.serve().await });
}
