//! The file broker: a process that stays root and opens the configuration's files, such as
//! root-only keys, for a server that has become `user`.
//!
//! The broker does not trust the server. It opens a file, for reading, only if the configuration
//! names it and the user cannot make that name lead elsewhere. It learns new names by loading the
//! configuration itself, and only from documents that the user cannot change.
//!
//! It serves the server's successors too, and ends when the last of them has.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use rustix::fs::{Access, Mode, OFlags, access};
use rustix::io::Errno;
use rustix::process::{Gid, Uid, geteuid, getuid, set_parent_process_death_signal};
use rustix::thread::{
    CapabilitySet, CapabilitySets, capabilities, set_capabilities, set_thread_groups,
    set_thread_res_gid, set_thread_res_uid,
};
use signal_hook::consts::{SIGHUP, SIGUSR1, SIGUSR2};
use socket2::Socket;

use super::{Load, fd_passing};
use crate::config::{Config, FileRole, Model, Opener, Use, User};

/// Long enough to load a configuration of thousands of sites.
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);
/// The kernel's limit for one path.
const MAX_SYMLINKS: usize = 40;

/// The server's connection to the broker.
#[derive(Clone)]
pub struct Broker(Arc<Socket>);

impl Broker {
    /// Forks the broker, if the server is about to give up root and will read files again. The
    /// process must have no threads, and no listeners yet.
    pub fn start(config: &Config, load: Load) -> io::Result<Option<Self>> {
        let loaded = config
            .paths()
            .into_iter()
            .filter(|(_, it)| *it == Use::Load);
        let named: HashSet<_> = loaded.map(|(path, _)| path).collect();
        let is_needed =
            geteuid().is_root() && !named.is_empty() && config.dispatch.model != Model::Inetd;
        let user = config.process.user.as_ref();
        let Some(user) = user.filter(|user| is_needed && user.id != 0) else {
            return Ok(None);
        };
        let (ours, theirs) = fd_passing::pair()?;
        let mut ours = Some(ours);
        highwater_io::fork::spawn(|| {
            drop(ours.take());
            let served = prepare(user).and_then(|()| serve(&theirs, named, load));
            u8::from(served.is_err())
        })?;
        Ok(ours.map(|socket| Self(Arc::new(socket))))
    }

    pub fn adopt(socket: OwnedFd) -> Self {
        Self(Arc::new(socket.into()))
    }

