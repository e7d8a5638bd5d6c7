//! The admin interface: metrics, probes, the status page and the tunable settings.
//!
//! It has its own thread and event loop, so it answers however busy the workers are.

mod access;
mod backend_metrics;
pub mod client;
mod endpoint;
mod exchange;
mod exposition;
mod metrics;
mod routes;
mod server;
mod settings;
mod stats;

use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak, mpsc};
use std::thread;

use anyhow::{Context, anyhow};
pub use settings::Tunables;

use crate::config::{Address, AdminOptions};
use crate::service::ServerState;
use crate::telemetry::status::ServerStatus;
use crate::telemetry::{error_log, output};
use endpoint::SocketFile;
use server::{Closer, Server};

/// The listener, the event loop, its wake-up eventfd, and a file in `/proc`.
const FIXED_DESCRIPTORS: usize = 4;

/// Descriptors to reserve, so that the interface answers when the workers have used all theirs.
pub fn descriptors(options: &AdminOptions) -> usize {
    usize::from(options.address.is_some()) * (FIXED_DESCRIPTORS + server::MAX_CONNECTIONS)
}

/// The parts of a running server that the interface reads or changes.
pub struct ServerView {
    pub watch: Arc<ServerStatus>,
    pub state: Arc<ServerState>,
}

pub struct Admin {
    /// With the port that was bound.
    options: AdminOptions,
    /// `Some` until the admin thread starts.
    socket: Option<Arc<OwnedFd>>,
    /// The running thread's listener, and the handle that closes it after an upgrade.
    listening: Option<(Weak<OwnedFd>, Closer)>,
    file: Option<SocketFile>,
}

impl Admin {
    /// Takes the address, if there is one. Starts no thread.
    pub fn bind(options: &AdminOptions) -> anyhow::Result<Self> {
        let Some(address) = &options.address else {
            return Ok(Self {
                options: options.clone(),
                socket: None,
                listening: None,
                file: None,
            });
        };
        let (socket, bound, file) = endpoint::listen(address).map_err(|error| {
            let cause = match error.kind() {
                ErrorKind::AddrInUse => {
                    "address already in use (choose another with --admin)".into()
                }
                _ => error.to_string(),
            };
            anyhow!("cannot open the admin interface on {address}: {cause}")
        })?;
        Ok(Self {
            file,
            ..Self::adopt(options, bound, socket)
        })
    }

    /// Takes a non-blocking socket that listens on `bound`.
    pub fn adopt(options: &AdminOptions, bound: Address, socket: socket2::Socket) -> Self {
        Self {
            options: AdminOptions {
                address: Some(bound),
                ..*options
            },
            socket: Some(Arc::new(socket.into())),
            listening: None,
            file: None,
        }
    }

    /// For a forked process, which must not keep the address taken.
    pub fn close(&mut self) {
        self.socket = None;
    }

    pub fn socket(&self) -> Option<Arc<OwnedFd>> {
        self.listening.as_ref()?.0.upgrade()
    }

    /// Makes an adopted Unix socket's file ours to remove at the end.
    pub fn own_file(&mut self) {
        if let (None, Some(Address::Unix(path))) = (&self.file, &self.options.address) {
            self.file = SocketFile::of(path).ok();
        }
    }

    /// Leaves the address to a successor.
    pub fn retire_listeners(&mut self) {
        if let Some((_, closer)) = self.listening.take() {
            closer.close();
        }
        std::mem::forget(self.file.take());
    }

    /// Starts the thread, which answers until the process exits or is replaced.
    pub fn start(&mut self, view: &Arc<ServerView>) -> anyhow::Result<()> {
        let Some(socket) = self.socket.take() else {
            return Ok(());
        };
        let (view, is_open) = (Arc::clone(view), self.options.is_open);
        let listening = Arc::downgrade(&socket);
        let (report, outcome) = mpsc::channel();
        let serve = move || match Server::new(socket, is_open, view) {
            Ok(server) => {
                let _ = report.send(Ok(server.closer()));
                error_log::post(format!("the admin interface has stopped: {}", server.run()));
            }
            Err(error) => drop(report.send(Err(error))),
        };
        thread::Builder::new()
            .name("admin".into())
            .spawn(serve)
            .context("cannot start a thread")?;
        let closer = outcome
            .recv()?
            .context("cannot start the admin interface")?;
        self.listening = Some((listening, closer));
        Ok(())
    }

    pub fn url(&self) -> Option<String> {
        Some(match self.options.address.as_ref()? {
            Address::Tcp(address) => format!("http://{address}/"),
            unix => unix.to_string(),
        })
    }

    /// Prints the counters, if they were asked for.
    pub fn finish(self, view: &ServerView) {
        if self.options.print_stats
            && let Err(error) = output::print(stats::document(view).to_string())
        {
            error_log::post(format!("cannot print the counters: {error}"));
        }
    }
}
