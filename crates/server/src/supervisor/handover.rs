//! The upgrade protocol between the old process (predecessor) and the new one (successor), over a
//! socket that is the successor's standard input.
//!
//! The predecessor sends each listener, and then `End`. The successor replies once its workers
//! accept, and the predecessor closes the socket once its own have stopped. The two may be
//! different versions, so a message may gain fields with defaults, and must never lose one.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::Duration;
use std::{env, process};

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};
use socket2::Socket;

use super::broker::Broker;
use super::fd_passing;
use super::inherited::{Inherited, Label};
use super::sandbox::{Rule, Sandbox};
use crate::config::Opener;

/// Holds the predecessor's process id.
const VARIABLE: &str = "HIGHWATER_PREDECESSOR";

#[derive(Serialize, Deserialize)]
enum Message {
    /// Comes with the first socket of an address.
    Address(Label),
    /// Comes with one more socket of the last address.
    Socket,
    Rule(Rule),
    /// Comes with the open `pid-file`.
    PidFile,
    /// Comes with the socket to the file broker, if there is one.
    End,
}

/// All that a successor is given.
#[derive(Default)]
pub struct Handover {
    pub addresses: Vec<(Label, Vec<Arc<OwnedFd>>)>,
    pub sandbox: Option<Sandbox>,
    pub pid_file: Option<File>,
    pub broker: Option<Broker>,
}

/// A [`Handover`], as the successor receives it.
#[derive(Default)]
pub struct Inheritance {
    pub(super) sockets: Vec<Inherited>,
    pub(super) sandbox: Option<Sandbox>,
    pub(super) pid_file: Option<File>,
    pub(super) broker: Option<Broker>,
}

/// The predecessor's end.
pub struct Successor(Socket);

impl Successor {
    /// Runs `program` with the arguments that we were given.
    pub fn start(program: &Path, timeout: Duration) -> io::Result<(Child, Self)> {
        let (link, far_end) = fd_passing::pair()?;
        link.set_read_timeout(Some(timeout))?;
        link.set_write_timeout(Some(timeout))?;
        let process = Command::new(program)
            .args(env::args_os().skip(1))
            .env(VARIABLE, process::id().to_string())
            .stdin(OwnedFd::from(far_end))
            .spawn()?;
        Ok((process, Self(link)))
    }

    /// Sends the sockets, and returns when the successor serves.
    pub fn hand_over(&self, handover: Handover) -> io::Result<()> {
        for (label, sockets) in handover.addresses {
            let mut first = Some(Message::Address(label));
            for socket in sockets {
                self.send(
                    &first.take().unwrap_or(Message::Socket),
                    Some(socket.as_fd()),
                )?;
            }
        }
        for rule in handover.sandbox.into_iter().flat_map(|sandbox| sandbox.0) {
            self.send(&Message::Rule(rule), None)?;
        }
        if let Some(file) = &handover.pid_file {
            self.send(&Message::PidFile, Some(file.as_fd()))?;
        }
        self.send(&Message::End, handover.broker.as_ref().map(Broker::socket))?;
        (&self.0).read_exact(&mut [0])
    }

    fn send(&self, message: &Message, fd: Option<BorrowedFd<'_>>) -> io::Result<()> {
        fd_passing::send(&self.0, &serde_json::to_vec(message)?, fd)
    }
}

/// The successor's end.
pub struct Predecessor(Socket);

/// Takes all that a predecessor hands over. There is none unless a running server has started this
/// process.
pub fn inherit() -> anyhow::Result<(Option<Predecessor>, Inheritance)> {
    if env::var(VARIABLE) != Ok(std::os::unix::process::parent_id().to_string()) {
        return Ok((None, Inheritance::default()));
    }
    let link = Socket::from(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(File::open("/dev/null").context("cannot open /dev/null")?)?;
    let (mut all, mut rules) = (Inheritance::default(), Vec::new());
    all.broker = loop {
        let (bytes, fd) = fd_passing::receive(&link)?;
        match (serde_json::from_slice(&bytes)?, fd, all.sockets.last_mut()) {
            (Message::Address(label), Some(socket), _) => {
                all.sockets.push(Inherited::new(socket.into(), label)?);
            }
            (Message::Socket, Some(socket), Some(last)) => last.sockets.push(socket.into()),
            (Message::Rule(rule), _, _) => rules.push(rule),
            (Message::PidFile, Some(file), _) => all.pid_file = Some(file.into()),
            (Message::End, broker, _) => break broker.map(Broker::adopt),
            _ => bail!("a socket did not arrive (is the limit on open files too low?)"),
        }
    };
    all.sandbox = (!rules.is_empty()).then_some(Sandbox(rules));
    Ok((Some(Predecessor(link)), all))
}

impl Inheritance {
    pub fn opener(&self) -> Opener {
        Broker::opener(self.broker.as_ref())
    }
}

impl Predecessor {
    /// Returns when the predecessor has let go of the listeners, or has gone.
    pub fn take_over(self) {
        if self.0.send(&[0]).is_ok() {
            let _ = (&self.0).read_exact(&mut [0]);
        }
    }
}
