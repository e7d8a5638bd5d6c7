//! `highwater-lab load`, `merge` and `micro` as their users run them: against nginx, and against scripted servers.

mod files;
mod harness;
mod inactive;
mod laws;
mod machines;
mod micro;
mod misbehaving;
mod models;
mod nginx;
mod outputs;
mod protocols;
mod replay;
mod scenarios;
mod truth;
