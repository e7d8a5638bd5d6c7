//! What systemd gives a service, and is told by it. Without systemd none of this does anything.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;
use std::{env, io};

use anyhow::{Context, ensure};
use sd_notify::NotifyState;
use socket2::{Socket, Type};

use super::inherited::Inherited;
use crate::telemetry::error_log;

/// How long a notification waits for room in systemd's queue. A lost `READY=1` fails the service.
const NOTIFY_TIMEOUT: Duration = Duration::from_secs(2);

/// The listeners of socket activation.
pub fn sockets() -> anyhow::Result<Vec<Inherited>> {
    let passed = sd_notify::listen_fds().and_then(|fds| highwater_io::process::claim(fds.len()));
    let inherit = |socket: Socket| {
        ensure!(
            socket.r#type().is_ok_and(|kind| kind == Type::STREAM) && socket.is_listener()?,
            "one is not a listening stream socket (use ListenStream= and Accept=no)"
        );
        Inherited::from_systemd(socket)
    };
    let sockets = passed.map_err(anyhow::Error::from).and_then(|passed| {
        let passed = passed.into_iter();
        passed.map(|fd| inherit(fd.into())).collect()
    });
    sockets.context("cannot take the sockets that systemd passed")
}

pub fn ready(status: &str) {
    tell(&[NotifyState::Ready, NotifyState::Status(status)]);
}

pub fn reloading() {
    if let Ok(now) = NotifyState::monotonic_usec_now() {
        tell(&[NotifyState::Reloading, now]);
    }
}

/// Systemd listens only to the main process, so it is the predecessor that names its successor.
pub fn replaced_by(pid: u32) {
    tell(&[NotifyState::MainPid(pid)]);
}

pub fn stopping() {
    tell(&[NotifyState::Stopping]);
}

fn tell(states: &[NotifyState<'_>]) {
    if let Err(error) = send(states) {
        error_log::post(format!("cannot notify systemd: {error}"));
    }
}

/// `sd_notify::notify` waits without limit, and does not know that `@` begins an abstract name.
fn send(states: &[NotifyState<'_>]) -> io::Result<()> {
    let Some(name) = env::var_os("NOTIFY_SOCKET").filter(|name| !name.is_empty()) else {
        return Ok(());
    };
    let address = match name.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(name)?,
    };
    let lines: String = states.iter().map(|state| format!("{state}\n")).collect();
    let socket = UnixDatagram::unbound()?;
    socket.set_write_timeout(Some(NOTIFY_TIMEOUT))?;
    socket.send_to_addr(lines.as_bytes(), &address).map(drop)
}
