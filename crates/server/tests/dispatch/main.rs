//! Each dispatch option does what it says, by the server's counters or its system calls. That each
//! mode also speaks HTTP is the `server` suite's business.

mod accepting;
mod eagerness;
mod flags;
#[allow(dead_code, unused_imports, reason = "it is the `server` suite's")]
#[path = "../server/harness/mod.rs"]
mod harness;
mod mechanisms;
mod order;
mod sending;
mod watch;

const READINESS_DRIVERS: [&str; 6] = ["epoll", "epoll-level", "poll", "select", "rtsig", "hybrid"];

fn every_driver() -> impl Iterator<Item = &'static str> {
    READINESS_DRIVERS.into_iter().chain(["uring"])
}
