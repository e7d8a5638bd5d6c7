//! HTTP/2, through the built binary: with real clients, and frame by frame.

#[path = "../server/harness/mod.rs"]
#[allow(dead_code, unused_imports)]
mod harness;

mod clients;
mod floods;
mod frames;
mod lifetime;
mod streams;

use harness::Mode;

const DRIVERS: [Mode; 2] = [Mode("--driver uring"), Mode("--driver epoll")];
const DEFAULT: Mode = Mode("");
