//! Drops root and enters the sandbox, once the listeners are bound and the keys are read.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, fchown};
use std::path::Path;

use anyhow::{Context, bail, ensure};
use rustix::fs::{Access, Mode, OFlags, access, open};
use rustix::process::geteuid;

use super::sandbox::Sandbox;
use crate::config::{Config, Opener, Use, User};
use crate::telemetry::error_log;

/// The process must have no threads. `inherited` is the sandbox that a predecessor was in.
pub fn drop_privileges(
    config: &Config,
    program: &Path,
    inherited: Option<Sandbox>,
    opener: &Opener,
) -> anyhow::Result<Option<Sandbox>> {
    let user = config.process.user.as_ref();
    if let Some(user) = user.filter(|user| user.id != geteuid().as_raw()) {
        if let Some(acme) = config.acme.as_ref().filter(|_| geteuid().is_root()) {
            make_storage(&acme.storage, user)
                .with_context(|| format!("cannot create {}", acme.storage.display()))?;
        }
        become_user(user)?;
        check_access(config, user, opener)?;
    }
    check_cgi_user(config)?;
    match inherited {
        // A second Landlock ruleset could only narrow the first, and the kernel stacks at most 16.
        Some(sandbox) => {
            sandbox.admit(config)?;
            if !config.process.sandbox {
                error_log::post("the sandbox stays until a restart".into());
            }
            Ok(Some(sandbox))
        }
        None if config.process.sandbox => {
            Sandbox::enter(config, program).context("cannot enter the sandbox")
        }
        None => Ok(None),
    }
}

/// Refuses to run CGI scripts as root, unless the configuration names that user.
pub fn check_cgi_user(config: &Config) -> anyhow::Result<()> {
    let has_cgi = config.sites.gateways().any(|it| it.cgi().is_some());
    ensure!(
        !(has_cgi && geteuid().is_root() && config.process.user.is_none()),
        "CGI scripts would run as root (set `user`, such as user = \"www-data\", \
         or user = \"root\" if they must, and restart)"
    );
    Ok(())
}

/// Creates ACME's storage while still root, since the user may not be allowed to. An existing
/// directory keeps its owner.
fn make_storage(path: &Path, user: &User) -> io::Result<()> {
    if path.symlink_metadata().is_ok() {
        return Ok(());
    }
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    DirBuilder::new().mode(0o700).create(path)?;
    // Change the owner through a descriptor, in case a symlink has replaced the directory.
    let made = open(path, OFlags::DIRECTORY | OFlags::NOFOLLOW, Mode::empty())?;
    fchown(made, Some(user.id), Some(user.group))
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
fn check_access(config: &Config, user: &User, opener: &Opener) -> anyhow::Result<()> {
    for (path, what) in config.paths() {
        let (name, shown) = (&user.name, path.display());
        match what {
            Use::Serve if !path.is_file() && access(&path, Access::EXEC_OK).is_err() => {
                bail!("cannot serve {shown}: the user {name} may not enter it");
            }
            Use::Load if access(&path, Access::READ_OK).is_err() => {
                if let Err(error) = opener.bytes(&path) {
                    error_log::post(format!(
                        "the user {name} cannot read {shown}, so a reload or an upgrade will fail: {error}"
                    ));
                }
            }
            Use::Spool if access(&path, Access::WRITE_OK).is_err() => error_log::post(format!(
                "the user {name} cannot write in {shown}, so no body over 128 KiB can be spooled (set TMPDIR)"
            )),
            // Without this check, the failure would first show at a renewal, months later.
            Use::Store if access(&path, Access::WRITE_OK).is_err() => {
                bail!("cannot keep certificates in {shown}: the user {name} may not write there");
            }
            _ => {}
        }
    }
    Ok(())
}
