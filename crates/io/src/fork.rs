//! Processes that share memory with their parent, and a way to interrupt a loop in any of them.

use std::alloc::{Layout, handle_alloc_error};
use std::os::unix::fs::MetadataExt;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicU64;
use std::{fs, io, ptr, slice};

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
use rustix::process::{Pid, Signal, getpid, getppid, set_parent_process_death_signal};

/// SIGURG is safe to borrow: it is ignored by default, and the kernel sends it only for urgent
/// data.
const NUDGE: Signal = Signal::URG;
/// The status with which Rust ends a program that panics.
const PANICKED: u8 = 101;

/// `count` zeroes that stay shared with every process forked from now on. They are never freed,
/// and a page takes no memory until it is touched.
pub fn shared_atomics(count: usize) -> &'static [AtomicU64] {
    let layout = Layout::array::<AtomicU64>(count.max(1)).expect("a table that fits in memory");
    let (access, flags) = (
        ProtFlags::READ | ProtFlags::WRITE,
        MapFlags::SHARED | MapFlags::NORESERVE,
    );
    // SAFETY: a new mapping at an address of the kernel's choice disturbs no other.
    let memory = unsafe { mmap_anonymous(ptr::null_mut(), layout.size(), access, flags) }
        .unwrap_or_else(|_| handle_alloc_error(layout));
    // SAFETY: the mapping is aligned, zeroed, never unmapped, and reached only through atomics.
    unsafe { slice::from_raw_parts(memory.cast(), count) }
}

/// Runs `child` in a copy of this process, which exits with the status that it returns. The kernel
/// kills the copy if this process ends first.
///
/// The copy never returns to the caller, so it drops only what `child` owns. Here, `child` is
/// dropped without being run.
///
/// Fails if this process has other threads: the copy would inherit their locks and not them.
pub fn spawn(child: impl FnOnce() -> u8) -> io::Result<Pid> {
    if thread_count()? != 1 {
        return Err(io::Error::other("this process has threads"));
    }
    let parent = getpid();
    // SAFETY: this is the only thread, so no lock is held and no value is half written.
    let pid = unsafe { libc::fork() };
    if pid < 0 {
        return Err(io::Error::last_os_error());
    }
    if let Some(pid) = Pid::from_raw(pid) {
        return Ok(pid);
    }
    // The parent may have gone before the request was made.
    let dies_with_parent =
        set_parent_process_death_signal(Some(Signal::KILL)).is_ok() && getppid() == Some(parent);
    let status = if dies_with_parent {
        panic::catch_unwind(AssertUnwindSafe(child)).unwrap_or(PANICKED)
    } else {
        1
    };
    // SAFETY: ends the process at once, without running the parent's exit handlers.
    unsafe { libc::_exit(status.into()) }
}

/// Read from the link count of `/proc/self/task`, which is 2 plus its number of subdirectories.
fn thread_count() -> io::Result<u64> {
    match fs::metadata("/proc/self/task") {
        Ok(tasks) => Ok(tasks.nlink().saturating_sub(2)),
        Err(error) => Err(io::Error::other(format!(
            "cannot count threads in /proc/self/task: {error}"
        ))),
    }
}

/// Lets [`nudge`] reach the threads of this process, and of those that it forks.
pub fn allow_nudges() -> io::Result<()> {
    extern "C" fn do_nothing(_: libc::c_int) {}
    // SAFETY: `sigaction` is plain C data, for which all zeroes is valid.
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    action.sa_sigaction = do_nothing as extern "C" fn(libc::c_int) as usize;
    // The kernel never restarts a wait for events, so only that is interrupted.
    action.sa_flags = libc::SA_RESTART;
    // SAFETY: the handler does nothing, which is safe at any moment.
    match unsafe { libc::sigaction(NUDGE.as_raw(), &action, ptr::null_mut()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Ends a thread's wait for events, if it is in one. A nudge that comes just before the wait is
/// lost, so repeat it until the thread has answered.
pub fn nudge(process: Pid, thread: Pid) {
    // It fails only for a thread that has ended.
    let _ = crate::process::signal_thread(process, thread, NUDGE);
}
