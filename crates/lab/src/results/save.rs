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

/// Gives the file this text, or else leaves it as it was.
pub fn replace(path: &Path, text: &str) -> Result<()> {
    // Caught, a limit on file size fails a write like a full disk, and does not end the process.
    static CATCH: Once = Once::new();
    CATCH.call_once(|| drop(signal_hook::flag::register(SIGXFSZ, Arc::default())));

    let in_place = || fs::write(path, text);
    let written = match replaceable(path).map(|file| swap_in(&file, text)) {
        None => in_place(),
        // The file may be ours in a directory that is not, or be a mount point.
        Some(Err(error)) if is_about_the_place(&error) => in_place(),
        Some(outcome) => outcome,
    };
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// As [`replace`], for what cannot be made again. The error says where the text went instead.
pub fn keep(path: &Path, text: &str) -> Result<()> {
    replace(path, text).map_err(|error| match set_aside(text) {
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
        // To open and close a pipe would end its reader.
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

/// As [`write`], for the JSON from which all else can be made again.
pub fn write_result(path: &Path, json: &str) -> Result<()> {
    match is_stdout(path) {
        true => write(path, json),
        false => keep(path, json),
    }
}

/// Where the path leads, unless that is a pipe, a device, or an open file such as `/dev/stdout`.
fn replaceable(path: &Path) -> Option<PathBuf> {
    if path.is_symlink() && (path.starts_with("/dev") || path.starts_with("/proc")) {
        return None;
    }
    match path.canonicalize() {
        Ok(file) => file.is_file().then_some(file),
        Err(_) => (!path.is_symlink()).then(|| path.into()),
    }
}

fn swap_in(path: &Path, text: &str) -> io::Result<()> {
    let mut draft = tempfile::Builder::new()
        .prefix(".highwater-lab-")
        .make_in(path.parent().unwrap_or(path), |name| File::create_new(name))?;
    if let Ok(old) = fs::metadata(path) {
        // A rename would not ask whether the file may be written.
        File::options().append(true).open(path)?;
        let mode = Permissions::from_mode(old.permissions().mode() & 0o777);
        // Some file systems have no modes.
        let _ = draft.as_file().set_permissions(mode);
    }
    draft.as_file_mut().write_all(text.as_bytes())?;
    // A network file system tells of a full disk only now.
    draft.as_file().sync_data()?;
    draft.persist(path).map(drop).map_err(|failed| failed.error)
}

fn is_about_the_place(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::PermissionDenied | ErrorKind::ResourceBusy | ErrorKind::ReadOnlyFilesystem
    )
}

fn set_aside(text: &str) -> Result<PathBuf> {
    let mut builder = tempfile::Builder::new();
    let mut file = builder.prefix("result-").suffix(".json").tempfile()?;
    file.write_all(text.as_bytes())?;
    Ok(file.keep()?.1)
}