    pub fn socket(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    /// Opens what this process may, and asks `broker` for the rest.
    pub fn opener(broker: Option<&Self>) -> Opener {
        let broker = broker.cloned();
        Opener::new(move |path, _| match (File::open(path), &broker) {
            (Err(error), Some(broker)) if error.kind() == ErrorKind::PermissionDenied => {
                broker.open(path)
            }
            (opened, _) => opened,
        })
    }

    /// Each request has its own socket for the reply, so any thread or process may ask at any time.
    fn open(&self, path: &Path) -> io::Result<File> {
        let (ours, theirs) = fd_passing::pair()?;
        ours.set_read_timeout(Some(REPLY_TIMEOUT))?;
        let sent = fd_passing::send(&self.0, path.as_os_str().as_bytes(), Some(theirs.as_fd()));
        drop(theirs);
        match sent.and_then(|()| fd_passing::receive(&ours)) {
            Ok((_, Some(file))) => Ok(file.into()),
            Ok((cause, None)) if !cause.is_empty() => {
                Err(io::Error::other(String::from_utf8_lossy(&cause)))
            }
            _ => Err(io::Error::other(
                "only root may read it, and the file broker does not answer (restart the server)",
            )),
        }
    }
}

/// Makes `user` the real user, for whom `access` answers, while root stays the effective one,
/// with no capability but to read.
fn prepare(user: &User) -> io::Result<()> {
    let groups = Vec::from_iter(user.other_groups.iter().map(|&id| Gid::from_raw(id)));
    set_thread_groups(&groups)?;
    set_thread_res_gid(Gid::from_raw(user.group), Gid::ROOT, Gid::ROOT)?;
    set_thread_res_uid(Uid::from_raw(user.id), Uid::ROOT, Uid::ROOT)?;
    // Containers usually have only the wider of the two capabilities that read any file.
    let held = capabilities(None)?.permitted;
    let kept = match held.contains(CapabilitySet::DAC_READ_SEARCH) {
        true => CapabilitySet::DAC_READ_SEARCH,
        false => held & CapabilitySet::DAC_OVERRIDE,
    };
    set_capabilities(
        None,
        CapabilitySets {
            effective: kept,
            permitted: kept,
            inheritable: CapabilitySet::empty(),
        },
    )?;
    rustix::thread::set_no_new_privs(true)?;
    set_parent_process_death_signal(None)?;
    rustix::thread::set_name(c"file-broker")?;
    // A signal that is sent to `pidof highwater` comes here too.
    for signal in [SIGHUP, SIGUSR1, SIGUSR2] {
        signal_hook::flag::register(signal, Arc::default())?;
    }
    Ok(())
}

/// `named` only grows: the server may refuse a new configuration, and go on with the old one.
/// What a faulty configuration names is opened only until the server has met the fault too.
fn serve(requests: &Socket, mut named: HashSet<PathBuf>, load: Load) -> io::Result<()> {
    let (mut provisional, mut since) = (HashSet::new(), Instant::now());
    while let (path, Some(reply)) = fd_passing::receive(requests)? {
        let (path, reply) = (PathBuf::from(OsString::from_vec(path)), Socket::from(reply));
        if since.elapsed() > REPLY_TIMEOUT {
            provisional.clear();
        }
        if !named.contains(&path) && !provisional.contains(&path) {
            let (paths, is_valid) = files_named_now(load);
            (provisional, since) = (paths, Instant::now());
            if is_valid {
                named.extend(provisional.drain());
            }
        }
        let opened = match named.contains(&path) || provisional.contains(&path) {
            true => open(&path),
            false => Err(io::Error::other(
                "only root may read it, so only a restart can add it: the server's user can change \
                 the configuration, or the program that was first started cannot load it",
            )),
        };
        // A requester that has gone, or does not read, must not stop the broker.
        let _ = reply.set_nonblocking(true).and_then(|()| match opened {
            Ok(file) => fd_passing::send(&reply, b"ok", Some(file.as_fd())),
            Err(error) => fd_passing::send(&reply, error.to_string().as_bytes(), None),
        });
    }
    Ok(())
}

/// The files that loading the configuration reads, up to any error, and whether it is valid.
fn files_named_now(load: Load) -> (HashSet<PathBuf>, bool) {
    let (record, recorded) = mpsc::channel();
    let loaded = load(&Opener::new(move |path, role| {
        let is_replaceable = replaceable_part(path)?.is_some();
        if role == FileRole::Document
            && (is_replaceable || user_may_write(path, &fs::metadata(path)?))
        {
            return Err(ErrorKind::PermissionDenied.into());
        }
        let _ = record.send(path.to_owned());
        if is_replaceable {
            access(path, Access::READ_OK)?;
        }
        open_regular(path)
    }));
    (recorded.try_iter().collect(), loaded.is_ok())
}

/// Never waits, as opening a FIFO would.
fn open_regular(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    match file.metadata()?.is_file() {
        true => Ok(file),
        false => Err(io::Error::other("it is not a regular file")),
    }
}

fn open(path: &Path) -> io::Result<File> {
    if let Some(part) = replaceable_part(path)? {
        return Err(io::Error::other(format!(
            "root does not open it for the server's user, who could replace {}",
            part.display()
        )));
    }
    open_regular(path)
}

/// The first name on the way to `path`, through any symbolic links, that the user could replace.
fn replaceable_part(path: &Path) -> io::Result<Option<PathBuf>> {
    let reversed = |path: PathBuf| Vec::from_iter(path.iter().rev().map(OsString::from));
    let (mut rest, mut links) = (reversed(path::absolute(path)?), 0);
    let mut directory = PathBuf::from("/");
    while let Some(name) = rest.pop() {
        // Joining `/` starts again from the root. `directory` has no link, so `..` is its parent.
        let entry = directory.join(&name);
        if name != "/" && user_may_replace(&directory, &entry)? {
            return Ok(Some(entry));
        } else if !entry.is_symlink() {
            directory = entry;
        } else if links < MAX_SYMLINKS {
            rest.extend(reversed(entry.read_link()?));
            links += 1;
        } else {
            return Err(Errno::LOOP.into());
        }
    }
    Ok(None)
}

fn user_may_replace(directory: &Path, entry: &Path) -> io::Result<bool> {
    let (outer, inner) = (fs::metadata(directory)?, fs::symlink_metadata(entry)?);
    // In a sticky directory, such as /tmp, a name can be replaced only by one of the two owners.
    Ok(match outer.mode() & Mode::SVTX.bits() {
        0 => user_may_write(directory, &outer),
        _ => [outer.uid(), inner.uid()].contains(&getuid().as_raw()),
    })
}

/// An owner can give itself the permission.
fn user_may_write(path: &Path, found: &fs::Metadata) -> bool {
    found.uid() == getuid().as_raw() || access(path, Access::WRITE_OK).is_ok()
}
