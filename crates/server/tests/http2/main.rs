//! HTTP/2, through the built binary: with real clients, and frame by frame.

#[path = "../server/harness/mod.rs"]
#[allow(dead_code, unused_imports)]
mod harness;

#[path = "../tls/client.rs"]
#[allow(dead_code)]
mod tls_client;

mod clients;
mod conformance;
mod floods;
mod frames;
mod lifetime;
mod priorities;
mod resources;
mod streams;
mod websockets;

use harness::Mode;

const DRIVERS: [Mode; 2] = [Mode("--driver uring"), Mode("--driver epoll")];
const DEFAULT: Mode = Mode("");
