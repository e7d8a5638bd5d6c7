//! The link and the probe, with real packets. They need /dev/net/tun and namespaces.

mod command;
mod harness;
mod load;
mod study;
