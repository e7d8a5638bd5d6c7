//! `highwater-lab load` as its users run it: against nginx, and against scripted servers.

mod harness;
mod inactive;
mod misbehaving;
mod nginx;
mod outputs;
mod protocols;
mod truth;
