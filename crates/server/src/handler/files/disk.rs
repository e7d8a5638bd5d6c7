//! Opens and reads files under the root. The kernel resolves every path and enforces that it stays
//! inside, so no encoding of a path and no race with a rename can lead out.

use std::fs::File;
use std::hash::BuildHasher;
use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use foldhash::quality::FixedState;
use rustix::fs::{
    AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, Statx, openat2, readlinkat_raw, statx,
};
use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};

use crate::config;
use crate::config::protection::{FileId, LinkTarget, Location, Withheld};
use crate::message::{Version, read_resident};

/// How long a check against the disk stays valid. It leaves a margin under the promised 100 ms.
pub const REVALIDATE_AFTER: Duration = Duration::from_millis(80);
/// The longest tick of the clock that stamps files.
const STAMP_TICK: Duration = Duration::from_millis(10);

/// Whether the caller may wait for a disk. An event loop may not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    Never,
    Allowed,
}

/// Why a path gave no file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Miss {
    /// Also a FIFO or a device.
    Absent,
    /// A symlink is absolute or leads out of the root.
    LeavesRoot,
    Withheld(Withheld),
    Directory,
    Forbidden,
    /// Finding out would wait for the disk, which only the blocking pool may.
    WouldBlock,
    Exhausted,
    /// The real path of a symlink is read from `/proc`.
    NoProc,
    Failed(Errno),
}

impl From<Errno> for Miss {
    fn from(errno: Errno) -> Self {
        match errno {
            Errno::NOENT
            | Errno::NOTDIR
            | Errno::NAMETOOLONG
            | Errno::LOOP
            | Errno::NXIO
            | Errno::NODEV
            | Errno::INVAL
            | Errno::ILSEQ => Self::Absent,
            Errno::XDEV => Self::LeavesRoot,
            Errno::ACCESS | Errno::PERM => Self::Forbidden,
            Errno::AGAIN => Self::WouldBlock,
            Errno::MFILE | Errno::NFILE | Errno::NOMEM => Self::Exhausted,
            other => Self::Failed(other),
        }
    }
}

impl From<io::Error> for Miss {
    fn from(error: io::Error) -> Self {
        Errno::from_io_error(&error).unwrap_or(Errno::IO).into()
    }
}

/// One version of one file. Any change gives a new stamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stamp {
    id: FileId,
    pub version: Version,
    /// A hash of the real path, if a symlink led to the file.
    link_target: Option<u64>,
}

impl Stamp {
    fn of(opened: &Opened<'_>) -> Result<Self, Miss> {
        let status = opened.status()?;
        match file_type(&status) {
            FileType::RegularFile => {}
            FileType::Directory => return Err(Miss::Directory),
            _ => return Err(Miss::Absent),
        }
        let hash = || {
            with_real_path(opened.fd.as_fd(), |real| {
                FixedState::default().hash_one(real)
            })
        };
        Ok(Self {
            id: FileId::of(&status),
            version: Version::of(&status),
            link_target: opened.is_linked.then(hash).transpose()?,
        })
    }

    /// Whether an open file is still this version.
    pub fn describes(&self, file: &File) -> bool {
        Version::of_file(file) == Some(self.version)
    }

    /// Whether a further write could get the same change time, the clock not having ticked since.
    fn is_racy(&self) -> bool {
        let now = clock_gettime(ClockId::RealtimeCoarse);
        let now = i128::from(now.tv_sec) * 1_000_000_000 + i128::from(now.tv_nsec);
        (0..STAMP_TICK.as_nanos() as i128).contains(&(self.version.changed_nanos - now))
    }
}

pub fn file_type(status: &Statx) -> FileType {
    FileType::from_raw_mode(status.stx_mode.into())
}

/// Keeps one root open for [`REVALIDATE_AFTER`]: the first that is asked for in that time. Others
/// are reached by name, so any number of sites cost one descriptor.
#[derive(Default)]
pub struct RootCache(Option<Held>);

struct Held {
    id: u64,
    since: Instant,
    directory: Option<OwnedFd>,
}

impl RootCache {
    pub fn get<'a>(&'a mut self, config: &'a config::Root) -> RootDir<'a> {
        let now = highwater_io::now();
        self.0.take_if(|held| now >= held.since + REVALIDATE_AFTER);
        let held = self.0.get_or_insert_with(|| Held {
            id: config.id,
            since: now,
            directory: open_directory(config, ResolveFlags::CACHED).ok(),
        });
        match &held.directory {
            Some(directory) if held.id == config.id => RootDir {
                config,
                directory: Some(directory.as_fd()),
                as_of: held.since,
            },
            _ => RootDir::by_name(config, now),
        }
    }
}

