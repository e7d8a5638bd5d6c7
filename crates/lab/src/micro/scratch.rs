//! A directory that goes away even if this process is killed.
//!
//! A second process makes it, and removes it when its input closes. If both are killed at once,
//! the next one to make a directory in the same place removes it.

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
/// The only entry of a keeper's directory.
const INNER: &str = "highwater-scratch";

pub struct Scratch {
    pub path: PathBuf,
    keeper: Child,
}

impl Scratch {
    pub fn within(parent: &Path) -> Result<Self> {
        let keeper = Command::new("/proc/self/exe")
            .args(["micro", "--keep-scratch", "--dir"])
            .arg(parent)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start the process that cleans up")?;
        let path = parent.into();
        let mut scratch = Self { path, keeper };
        let mut name = String::new();
        let output = scratch.keeper.stdout.take().expect("it is piped");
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
        let _ = self.keeper.wait();
    }
}

/// The second process.
pub fn keep(parent: &Path) -> io::Result<()> {
    // A service manager signals every process, and this one has to outlast the other.
    Interrupt::on_signals()?;
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(PREFIX) {
            let _ = remove_if_abandoned(&entry.path());
        }
    }
    let directory = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?;
    let lock = File::open(&directory)?;
    // Where there are no locks, nobody takes a directory for abandoned either.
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
