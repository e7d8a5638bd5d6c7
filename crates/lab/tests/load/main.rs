//! `highwater-lab load` as its users run it: against nginx, and against scripted servers.

mod files;
mod harness;
mod inactive;
mod laws;
mod misbehaving;
mod models;
mod nginx;
mod outputs;
mod protocols;
mod replay;
mod truth;