/// The directory that a root's path named at one moment.
pub struct RootDir<'a> {
    config: &'a config::Root,
    directory: Option<BorrowedFd<'a>>,
    pub as_of: Instant,
}

impl<'a> RootDir<'a> {
    pub fn by_name(config: &'a config::Root, now: Instant) -> Self {
        Self {
            config,
            directory: None,
            as_of: now,
        }
    }

    /// The stamp of the file at `path`, without opening it for reading.
    pub fn stamp(&self, path: &[u8], wait: Wait) -> Result<Stamp, Miss> {
        Stamp::of(&self.find(path, wait)?)
    }

    /// Opens anything, without the right to read it.
    pub fn find(&self, path: &[u8], wait: Wait) -> Result<Opened<'a>, Miss> {
        self.open_path(path, OFlags::PATH, wait)
    }

    pub fn open_file(&self, path: &[u8], wait: Wait) -> Result<(File, Stamp, Location), Miss> {
        // Without `NONBLOCK`, opening a FIFO would wait for a writer.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
        let opened = match self.open_path(path, flags, wait) {
            // A directory that may be entered and not listed still has its index.
            Err(Miss::Forbidden) => return self.stamp(path, wait).and(Err(Miss::Forbidden)),
            other => other?,
        };
        let mut stamp = Stamp::of(&opened)?;
        if stamp.is_racy() {
            if wait == Wait::Never {
                return Err(Miss::WouldBlock);
            }
            // Once the clock has ticked, every write that shares this stamp is in what we read.
            std::thread::sleep(2 * STAMP_TICK);
            stamp = Stamp::of(&opened)?;
        }
        let location = opened.location(stamp.id)?;
        Ok((opened.fd.into(), stamp, location))
    }

    pub fn open_listing(&self, path: &[u8]) -> Result<Opened<'a>, Miss> {
        self.open_path(path, OFlags::RDONLY | OFlags::DIRECTORY, Wait::Allowed)
    }

    /// Tries first without symlinks, since only a path that holds one needs its real path read.
    fn open_path(&self, path: &[u8], flags: OFlags, wait: Wait) -> Result<Opened<'a>, Miss> {
        let relative = path
            .strip_prefix(b"/")
            .filter(|rest| !rest.is_empty())
            .unwrap_or(b".");
        let no_links = ResolveFlags::NO_SYMLINKS;
        let root = match self.directory {
            Some(directory) => RootFd::Held(directory),
            None => {
                // A path has no `..`, so without a symlink it cannot leave the root.
                let parts = [self.config.path.as_os_str().as_bytes(), b"/", relative];
                match with_joined(&parts, |whole| open(CWD, whole, flags, no_links, wait)) {
                    Err(Errno::LOOP | Errno::NAMETOOLONG) => {}
                    other => {
                        return Ok(Opened {
                            fd: other?,
                            root: None,
                            is_linked: false,
                        });
                    }
                }
                RootFd::Opened(open_directory(self.config, wait.resolve())?)
            }
        };
        let confined = match self.config.follow_symlinks {
            true => ResolveFlags::NO_MAGICLINKS,
            false => ResolveFlags::NO_MAGICLINKS | ResolveFlags::BENEATH,
        };
        let open = |resolve| open(root.as_fd(), relative, flags, resolve, wait);
        let (fd, is_linked) = match open(confined | no_links) {
            Err(Errno::LOOP) => (open(confined)?, true),
            other => (other?, false),
        };
        Ok(Opened {
            fd,
            root: Some(root),
            is_linked,
        })
    }
}

/// A file or directory that was found under a root.
pub struct Opened<'a> {
    pub fd: OwnedFd,
    /// `None` if the root was not opened, since its own path holds no symlink either.
    root: Option<RootFd<'a>>,
    /// Whether a symlink under the root was followed.
    is_linked: bool,
}

enum RootFd<'a> {
    Held(BorrowedFd<'a>),
    Opened(OwnedFd),
}

