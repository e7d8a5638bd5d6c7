//! Decides what a running server takes from a new configuration.

use std::os::unix::fs::MetadataExt;

use anyhow::ensure;

use super::descriptors;
use crate::config::{Config, Dispatch, Model, Opener};
use crate::telemetry::tuning::Tuning;
use crate::worker::Shares;

pub fn check_possible(dispatch: &Dispatch) -> anyhow::Result<()> {
    ensure!(
        dispatch.model == Model::Event,
        "only the event model can reload (SIGUSR2 starts a new process in this one's place)"
    );
    Ok(())
}

/// `asked` is the device and inode of the file that `highwater reload` was given.
pub fn check_file(
    config: &Config,
    asked: Option<(u64, u64)>,
    opener: &Opener,
) -> anyhow::Result<()> {
    let own = || opener.metadata(config.file.as_ref()?).ok();
    ensure!(
        asked.is_none() || asked == own().map(|it| (it.dev(), it.ino())),
        "the server reads {}, which is another file",
        config.subject()
    );
    Ok(())
}

/// Reverts the settings in `new` that a running process cannot change, and returns a message for
/// each.
pub fn reconcile(old: &Config, new: &mut Config) -> anyhow::Result<Vec<String>> {
    // Refuse the whole file: new sites with old listeners could redirect to a closed port.
    let has_all =
        |one: &Config, other: &Config| one.listen.iter().all(|it| other.listen.contains(it));
    ensure!(
        has_all(old, new) && has_all(new, old),
        "the listeners have changed, which takes an upgrade (SIGUSR2) or a restart"
    );
    let mut kept = Vec::new();
    macro_rules! keep {
        ($until:literal: $($name:literal => $($field:ident).+),+ $(,)?) => {$(
            if new.$($field).+ != old.$($field).+ {
                new.$($field).+.clone_from(&old.$($field).+);
                kept.push(format!("`{}` stays as it was until {}", $name, $until));
            }
        )+};
    }
    keep!("a restart":
        "user" => process.user,
        "sandbox" => process.sandbox,
        "sandbox-allow" => process.sandbox_allow,
    );
    keep!("an upgrade (SIGUSR2) or a restart":
        "pid-file" => process.pid_file,
        "admin" => admin.address,
        "admin-open" => admin.is_open,
        "stats" => admin.print_stats,
        "cache-size" => files.cache_bytes,
        "disk-helpers" => files.disk_helpers,
        "max-ranges" => files.max_ranges,
        "model" => dispatch.model,
        "driver" => dispatch.driver,
        "sqpoll" => dispatch.sqpoll,
        "signal-batch" => dispatch.signal_batch,
        "workers" => dispatch.workers,
        "accept-on-close" => dispatch.accept_on_close,
        "eager-read" => dispatch.eager_read,
        "eager-write" => dispatch.eager_write,
        "full-read" => dispatch.full_read,
        "max-conns" => dispatch.max_connections,
        "listenq" => dispatch.listen_queue,
        "send" => dispatch.send,
        "cork" => dispatch.cork,
        "nodelay" => dispatch.nodelay,
        "send-buffer" => dispatch.send_buffer,
    );
    if new.dispatch.admission.is_some() != old.dispatch.admission.is_some() {
        keep!("an upgrade (SIGUSR2) or a restart": "admission" => dispatch.admission);
    }
    super::privileges::check_cgi_user(new)?;
    Ok(kept)
}

/// A warning if `config` needs more descriptors for each connection than were set aside.
pub fn check_room(config: &Config, shares: Shares) -> anyhow::Result<Option<String>> {
    let (room, limit) = (
        descriptors::divide_limit(config)?.connections,
        shares.connections,
    );
    Ok((room < limit).then(|| {
        format!(
            "there are now descriptors for only {room} connections, \
             but their limit stays {limit} until an upgrade (SIGUSR2) or a restart"
        )
    }))
}

/// What `highwater tune` has set stands, unless the configuration changes that very setting.
pub fn retune(in_force: Tuning, old: &Dispatch, new: &Dispatch) -> Tuning {
    fn pick<T: PartialEq>(in_force: T, old: T, new: T) -> T {
        if old == new { in_force } else { new }
    }
    let (old, new) = (Tuning::of(old), Tuning::of(new));
    Tuning {
        accept_limit: pick(in_force.accept_limit, old.accept_limit, new.accept_limit),
        order: pick(in_force.order, old.order, new.order),
        target_delay: pick(in_force.target_delay, old.target_delay, new.target_delay),
    }
}
