//! Opens and reads files under the root. The kernel resolves every path and enforces that it stays
//! inside, so no spelling and no race with a rename can lead out.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, Stat, fstat, openat2};
use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};

use crate::config;
use crate::message::read_resident;

/// For how long what the disk said is believed. It leaves a margin under the promised 100 ms.
pub const EPOCH: Duration = Duration::from_millis(80);
/// The longest tick of the clock that stamps files.
const STAMP_TICK: Duration = Duration::from_millis(10);

/// Whether the caller may wait for a disk. A loop may not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    Never,
    Allowed,
}

/// Why a path gave no file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Miss {
    /// Also a FIFO, a device, and anything outside the root.
    Absent,
    Directory,
    Forbidden,
    /// Only a helper can tell.
    WouldBlock,
    Exhausted,
    Failed(Errno),
}

impl From<Errno> for Miss {
    fn from(errno: Errno) -> Self {
        match errno {
            Errno::NOENT
            | Errno::NOTDIR
            | Errno::NAMETOOLONG
            | Errno::LOOP
            | Errno::XDEV
            | Errno::NXIO
            | Errno::NODEV
            | Errno::INVAL
            | Errno::ILSEQ => Self::Absent,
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

/// One version of one file. No program can set the change time, so any change gives a new stamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    device: u64,
    pub inode: u64,
    pub len: u64,
    pub modified_secs: i64,
    pub changed_nanos: i128,
}

impl Stamp {
    #[allow(
        clippy::useless_conversion,
        reason = "the fields' types differ between processors"
    )]
    fn of(stat: &Stat) -> Result<Self, Miss> {
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile => Ok(Self {
                device: stat.st_dev.into(),
                inode: stat.st_ino.into(),
                len: stat.st_size as u64,
                modified_secs: stat.st_mtime.into(),
                changed_nanos: nanos(stat.st_ctime.into(), stat.st_ctime_nsec as i64),
            }),
            FileType::Directory => Err(Miss::Directory),
            _ => Err(Miss::Absent),
        }
    }

    /// Whether a further write could get the same change time, the clock not having ticked since.
    fn is_racy(&self) -> bool {
        let now = clock_gettime(ClockId::RealtimeCoarse);
        (0..STAMP_TICK.as_nanos() as i128)
            .contains(&(self.changed_nanos - nanos(now.tv_sec, now.tv_nsec)))
    }
}

fn nanos(secs: i64, nanos: i64) -> i128 {
    i128::from(secs) * 1_000_000_000 + i128::from(nanos)
}

/// A worker's way to its roots. It holds one open, the first that each epoch asks for, so any
/// number of sites cost one descriptor.
#[derive(Default)]
pub struct Roots(Option<Held>);

struct Held {
    id: u64,
    since: Instant,
    directory: Option<OwnedFd>,
}

impl Roots {
    pub fn get<'a>(&'a mut self, config: &'a config::Root) -> Root<'a> {
        let now = highwater_io::now();
        self.0.take_if(|held| now >= held.since + EPOCH);
        let held = self.0.get_or_insert_with(|| Held {
            id: config.id,
            since: now,
            directory: open_directory(config, ResolveFlags::CACHED).ok(),
        });
        match &held.directory {
            Some(directory) if held.id == config.id => Root {
                config,
                directory: Some(directory.as_fd()),
                as_of: held.since,
            },
            _ => Root::by_name(config, now),
        }
    }
}

/// The directory that a root's path named at one moment.
pub struct Root<'a> {
    config: &'a config::Root,
    directory: Option<BorrowedFd<'a>>,
    pub as_of: Instant,
}

impl<'a> Root<'a> {
    pub fn by_name(config: &'a config::Root, now: Instant) -> Self {
        Self {
            config,
            directory: None,
            as_of: now,
        }
    }

    /// The stamp of the file at `path`, without opening it for reading.
    pub fn stamp(&self, path: &[u8], wait: Wait) -> Result<Stamp, Miss> {
        Stamp::of(&self.stat(path, wait)?)
    }

    pub fn stat(&self, path: &[u8], wait: Wait) -> Result<Stat, Miss> {
        Ok(fstat(self.open_path(path, OFlags::PATH, wait)?)?)
    }

    pub fn open_file(&self, path: &[u8], wait: Wait) -> Result<(File, Stamp), Miss> {
        // Without `NONBLOCK`, opening a FIFO would wait for a writer.
        let file = match self.open_path(
            path,
            OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY,
            wait,
        ) {
            // A directory that may be entered and not listed still has its index.
            Err(Miss::Forbidden) => return self.stamp(path, wait).and(Err(Miss::Forbidden)),
            other => other?,
        };
        let stamp = Stamp::of(&fstat(&file)?)?;
        if stamp.is_racy() {
            if wait == Wait::Never {
                return Err(Miss::WouldBlock);
            }
            // Whatever shares this stamp is written by then, and is in what we read.
            std::thread::sleep(2 * STAMP_TICK);
            let stamp = Stamp::of(&fstat(&file)?)?;
            return Ok((file.into(), stamp));
        }
        Ok((file.into(), stamp))
    }

    pub fn open_listing(&self, path: &[u8]) -> Result<OwnedFd, Miss> {
        self.open_path(path, OFlags::RDONLY | OFlags::DIRECTORY, Wait::Allowed)
    }

    fn open_path(&self, path: &[u8], flags: OFlags, wait: Wait) -> Result<OwnedFd, Miss> {
        let relative = path
            .strip_prefix(b"/")
            .filter(|rest| !rest.is_empty())
            .unwrap_or(b".");
        let confined = |how| {
            if self.config.follow_symlinks {
                ResolveFlags::NO_MAGICLINKS
            } else {
                ResolveFlags::NO_MAGICLINKS | how
            }
        };
        let beneath = confined(ResolveFlags::BENEATH);
        if let Some(directory) = self.directory {
            return Ok(open(directory, relative, flags, beneath, wait)?);
        }
        // A path has no `..`, so without a link it cannot leave, and the root need not be opened.
        let (root, no_links) = (
            self.config.path.as_os_str(),
            confined(ResolveFlags::NO_SYMLINKS),
        );
        let open_whole = |whole: &[u8]| open(CWD, whole, flags, no_links, wait);
        match with_joined(&[root.as_bytes(), b"/", relative], open_whole) {
            Err(Errno::LOOP | Errno::NAMETOOLONG) => {
                let directory = open_directory(self.config, wait.resolve())?;
                Ok(open(directory.as_fd(), relative, flags, beneath, wait)?)
            }
            other => Ok(other?),
        }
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
    // The kernel also says "again" when a rename anywhere raced with a link's `..`.
    for _ in 0..if wait == Wait::Allowed { 8 } else { 0 } {
        if !matches!(result, Err(Errno::AGAIN | Errno::INTR)) {
            break;
        }
        result = open();
    }
    result
}

/// Joins a path on the stack where it fits, since cache hits come this way too.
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

/// The first `len` bytes of a file that has just been opened, or as many as it now has.
pub fn read(file: &File, len: u64, wait: Wait) -> Result<Vec<u8>, Miss> {
    if wait == Wait::Allowed {
        let mut bytes = Vec::with_capacity(len as usize);
        file.take(len).read_to_end(&mut bytes)?;
        return Ok(bytes);
    }
    let mut bytes = vec![0; len as usize];
    match read_resident(file, &mut bytes, 0) {
        Ok(count) if count == bytes.len() => Ok(bytes),
        _ => Err(Miss::WouldBlock),
    }
}
