//! The namespaces of one run. A new network namespace has no socket of an earlier run, and in a new
//! PID namespace the kernel kills every process when the first one ends.

use std::fs;

use anyhow::{Context, Result};
use highwater_io::process::{bring_loopback_up, unshare};
use rustix::mount::{MountFlags, mount};
use rustix::process::{getegid, geteuid};
use rustix::thread::UnshareFlags;

use crate::study::spec::template::Values;

/// The user ID that servers see. As root they would try to switch user, and the namespace has only
/// one.
const ORDINARY_ID: u32 = 1000;

/// Makes the namespaces. This process's next child is the first process in them.
pub fn create() -> Result<()> {
    become_user(0)?;
    unshare(UnshareFlags::NEWNET | UnshareFlags::NEWNS | UnshareFlags::NEWPID)
        .context("cannot make network and process namespaces")?;
    bring_loopback_up().context("cannot bring up the loopback interface")
}

/// Mounts `/proc`, applies sysctls and drops privileges. The first process in the namespaces calls
/// it, before it has threads.
pub fn settle(sysctls: &Values) -> Result<()> {
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    mount("proc", "/proc", "proc", flags, None).context("cannot mount /proc")?;
    for (key, value) in sysctls {
        fs::write(format!("/proc/sys/{}", key.replace('.', "/")), value)
            .with_context(|| format!("cannot set the sysctl {key} to {value:?}"))?;
    }
    become_user(ORDINARY_ID)
}

/// Enters a user namespace in which the present user and group are both called `id`.
fn become_user(id: u32) -> Result<()> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    unshare(UnshareFlags::NEWUSER)
        .and_then(|()| fs::write("/proc/self/setgroups", "deny"))
        .and_then(|()| fs::write("/proc/self/uid_map", format!("{id} {user} 1")))
        .and_then(|()| fs::write("/proc/self/gid_map", format!("{id} {group} 1")))
        .context("cannot make a user namespace")
}
