//! One thread's queue of I/O signals.
//!
//! The process ignores these signals, so none can kill it. They queue only for a thread that
//! blocks them, and they are addressed to that thread alone. So unblocking empties the queue and
//! stops it filling, whatever the number of descriptors.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::Once;
use std::time::Duration;
use std::{io, mem, ptr};

use rustix::io::Errno;

use super::timed_wait;
use crate::driver::direct::last_errno;
use crate::driver::slot::Events;

/// From `<fcntl.h>`.
const F_SETSIG: libc::c_int = 10;
const F_SETOWN_EX: libc::c_int = 15;
const F_OWNER_TID: libc::c_int = 0;

#[derive(Clone, Copy)]
pub enum Signal {
    /// Something happened on whatever had this descriptor at the time.
    Io(RawFd, Events),
    /// The queue was full, and signals are lost.
    Overflow,
}

pub struct SignalQueue {
    signals: libc::sigset_t,
    thread: libc::pid_t,
    reader: OwnedFd,
    /// Its capacity is at least `batch`.
    records: Vec<libc::signalfd_siginfo>,
    batch: usize,
}

/// `siginfo_t`, as the kernel fills it for I/O.
#[repr(C)]
struct IoInfo {
    header: [libc::c_int; 3],
    band: libc::c_long,
    fd: libc::c_int,
    rest: [libc::c_int; 25],
}

const _: () = assert!(size_of::<IoInfo>() == size_of::<libc::siginfo_t>());

impl SignalQueue {
    /// The queue begins open.
    pub fn new(batch: usize) -> io::Result<Self> {
        // Only once, since ignoring a signal also discards it from every thread's queue.
        static IGNORE: Once = Once::new();
        let numbers = [libc::SIGRTMIN(), libc::SIGIO];
        // SAFETY: all zeroes is an empty set.
        let mut signals: libc::sigset_t = unsafe { mem::zeroed() };
        for number in numbers {
            // SAFETY: the set is valid, and the number is a signal's.
            unsafe { libc::sigaddset(&mut signals, number) };
        }
        IGNORE.call_once(|| {
            for number in numbers {
                // SAFETY: this installs no handler.
                unsafe { libc::signal(number, libc::SIG_IGN) };
            }
        });
        // SAFETY: the kernel only reads the set.
        let fd = unsafe { libc::signalfd(-1, &signals, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) };
        check(fd)?;
        let queue = Self {
            signals,
            thread: rustix::thread::gettid().as_raw_nonzero().get(),
            // SAFETY: the descriptor is new, so nothing else owns it.
            reader: unsafe { OwnedFd::from_raw_fd(fd) },
            records: Vec::with_capacity(batch),
            batch,
        };
        queue.open();
        Ok(queue)
    }

    pub fn open(&self) {
        self.mask(libc::SIG_BLOCK);
    }

    /// Discards the signals in the queue, and all that come until it is opened again.
    pub fn shut(&self) {
        self.mask(libc::SIG_UNBLOCK);
    }

    /// Readable while signals wait.
    pub fn descriptor(&self) -> RawFd {
        self.reader.as_raw_fd()
    }

    pub fn batch(&self) -> usize {
        self.batch
    }

    /// Has `fd` signal to this queue from now on. Fails for a kind of file that cannot.
    pub fn subscribe(&self, fd: RawFd) -> Result<(), Errno> {
        let owner = [F_OWNER_TID, self.thread];
        // SAFETY: this request reads an `f_owner_ex`, which is two `int`s.
        check(unsafe { libc::fcntl(fd, F_SETOWN_EX, &raw const owner) })?;
        // SAFETY: this request takes no memory.
        check(unsafe { libc::fcntl(fd, F_SETSIG, libc::SIGRTMIN()) })?;
        set_async(fd, true)
    }

    pub fn unsubscribe(&self, fd: RawFd) -> Result<(), Errno> {
        set_async(fd, false)
    }

    /// Takes at most a batch, and sleeps for the first if it must.
    pub fn take(&mut self, timeout: Option<Duration>, into: &mut Vec<Signal>) -> io::Result<()> {
        if self.batch > 1 && (self.read_batch(into)? > 0 || timeout == Some(Duration::ZERO)) {
            return Ok(());
        }
        // SAFETY: `IoInfo` is plain C data, for which all zeroes is valid.
        let mut info: IoInfo = unsafe { mem::zeroed() };
        // SAFETY: the kernel writes one `siginfo_t`, which is the size of `info`.
        let number = timed_wait(timeout, |timeout| unsafe {
            libc::sigtimedwait(&self.signals, (&raw mut info).cast(), timeout)
        })?;
        if number != 0 {
            into.push(Signal::new(number as u32, info.fd, info.band as u32));
        }
        Ok(())
    }

    fn read_batch(&mut self, into: &mut Vec<Signal>) -> io::Result<usize> {
        const RECORD: usize = size_of::<libc::signalfd_siginfo>();
        let (fd, records) = (self.descriptor(), self.records.as_mut_ptr().cast());
        // SAFETY: `records` has room for a batch.
        let count = match usize::try_from(unsafe { libc::read(fd, records, self.batch * RECORD) }) {
            Ok(bytes) => bytes / RECORD,
            Err(_) if last_errno() == Errno::AGAIN => 0,
            Err(_) => return Err(io::Error::last_os_error()),
        };
        // SAFETY: the kernel has written that many records.
        unsafe { self.records.set_len(count) };
        let records = self.records.drain(..);
        into.extend(records.map(|it| Signal::new(it.ssi_signo, it.ssi_fd, it.ssi_band)));
        Ok(count)
    }

    fn mask(&self, how: libc::c_int) {
        // SAFETY: the call only reads the set. It cannot fail with a valid `how`.
        unsafe { libc::pthread_sigmask(how, &self.signals, ptr::null_mut()) };
    }
}

impl Drop for SignalQueue {
    fn drop(&mut self) {
        self.shut();
    }
}

impl Signal {
    fn new(number: u32, fd: RawFd, band: u32) -> Self {
        if number == libc::SIGIO as u32 {
            Self::Overflow
        } else {
            Self::Io(fd, Events(band))
        }
    }
}

fn set_async(fd: RawFd, on: bool) -> Result<(), Errno> {
    let on = libc::c_int::from(on);
    // SAFETY: this request reads one `int`.
    check(unsafe { libc::ioctl(fd, libc::FIOASYNC, &raw const on) })
}

fn check(status: libc::c_int) -> Result<(), Errno> {
    match status {
        -1 => Err(last_errno()),
        _ => Ok(()),
    }
}
