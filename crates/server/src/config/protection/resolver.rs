//! Resolves configured paths to real ones, and records which file each of them named.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};

use foldhash::HashMap;
use rustix::fs::{AtFlags, CWD, FileType, Statx, StatxFlags, statx};
use rustix::io::Errno;

/// An absolute path without symlinks or a final slash, so that of `/` is empty. It is in lower
/// case, because some file systems ignore case.
pub type RealPath = Box<[u8]>;

/// One file, under any of its names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId {
    device: (u32, u32),
    inode: u64,
    /// Tells the file from a later one that reuses its inode. Not every file system records it.
    created: Option<(i64, u32)>,
    pub is_regular: bool,
}

impl FileId {
    pub const FIELDS: StatxFlags = StatxFlags::BASIC_STATS.union(StatxFlags::BTIME);

    pub fn of(status: &Statx) -> Self {
        let has_created = status.stx_mask & StatxFlags::BTIME.bits() != 0;
        Self {
            device: (status.stx_dev_major, status.stx_dev_minor),
            inode: status.stx_ino,
            created: has_created.then_some((status.stx_btime.tv_sec, status.stx_btime.tv_nsec)),
            is_regular: FileType::from_raw_mode(status.stx_mode.into()).is_file(),
        }
    }

    /// Blocks.
    pub(super) fn at(path: &Path) -> Option<Self> {
        Self::try_at(path).ok()
    }

    /// Whether no later file can have the same id.
    pub(super) fn is_unique(self) -> bool {
        self.created.is_some()
    }

    fn try_at(path: &Path) -> Result<Self, Errno> {
        statx(CWD, path, AtFlags::empty(), Self::FIELDS).map(|status| Self::of(&status))
    }
}

/// It reads each symlink once, so all paths through one link agree even while it is swapped.
#[derive(Default)]
pub struct Resolver {
    real: HashMap<PathBuf, PathBuf>,
    ids: HashMap<PathBuf, Result<FileId, Errno>>,
}

impl Resolver {
    /// The real path and the file there, if any. The path is watched from now on.
    pub fn resolve(&mut self, path: &Path) -> (RealPath, Option<FileId>) {
        let id = *(self.ids.entry(path.into())).or_insert_with(|| FileId::try_at(path));
        (self.join(path, b""), id.ok())
    }

    /// The real path of `directory`, followed by `rest` as it is written.
    pub fn join(&mut self, directory: &Path, rest: &[u8]) -> RealPath {
        let real = self.real(&path::absolute(directory).unwrap_or_else(|_| directory.into()));
        let real = real.as_os_str().as_bytes();
        let joined = [real.strip_suffix(b"/").unwrap_or(real), rest].concat();
        joined.to_ascii_lowercase().into()
    }

    /// Leaves out what the server may not look at, since it cannot serve that either.
    pub fn into_watched(self) -> Vec<(PathBuf, Option<FileId>)> {
        let visible = (self.ids.into_iter()).filter(|(_, id)| *id != Err(Errno::ACCESS));
        visible.map(|(path, id)| (path, id.ok())).collect()
    }

    /// As `canonicalize`, except that the path need not exist.
    fn real(&mut self, path: &Path) -> PathBuf {
        if let Some(known) = self.real.get(path) {
            return known.clone();
        }
        let mut real = match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) => self.real(parent).join(name),
            _ => path.into(),
        };
        if real.file_name().is_none() || real.is_symlink() {
            real = fs::canonicalize(&real).unwrap_or(real);
        }
        self.real.insert(path.into(), real.clone());
        real
    }
}
