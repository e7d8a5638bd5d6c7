//! How `highwater reload` asks a server to reload, and learns the outcome.
//!
//! The server listens on an abstract Unix socket that is named after its process id. A request is
//! the identity of the file that the client means, if it names one. Only root and the server's own user are obeyed, as for a signal. Unlike a signal,
//! a request cannot harm a process that has since been given the id.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;
use std::{fs, process, thread};

use anyhow::{Context, bail, ensure};
use rustix::net::sockopt::socket_peercred;
use rustix::process::geteuid;
use serde::{Deserialize, Serialize};

/// A reload waits for an upgrade that is under way, which has 60 s.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(90);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// The two ends may be different versions, so a variant may gain fields and must never lose one.
#[derive(Serialize, Deserialize)]
pub enum ReloadOutcome {
    Taken {
        subject: String,
        /// A line for each setting that keeps its old value.
        kept: Vec<String>,
    },
    Refused {
        reason: String,
    },
    Forbidden,
}

/// A client that waits for the outcome.
pub struct Requester {
    stream: UnixStream,
    /// The device and inode of the file that it wants loaded.
    pub file: Option<(u64, u64)>,
}

impl Requester {
    fn read(stream: UnixStream) -> io::Result<Self> {
        stream.set_read_timeout(Some(REQUEST_TIMEOUT))?;
        let file = serde_json::from_reader((&stream).take(256))?;
        Ok(Self { stream, file })
    }

    /// Never waits: the socket's buffer holds the whole answer.
    pub fn answer(self, outcome: &ReloadOutcome) {
        if self.stream.set_nonblocking(true).is_ok() {
            let _ = serde_json::to_writer(io::BufWriter::new(&self.stream), outcome);
        }
    }
}

pub fn listen(take: impl Fn(Requester) + Send + 'static) -> io::Result<()> {
    let listener = UnixListener::bind_addr(&address(process::id())?)?;
    let serve = move || {
        for accepted in listener.incoming() {
            let Ok(stream) = accepted else {
                thread::sleep(ACCEPT_RETRY);
                continue;
            };
            let user = highwater_io::process::peer_user(&stream);
            if !user.is_ok_and(|user| user == 0 || user == geteuid().as_raw()) {
                Requester { stream, file: None }.answer(&ReloadOutcome::Forbidden);
            } else if let Ok(requester) = Requester::read(stream) {
                take(requester);
            }
        }
    };
    let thread = thread::Builder::new().name("reload-socket".into());
    thread.spawn(serve).map(drop)
}

/// Has the server with this process id reload, and waits until it has.
pub fn request_reload(pid: u32, file: Option<&Path>) -> anyhow::Result<ReloadOutcome> {
    let mut stream = match UnixStream::connect_addr(&address(pid)?) {
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => bail!(
            "process {pid} is not a running server that can reload (only the event model can)"
        ),
        connected => connected.with_context(|| format!("cannot reach process {pid}"))?,
    };
    ensure!(
        socket_peercred(&stream)?.pid.as_raw_nonzero().get() as u32 == pid,
        "another process has taken the socket of process {pid} (send SIGHUP instead)"
    );
    stream.set_read_timeout(Some(ANSWER_TIMEOUT))?;
    let file = file.map(fs::metadata).transpose()?;
    // A server that forbids the request answers without reading it.
    let _ = serde_json::to_writer(&stream, &file.map(|it| (it.dev(), it.ino())));
    let _ = stream.shutdown(Shutdown::Write);
    let mut answer = Vec::new();
    if let Err(error) = stream.read_to_end(&mut answer)
        && error.kind() != io::ErrorKind::ConnectionReset
    {
        bail!("process {pid} did not answer: {error}");
    }
    serde_json::from_slice(&answer)
        .ok()
        .with_context(|| format!("process {pid} is stopping, or has been replaced"))
}

/// Containers that share the host's network may each have a process with this id.
fn address(pid: u32) -> io::Result<SocketAddr> {
    let namespace = fs::metadata("/proc/self/ns/pid").map_or(0, |found| found.ino());
    SocketAddr::from_abstract_name(format!("highwater/reload/{namespace}/{pid}"))
}