impl Opened<'_> {
    pub fn status(&self) -> Result<Statx, Miss> {
        Ok(statx(&self.fd, c"", AtFlags::EMPTY_PATH, FileId::FIELDS)?)
    }

    pub fn location(&self, id: FileId) -> Result<Location, Miss> {
        let mut location = Location {
            id: Some(id),
            link_target: None,
        };
        if self.is_linked {
            let root = self.real_root()?.unwrap_or_default();
            let target = |real: &[u8]| match real.strip_prefix(&*root) {
                Some(rest @ ([] | [b'/', ..])) => LinkTarget::InRoot(rest.into()),
                _ => LinkTarget::Elsewhere(real.into()),
            };
            location.link_target = Some(with_real_path(self.fd.as_fd(), target)?);
        }
        Ok(location)
    }

    /// The root's real path when this was opened, or `None` if it is the configured path.
    pub fn real_root(&self) -> Result<Option<Vec<u8>>, Miss> {
        let real = |root: &RootFd<'_>| with_real_path(root.as_fd(), <[u8]>::to_vec);
        self.root.as_ref().map(real).transpose()
    }
}

impl AsFd for RootFd<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Held(fd) => *fd,
            Self::Opened(fd) => fd.as_fd(),
        }
    }
}

/// Asks the kernel for the path of an open file, without a final slash. It allocates nothing.
fn with_real_path<T>(fd: BorrowedFd<'_>, action: impl FnOnce(&[u8]) -> T) -> Result<T, Miss> {
    let (mut name, mut real) = (io::Cursor::new([0; 32]), [MaybeUninit::uninit(); 4096]);
    write!(name, "/proc/self/fd/{}", fd.as_raw_fd())?;
    let name = &name.get_ref()[..name.position() as usize];
    let (real, _) = readlinkat_raw(CWD, name, &mut real).or(Err(Miss::NoProc))?;
    let real = real.strip_suffix(b" (deleted)").unwrap_or(real);
    Ok(action(real.strip_suffix(b"/").unwrap_or(real)))
}

/// The file at any path, or `None` if telling would take the disk.
pub fn cached_id(path: &Path) -> Option<Option<FileId>> {
    let (path, resolve) = (path.as_os_str().as_bytes(), ResolveFlags::empty());
    match open(CWD, path, OFlags::PATH, resolve, Wait::Never) {
        Ok(fd) => Some(Some(FileId::of(
            &statx(fd, c"", AtFlags::EMPTY_PATH, FileId::FIELDS).ok()?,
        ))),
        Err(errno) => (Miss::from(errno) == Miss::Absent).then_some(None),
    }
}

fn open(
    directory: BorrowedFd<'_>,
    path: &[u8],
    flags: OFlags,
    resolve: ResolveFlags,
    wait: Wait,
) -> Result<OwnedFd, Errno> {
    let (flags, resolve) = (flags | OFlags::CLOEXEC, resolve | wait.resolve());
    let open = || openat2(directory, path, flags, Mode::empty(), resolve);
    let mut result = open();
    // `openat2` also returns EAGAIN when any rename races with a `..` in a symlink.
    for _ in 0..if wait == Wait::Allowed { 8 } else { 0 } {
        if !matches!(result, Err(Errno::AGAIN | Errno::INTR)) {
            break;
        }
        result = open();
    }
    result
}

/// Joins a path on the stack where it fits, so that revalidating a cache hit allocates nothing.
pub fn with_joined<T>(parts: &[&[u8]], action: impl FnOnce(&[u8]) -> T) -> T {
    let (mut space, mut len) = ([0; 256], 0);
    for part in parts {
        let Some(place) = space.get_mut(len..len + part.len()) else {
            return action(&parts.concat());
        };
        place.copy_from_slice(part);
        len += part.len();
    }
    action(&space[..len])
}

impl Wait {
    fn resolve(self) -> ResolveFlags {
        match self {
            Self::Never => ResolveFlags::CACHED,
            Self::Allowed => ResolveFlags::empty(),
        }
    }
}

fn open_directory(config: &config::Root, resolve: ResolveFlags) -> Result<OwnedFd, Errno> {
    openat2(
        CWD,
        &config.path,
        OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC,
        Mode::empty(),
        resolve,
    )
}

/// The bytes of `range`, or as many of them as the file now has.
pub fn read(file: &File, range: Range<u64>, wait: Wait) -> Result<Vec<u8>, Miss> {
    let (mut bytes, mut filled) = (vec![0; (range.end - range.start) as usize], 0);
    while filled < bytes.len() {
        let (rest, offset) = (&mut bytes[filled..], range.start + filled as u64);
        filled += match wait {
            Wait::Allowed => match file.read_at(rest, offset)? {
                0 => break,
                count => count,
            },
            Wait::Never => match read_resident(file, rest, offset) {
                Ok(count) if count == rest.len() => count,
                _ => return Err(Miss::WouldBlock),
            },
        };
    }
    bytes.truncate(filled);
    Ok(bytes)
}
