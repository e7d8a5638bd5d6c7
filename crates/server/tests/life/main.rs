//! Reloads, upgrades, systemd, privileges and trusted proxies, through the built binary.

#[path = "../server/harness/mod.rs"]
#[allow(dead_code, unused_imports)]
mod harness;

mod confinement;
mod deployed;
mod faults;
mod init;
mod output;
mod panics;
mod proxies;
mod reload;
mod reload_command;
mod renewal;
mod systemd;
mod upgrade;
