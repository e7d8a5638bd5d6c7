//! Gives up what was needed only to bind the listeners and read the keys.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use rustix::fs::{Access, access};
use rustix::process::geteuid;

use super::sandbox::Sandbox;
use crate::config::{Config, Use, User};
use crate::observe::notice;

/// For a process without threads. `inherited` is the sandbox that a predecessor was in.
pub fn give_up(
    config: &Config,
    program: &Path,
    inherited: Option<Sandbox>,
) -> anyhow::Result<Option<Sandbox>> {
    let user = config.process.user.as_ref();
    if let Some(user) = user.filter(|user| user.id != geteuid().as_raw()) {
        become_user(user)?;
        check_access(config, user)?;
    }
    match inherited {
        // A second one could only narrow it, and the kernel stacks no more than 16.
        Some(sandbox) => {
            sandbox.admit(config)?;
            if !config.process.sandbox {
                notice::print(format_args!("the sandbox stays until a restart"));
            }
            Ok(Some(sandbox))
        }
        None if config.process.sandbox => {
            Sandbox::enter(config, program).context("cannot enter the sandbox")
        }
        None => Ok(None),
    }
}

fn become_user(user: &User) -> anyhow::Result<()> {
    let name = &user.name;
    ensure!(
        geteuid().is_root(),
        "cannot become the user {name}: the server must be started as root for that"
    );
    highwater_io::process::become_user(user.id, user.group, &user.other_groups)
        .with_context(|| format!("cannot become the user {name}"))
}

/// The configuration was checked as root, who can read anything.
fn check_access(config: &Config, user: &User) -> anyhow::Result<()> {
    for (path, what) in config.paths() {
        let (name, shown) = (&user.name, path.display());
        match what {
            Use::Serve if !path.is_file() && access(&path, Access::EXEC_OK).is_err() => {
                bail!("cannot serve {shown}: the user {name} may not enter it");
            }
            Use::Load if access(&path, Access::READ_OK).is_err() => notice::print(format_args!(
                "the user {name} cannot read {shown}, so a reload or an upgrade will fail"
            )),
            _ => {}
        }
    }
    Ok(())
}
