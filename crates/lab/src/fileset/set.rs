//! Writes a set of files without harming any other.
//!
//! A file's bytes are the start of an endless stream that its path decides. So a file that was
//! written here is known by its contents, whatever its size was, and no list has to be kept.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rand::RngCore;

use crate::random::SeededRng;
use crate::units::format_size;

/// A shorter file could match the stream by chance.
const MIN_RECOGNISABLE_BYTES: u64 = 8;
/// Large writes let the page cache use large pages, as it does for a file read from disk.
const CHUNK_BYTES: u64 = 4 << 20;

/// Relative paths of plain names, and sizes in bytes.
pub struct FileSet(pub BTreeMap<PathBuf, u64>);

impl FileSet {
    pub fn total_bytes(&self) -> u64 {
        self.0
            .values()
            .fold(0, |sum, size| sum.saturating_add(*size))
    }

    /// Checks every path before it writes to any.
    pub fn write(&self, root: &Path) -> Result<()> {
        fs::create_dir_all(root).with_context(|| format!("cannot make {}", root.display()))?;
        let (mut work, mut needed) = (Vec::new(), 0u64);
        for (name, &size) in &self.0 {
            let present = size_of_ours(root, name, size).with_context(|| {
                format!("nothing was written, because of {:?}", root.join(name))
            })?;
            if present != Some(size) {
                needed = needed.saturating_add(size.saturating_sub(present.unwrap_or(0)));
                work.push((name, size, present.is_some()));
            }
        }
        let disk = rustix::fs::statvfs(root)?;
        let free = disk.f_bavail.saturating_mul(disk.f_frsize);
        // Some file systems report no size at all.
        ensure!(
            needed <= free || disk.f_blocks == 0,
            "the files need {}, and {} has {} free",
            format_size(needed),
            root.display(),
            format_size(free)
        );
        for (name, size, replaces) in work {
            create(root, name, size, replaces)
                .with_context(|| format!("cannot write {:?}", root.join(name)))?;
        }
        Ok(())
    }
}

/// `None` if nothing is there, and an error if something else is.
fn size_of_ours(root: &Path, name: &Path, wanted: u64) -> Result<Option<u64>> {
    let mut path = root.to_owned();
    let mut parts = name.iter().peekable();
    while let Some(part) = parts.next() {
        path.push(part);
        let found = match fs::symlink_metadata(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            found => found?,
        };
        if parts.peek().is_some() {
            ensure!(found.is_dir(), "{path:?} is a file or a link");
        } else if found.is_file()
            && (found.len() >= MIN_RECOGNISABLE_BYTES || found.len() == wanted)
            && holds_stream(&path, name, found.len())?
        {
            return Ok(Some(found.len()));
        }
    }
    bail!("it exists, and `files` cannot tell that it wrote it (move it, or use another directory)")
}

fn holds_stream(path: &Path, name: &Path, size: u64) -> io::Result<bool> {
    let mut file = File::open(path)?;
    for expected in chunks(name, size) {
        let mut found = vec![0; expected.len()];
        file.read_exact(&mut found)?;
        if found != expected {
            return Ok(false);
        }
    }
    Ok(true)
}

fn create(root: &Path, name: &Path, size: u64, replaces: bool) -> io::Result<()> {
    let path = root.join(name);
    if replaces {
        fs::remove_file(&path)?;
    }
    fs::create_dir_all(path.parent().unwrap_or(root))?;
    let mut file = File::create_new(&path)?;
    let written = chunks(name, size).try_for_each(|chunk| file.write_all(&chunk));
    written.inspect_err(|_| drop(fs::remove_file(&path)))
}

fn chunks(name: &Path, size: u64) -> impl Iterator<Item = Vec<u8>> {
    let mut rng = SeededRng::new(name.as_os_str().as_bytes().iter().map(|&byte| byte.into()));
    (0..size).step_by(CHUNK_BYTES as usize).map(move |offset| {
        let mut chunk = vec![0; CHUNK_BYTES.min(size - offset) as usize];
        rng.fill_bytes(&mut chunk);
        chunk
    })
}
