//! A directory that goes away even if this process is killed.
//!
//! A cleaner process makes the directory, and removes it when its standard input closes. If both
//! processes are killed at once, the next cleaner in the same parent directory removes it.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::fs::{FlockOperation, flock};

use crate::interrupt::Interrupt;

const PREFIX: &str = "highwater-micro-";
/// The only entry of a cleaner's directory.
const INNER: &str = "highwater-scratch";

pub struct Scratch {
    pub path: PathBuf,
    cleaner: Child,
}

impl Scratch {
    pub fn within(parent: &Path) -> Result<Self> {
        let cleaner = Command::new("/proc/self/exe")
            .args(["micro", "--keep-scratch", "--dir"])
            .arg(parent)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start the process that cleans up")?;
        let path = parent.into();
        let mut scratch = Self { path, cleaner };
        let mut name = String::new();
        let output = scratch.cleaner.stdout.take().expect("it is piped");
        BufReader::new(output).read_line(&mut name)?;
        ensure!(
            name.starts_with(PREFIX),
            "cannot make a directory in {}",
            parent.display()
        );
        scratch.path.extend([name.trim_end(), INNER]);
        Ok(scratch)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = self.cleaner.wait();
    }
}

/// The cleaner process's main function.
pub fn keep(parent: &Path) -> io::Result<()> {
    // Survive SIGINT and SIGTERM, which a service manager sends to both processes at once.
    Interrupt::on_signals()?;
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(PREFIX) {
            let _ = remove_if_abandoned(&entry.path());
        }
    }
    let directory = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?;
    let lock = File::open(&directory)?;
    // On a file system without locks, `remove_if_abandoned` fails too, so the directory is safe.
    let _ = flock(&lock, FlockOperation::LockExclusive);
    fs::create_dir(directory.path().join(INNER))?;
    let name = directory.path().file_name().unwrap_or_default();
    writeln!(io::stdout(), "{}", name.display())?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    directory.close()
}

fn remove_if_abandoned(path: &Path) -> io::Result<()> {
    let found = fs::symlink_metadata(path)?;
    if found.is_dir() && found.uid() == rustix::process::geteuid().as_raw() {
        let lock = File::open(path)?;
        flock(&lock, FlockOperation::NonBlockingLockExclusive)?;
        fs::remove_dir_all(path.join(INNER))?;
        fs::remove_dir(path)?;
    }
    Ok(())
}
