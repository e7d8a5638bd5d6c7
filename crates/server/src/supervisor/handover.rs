//! The upgrade protocol between the old process (predecessor) and the new one (successor), over a
//! socket that is the successor's standard input.
//!
//! The predecessor sends each listener, and then `End`. The successor replies once its workers
//! accept, and the predecessor closes the socket once its own have stopped. The two may be
//! different versions, so a message may gain fields with defaults, and must never lose one.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::Duration;
use std::{env, process};

use anyhow::{Context, bail};
use rustix::io::retry_on_intr;
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};

use super::inherited::{Inherited, Label};
use super::sandbox::{Rule, Sandbox};

/// Holds the predecessor's process id.
const VARIABLE: &str = "HIGHWATER_PREDECESSOR";
/// Far more than a label with the longest path.
const MESSAGE_BYTES: usize = 16 * 1024;

#[derive(Serialize, Deserialize)]
enum Message {
    /// Comes with the first socket of an address.
    Address(Label),
    /// Comes with one more socket of the last address.
    Socket,
    Rule(Rule),
    End,
}

/// All that a successor is given.
#[derive(Default)]
pub struct Handover {
    pub addresses: Vec<(Label, Vec<Arc<OwnedFd>>)>,
    pub sandbox: Option<Sandbox>,
}

/// The predecessor's end.
pub struct Successor(Socket);

impl Successor {
    /// Runs `program` with the arguments that we were given.
    pub fn start(program: &Path, timeout: Duration) -> io::Result<(Child, Self)> {
        let (link, far_end) = Socket::pair(Domain::UNIX, Type::SEQPACKET, None)?;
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
                self.send(&first.take().unwrap_or(Message::Socket), Some(&socket))?;
            }
        }
        for rule in handover.sandbox.into_iter().flat_map(|sandbox| sandbox.0) {
            self.send(&Message::Rule(rule), None)?;
        }
        self.send(&Message::End, None)?;
        (&self.0).read_exact(&mut [0])
    }

    fn send(&self, message: &Message, socket: Option<&OwnedFd>) -> io::Result<()> {
        let bytes = serde_json::to_vec(message)?;
        let sockets = Vec::from_iter(socket.map(AsFd::as_fd));
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&sockets));
        let parts = [IoSlice::new(&bytes)];
        retry_on_intr(|| net::sendmsg(&self.0, &parts, &mut control, SendFlags::NOSIGNAL))?;
        Ok(())
    }
}

/// The successor's end.
pub struct Predecessor(Socket);

impl Predecessor {
    /// `None` unless a running server has started this process.
    pub fn find() -> anyhow::Result<Option<Self>> {
        if env::var(VARIABLE) != Ok(std::os::unix::process::parent_id().to_string()) {
            return Ok(None);
        }
        let link = io::stdin().as_fd().try_clone_to_owned()?;
        rustix::stdio::dup2_stdin(File::open("/dev/null").context("cannot open /dev/null")?)?;
        Ok(Some(Self(link.into())))
    }

    pub fn inherit(&self) -> anyhow::Result<(Vec<Inherited>, Option<Sandbox>)> {
        let (mut all, mut rules) = (Vec::new(), Vec::new());
        loop {
            match (self.receive()?, all.last_mut()) {
                ((Message::Address(label), Some(socket)), _) => {
                    all.push(Inherited::new(socket, label)?);
                }
                ((Message::Socket, Some(socket)), Some(last)) => last.sockets.push(socket),
                ((Message::Rule(rule), _), _) => rules.push(rule),
                ((Message::End, _), _) => break,
                _ => bail!("a socket did not arrive (is the limit on open files too low?)"),
            }
        }
        Ok((all, (!rules.is_empty()).then_some(Sandbox(rules))))
    }

    /// Returns when the predecessor has let go of the listeners, or has gone.
    pub fn take_over(self) {
        if self.0.send(&[0]).is_ok() {
            let _ = (&self.0).read_exact(&mut [0]);
        }
    }

    fn receive(&self) -> anyhow::Result<(Message, Option<Socket>)> {
        let mut bytes = [0; MESSAGE_BYTES];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let (parts, flags) = (&mut [IoSliceMut::new(&mut bytes)], RecvFlags::CMSG_CLOEXEC);
        let len = retry_on_intr(|| net::recvmsg(&self.0, parts, &mut control, flags))?.bytes;
        let socket = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut sockets) => sockets.next(),
            _ => None,
        });
        let message = serde_json::from_slice(&bytes[..len])?;
        Ok((message, socket.map(Socket::from)))
    }
}
