//! TLS through the built binary, against rustls, curl, OpenSSL and the ACME authority Pebble.

#[path = "../server/harness/mod.rs"]
#[allow(dead_code, unused_imports)]
mod harness;

mod acme;
mod certificates;
mod client;
mod client_certificates;
mod handshakes;
mod records;
mod sites;
