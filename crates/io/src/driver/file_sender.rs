//! The ways in which a file's bytes reach a socket.
//!
//! None keeps anything for a connection. What the socket does not take is fetched again later, so
//! a loop needs one buffer, pipe or mapping, however many of its clients are slow.

use std::fs::File;
use std::ops::Range;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::{io, ptr};

use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags};
use rustix::net::SendFlags;
use rustix::pipe::{PipeFlags, SpliceFlags, splice};

use super::direct::{MAX_SEND_BYTES, send_memory};
use super::slot::Slot;
use crate::{Outgoing, SendMethod};

/// Stands for a file that shrank or was rewritten. No socket call gives this error.
pub const FILE_CHANGED: Errno = Errno::NODATA;

/// A pipe's default capacity, and so the buffer's as well.
const CHUNK: usize = 64 * 1024;
const MAPPED_CHUNK: usize = 256 * 1024;

pub enum FileSender {
    Sendfile,
    Copy(Vec<u8>),
    Writev(Vec<u8>),
    Mmap,
    Splice(Pipe),
}

impl FileSender {
    pub fn new(method: SendMethod) -> io::Result<Self> {
        Ok(match method {
            SendMethod::Auto | SendMethod::Sendfile => Self::Sendfile,
            SendMethod::Copy => Self::Copy(vec![0; CHUNK]),
            SendMethod::Writev => Self::Writev(vec![0; CHUNK]),
            SendMethod::Mmap => Self::Mmap,
            SendMethod::Splice => Self::Splice(Pipe::new()?),
        })
    }

    /// Writes once from the front of the slot's send, unless that write involves no file.
    #[inline]
    pub fn send(&mut self, slot: &mut Slot) -> Option<Result<usize, Errno>> {
        let outgoing = slot.outgoing.as_ref()?;
        let (source, range) = match self {
            Self::Writev(_) | Self::Mmap => outgoing.file_after_memory()?,
            _ => outgoing.next_file()?,
        };
        // Any write may be the last. At the file's start, no other version has been sent yet.
        if range.start > 0 && !source.is_intact() {
            return Some(Err(FILE_CHANGED));
        }
        let file = source.file();
        let sent = match self {
            Self::Sendfile => {
                let (mut offset, count) = (range.start, len_within(&range, MAX_SEND_BYTES));
                match rustix::fs::sendfile(slot.borrow_fd(), file, Some(&mut offset), count) {
                    Err(Errno::INVAL | Errno::NOSYS) => copy(file, range, slot.borrow_fd()),
                    sent => sent,
                }
            }
            Self::Splice(pipe) => pipe.pass(file, range, outgoing, slot.borrow_fd()),
            Self::Copy(buffer) | Self::Writev(buffer) => {
                let room = &mut buffer[..len_within(&range, CHUNK)];
                rustix::io::pread(file, &mut *room, range.start)
                    // SAFETY: the buffer outlives the call.
                    .and_then(|len| unsafe { send_behind_memory(slot, &room[..len]) })
            }
            Self::Mmap => Mapping::new(file, range).and_then(|mapping| {
                // SAFETY: the mapping outlives the call.
                unsafe { send_behind_memory(slot, mapping.bytes()) }
            }),
        };
        Some(match sent {
            // The kernel faults on mapped pages that the file has lost.
            Ok(0) | Err(Errno::FAULT) => Err(FILE_CHANGED),
            sent => sent,
        })
    }
}

/// Writes the memory at the front of the send, and then `file_bytes`, in one call.
///
/// # Safety
/// `file_bytes` must be allocated or mapped. Only the kernel reads it.
unsafe fn send_behind_memory(slot: &mut Slot, file_bytes: *const [u8]) -> Result<usize, Errno> {
    let outgoing = slot.outgoing.as_mut().expect("a send in progress");
    // SAFETY: the send is unchanged since it was gathered, and the caller vouches for the rest.
    unsafe { send_memory(slot.fd, outgoing.gather_with(file_bytes)) }
}

