//! A site on disk, a server on port 0, and a client that shares no code with that server.

#[allow(dead_code, reason = "other suites use it")]
mod allocations;
mod browser;
mod client;
mod server;
mod site;

use std::thread;
use std::time::{Duration, Instant};

#[allow(unused_imports, reason = "other suites use it")]
pub use allocations::counting_allocations;
pub use browser::chromium;
pub use client::{Client, Reply, request};
pub use server::{Mode, Server, highwater};
pub use site::{Site, noise, prose};

/// How long to wait for something that should happen at once. Only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(20);

/// More than the kernel buffers on loopback, so a response stays in flight until it is read.
pub const UNBUFFERABLE: u64 = 48 << 20;

/// Polls until `condition` holds.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// The line of a configuration that lets CGI scripts run as the user who runs the tests.
pub fn cgi_user() -> &'static str {
    match rustix::process::geteuid().is_root() {
        true => "user = 'root'\n",
        false => "",
    }
}
