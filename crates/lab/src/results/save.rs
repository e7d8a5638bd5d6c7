//! How results reach files. A write that fails leaves the earlier file whole, and a finished
//! measurement that cannot go where it should is put somewhere else.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};

use anyhow::{Context, Result, anyhow, ensure};
use signal_hook::consts::SIGXFSZ;

use crate::terminal::print;

/// Replaces the file atomically. If that fails, the file stays as it was.
pub fn replace(path: &Path, text: &str) -> Result<()> {
    // With SIGXFSZ caught, a limit on file size fails the write and does not end the process.
    static CATCH: Once = Once::new();
    CATCH.call_once(|| drop(signal_hook::flag::register(SIGXFSZ, Arc::default())));

    let in_place = || fs::write(path, text);
    let written = match replaceable(path).map(|file| write_and_rename(&file, text)) {
        None => in_place(),
        // The file may be writable in a directory that is not, or it may be a mount point.
        Some(Err(error)) if forbids_rename(&error) => in_place(),
        Some(outcome) => outcome,
    };
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// As [`replace`], for a measurement. If the write fails, the text goes to a temporary file, which
/// the error names.
pub fn keep(path: &Path, text: &str) -> Result<()> {
    replace(path, text).map_err(|error| match save_in_temp_dir(text) {
        Ok(other) => anyhow!("{error:#}; the result is in {} instead", other.display()),
        Err(_) => error,
    })
}

pub fn is_stdout(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// Fails unless the path can be written, and is none of the inputs.
pub fn check(path: &Path, inputs: &[&Path]) -> Result<()> {
    ensure!(
        !inputs.iter().any(|input| is_same_file(input, path)),
        "{} is an input, and an output would overwrite it",
        path.display()
    );
    try_writing(path).with_context(|| format!("cannot write {}", path.display()))
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = |path| {
        let file = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
        Some((file.dev(), file.ino()))
    };
    identity(a).is_some_and(|found| identity(b) == Some(found))
}

fn try_writing(path: &Path) -> io::Result<()> {
    let found = fs::metadata(path);
    let existed = found.is_ok();
    let tried = match found {
        _ if is_stdout(path) => Ok(()),
        Ok(found) if found.is_file() || found.is_dir() => {
            File::options().append(true).open(path).map(drop)
        }
        // Opening and closing a pipe would send its reader end-of-file.
        Ok(_) => Ok(()),
        Err(_) if path.is_symlink() => Ok(()),
        Err(_) => File::create_new(path).and_then(|_| fs::remove_file(path)),
    };
    // Another shard may be trying the same path.
    match tried.as_ref().map_err(io::Error::kind) {
        Err(io::ErrorKind::AlreadyExists) => Ok(()),
        Err(io::ErrorKind::NotFound) if existed => Ok(()),
        _ => tried,
    }
}

pub fn write(path: &Path, text: &str) -> Result<()> {
    match is_stdout(path) {
        true => print(text).context("cannot write to standard output"),
        false => replace(path, text),
    }
}

/// As [`write`], for a JSON result, which [`keep`] saves elsewhere if the write fails.
pub fn write_result(path: &Path, json: &str) -> Result<()> {
    match is_stdout(path) {
        true => write(path, json),
        false => keep(path, json),
    }
}

/// The file that a rename can replace. `None` for a pipe, a device, or an open file such as
/// `/dev/stdout`.
fn replaceable(path: &Path) -> Option<PathBuf> {
    if path.is_symlink() && (path.starts_with("/dev") || path.starts_with("/proc")) {
        return None;
    }
    match path.canonicalize() {
        Ok(file) => file.is_file().then_some(file),
        Err(_) => (!path.is_symlink()).then(|| path.into()),
    }
}

fn write_and_rename(path: &Path, text: &str) -> io::Result<()> {
    let mut draft = tempfile::Builder::new()
        .prefix(".highwater-lab-")
        .make_in(path.parent().unwrap_or(path), |name| File::create_new(name))?;
    if let Ok(old) = fs::metadata(path) {
        // A rename ignores the old file's permissions, so check them here.
        File::options().append(true).open(path)?;
        let mode = Permissions::from_mode(old.permissions().mode() & 0o777);
        // Some file systems have no modes.
        let _ = draft.as_file().set_permissions(mode);
    }
    draft.as_file_mut().write_all(text.as_bytes())?;
    // A network file system reports a full disk only on sync.
    draft.as_file().sync_data()?;
    draft.persist(path).map(drop).map_err(|failed| failed.error)
}

fn forbids_rename(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::PermissionDenied | ErrorKind::ResourceBusy | ErrorKind::ReadOnlyFilesystem
    )
}

fn save_in_temp_dir(text: &str) -> Result<PathBuf> {
    let mut builder = tempfile::Builder::new();
    let mut file = builder.prefix("result-").suffix(".json").tempfile()?;
    file.write_all(text.as_bytes())?;
    Ok(file.keep()?.1)
}