/// For a file system that cannot splice, as sendfile(2) advises.
#[cold]
fn copy(file: &File, range: Range<u64>, socket: BorrowedFd<'_>) -> Result<usize, Errno> {
    let mut bytes = vec![0; len_within(&range, CHUNK)];
    let len = rustix::io::pread(file, &mut bytes[..], range.start)?;
    rustix::net::send(socket, &bytes[..len], SendFlags::NOSIGNAL)
}

fn len_within(range: &Range<u64>, most: usize) -> usize {
    most.min((range.end - range.start) as usize)
}

/// The front of a file range, mapped. It hands out no reference: if we touched a page that the file
/// has lost, SIGBUS would end the process.
struct Mapping {
    start: *mut libc::c_void,
    /// From the page boundary to the range.
    skipped: usize,
    len: usize,
}

impl Mapping {
    fn new(file: &File, range: Range<u64>) -> Result<Self, Errno> {
        // Past the file's end, its last page reads as zeroes and raises no fault.
        let size = rustix::fs::fstat(file)?.st_size as u64;
        let len = len_within(&(range.start.min(size)..range.end.min(size)), MAPPED_CHUNK);
        let skipped = range.start as usize % rustix::param::page_size();
        let (flags, offset) = (
            MapFlags::SHARED | MapFlags::POPULATE,
            range.start - skipped as u64,
        );
        let mut mapping = Self {
            start: ptr::null_mut(),
            skipped,
            len,
        };
        let (anywhere, size) = (ptr::null_mut(), mapping.size());
        // SAFETY: a new mapping at an address of the kernel's choice disturbs no other.
        mapping.start =
            unsafe { rustix::mm::mmap(anywhere, size, ProtFlags::READ, flags, file, offset) }?;
        Ok(mapping)
    }

    fn bytes(&self) -> *const [u8] {
        ptr::slice_from_raw_parts(self.start.cast::<u8>().wrapping_add(self.skipped), self.len)
    }

    /// A mapping cannot be empty.
    fn size(&self) -> usize {
        (self.skipped + self.len).max(1)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if !self.start.is_null() {
            // SAFETY: the mapping is ours, and nothing points into it any more.
            let _ = unsafe { rustix::mm::munmap(self.start, self.size()) };
        }
    }
}

/// Emptied before each use, so that no client gets bytes that were meant for another.
pub struct Pipe {
    exit: OwnedFd,
    entrance: OwnedFd,
    is_soiled: bool,
    waste: Vec<u8>,
}

impl Pipe {
    fn new() -> Result<Self, Errno> {
        let (exit, entrance) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        Ok(Self {
            exit,
            entrance,
            is_soiled: false,
            waste: vec![0; CHUNK],
        })
    }

    fn pass(
        &mut self,
        file: &File,
        range: Range<u64>,
        outgoing: &Outgoing,
        socket: BorrowedFd<'_>,
    ) -> Result<usize, Errno> {
        if self.is_soiled {
            self.clean()?;
        }
        let (mut offset, len) = (range.start, len_within(&range, CHUNK));
        let mut flags = SpliceFlags::NONBLOCK;
        let held = splice(file, Some(&mut offset), &self.entrance, None, len, flags)?;
        if held == 0 {
            return Ok(0);
        }
        flags.set(SpliceFlags::MORE, outgoing.corks_after(held));
        let sent = splice(&self.exit, None, socket, None, held, flags);
        self.is_soiled = sent != Ok(held);
        sent
    }

    /// Discards what the last socket did not take.
    fn clean(&mut self) -> Result<(), Errno> {
        let _ = rustix::io::read(&self.exit, &mut self.waste[..]);
        // A page that has become unreadable stays in the pipe.
        if rustix::io::ioctl_fionread(&self.exit) != Ok(0) {
            *self = Self::new()?;
        }
        self.is_soiled = false;
        Ok(())
    }
}
