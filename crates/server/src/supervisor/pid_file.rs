//! `pid-file`. It is opened before the server gives up root, and handed on at an upgrade, so it can
//! be rewritten in a directory where the user may not write.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process;

use anyhow::{Context, ensure};
use rustix::fs::{FlockOperation, Mode, OFlags, flock, open};
use rustix::io::Errno;

use crate::telemetry::error_log;

/// More than a process id and its line end.
const MAX_BYTES: usize = 32;

/// Dropping it removes the file, unless that names another process by then.
pub struct PidFile {
    path: PathBuf,
    pub file: File,
    /// A forked worker only closes its copy.
    owner: u32,
}

impl PidFile {
    /// Changes nothing in the file yet. `inherited` is the predecessor's.
    pub fn open(path: &Path, inherited: Option<File>) -> anyhow::Result<Self> {
        let open = || {
            let flags = OFlags::RDWR | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let file = match inherited.filter(|file| is_at(file, path)) {
                Some(file) => file,
                None => open(path, flags | OFlags::NONBLOCK, Mode::from(0o644))?.into(),
            };
            ensure!(file.metadata()?.is_file(), "it is not a regular file");
            ensure!(
                contents(&file)?.iter().all(u8::is_ascii_digit),
                "it holds something other than a process id"
            );
            // The lock belongs to the open file, so a successor shares it and a crash frees it.
            ensure!(
                flock(&file, FlockOperation::NonBlockingLockExclusive) != Err(Errno::WOULDBLOCK),
                "another server is using it"
            );
            let path = path.into();
            Ok(Self {
                path,
                file,
                owner: process::id(),
            })
        };
        open().with_context(|| format!("cannot use the pid file {}", path.display()))
    }

    /// Lets a new server start while this one finishes its responses.
    pub fn unlock(&self) {
        let _ = flock(&self.file, FlockOperation::Unlock);
    }

    /// Writes this process's id. A reader never finds the file empty meanwhile.
    pub fn claim(&self) {
        let line = format!("{}\n", process::id());
        let written = self.file.write_all_at(line.as_bytes(), 0);
        if let Err(error) = written.and_then(|()| self.file.set_len(line.len() as u64)) {
            error_log::post(format!("cannot write {}: {error}", self.path.display()));
        }
    }
}

impl Drop for PidFile {
    fn drop(&mut self) {
        let is_ours = |id: Vec<u8>| id.is_empty() || id == process::id().to_string().as_bytes();
        if self.owner == process::id()
            && contents(&self.file).is_ok_and(is_ours)
            && is_at(&self.file, &self.path)
        {
            // Where the user or the sandbox may not remove it, it at least names nobody.
            let _ = fs::remove_file(&self.path).or_else(|_| self.file.set_len(0));
        }
    }
}

fn contents(file: &File) -> io::Result<Vec<u8>> {
    let mut bytes = [0; MAX_BYTES];
    let len = file.read_at(&mut bytes, 0)?;
    Ok(bytes[..len].trim_ascii().to_vec())
}

/// True also if the path is closed to this process, which then has no better file.
fn is_at(file: &File, path: &Path) -> bool {
    let id = |found: fs::Metadata| (found.dev(), found.ino());
    match fs::metadata(path) {
        Ok(named) => file.metadata().ok().map(id) == Some(id(named)),
        Err(error) => error.kind() == io::ErrorKind::PermissionDenied,
    }
}
