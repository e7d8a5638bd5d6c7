//! The files of a soak, and which versions of each a reply may hold.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::content;

/// Mostly small, and on both sides of common buffer sizes and `sendfile` thresholds.
pub const SIZES: [usize; 24] = [
    60, 100, 200, 300, 500, 700, 1_000, 1_400, 2_000, 3_000, 4_090, 5_000, 6_000, 8_000, 10_000,
    12_000, 16_370, 20_000, 25_000, 32_750, 40_000, 66_000, 130_000, 300_000,
];

/// How long after its replacement a version may still be served.
const STALE_AFTER: Duration = Duration::from_secs(5);

pub struct Files {
    root: PathBuf,
    /// For each file, when each of its past versions was replaced.
    replaced: Mutex<Vec<Vec<Instant>>>,
}

impl Files {
    pub fn create(root: &Path) -> Result<Self> {
        let files = Self {
            root: root.to_owned(),
            replaced: Mutex::new(vec![Vec::new(); SIZES.len()]),
        };
        (0..SIZES.len()).try_for_each(|file| files.write(file, 0))?;
        Ok(files)
    }

    pub fn replace(&self, file: usize) -> Result<()> {
        let next = self.history()[file].len() + 1;
        self.write(file, next)?;
        self.history()[file].push(Instant::now());
        Ok(())
    }

    /// The versions that a request made at `asked` may get. They include the next one, which is on
    /// disk before it is in the history.
    pub fn versions(&self, file: usize, asked: Instant) -> Vec<&'static [u8]> {
        let replaced = &self.history()[file];
        let oldest = replaced.partition_point(|&at| at + STALE_AFTER < asked);
        let versions = oldest..=replaced.len() + 1;
        versions.map(|version| body(file, version)).collect()
    }

    fn write(&self, file: usize, version: usize) -> Result<()> {
        let (draft, path) = (self.root.join(".draft"), self.root.join(name(file)));
        fs::write(&draft, body(file, version))
            .and_then(|()| fs::rename(&draft, &path))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    fn history(&self) -> MutexGuard<'_, Vec<Vec<Instant>>> {
        self.replaced.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn name(file: usize) -> String {
    format!("soak-{file}.txt")
}

/// Every other version keeps the size of the one before.
fn body(file: usize, version: usize) -> &'static [u8] {
    let seed = (file as u64) << 32 | version as u64;
    content::text(seed, SIZES[file] + version / 2 % 3 * 17)
}
