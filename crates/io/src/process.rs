//! System calls on processes and their namespaces.

use std::ffi::{CString, OsStr};
use std::io;
use std::mem::{self, MaybeUninit};
use std::net::UdpSocket;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, setrlimit};
use rustix::thread::UnshareFlags;

/// The CPU time of all the threads that `pid` has or had, user and kernel, without its children.
pub fn cpu_time(pid: Pid) -> io::Result<Duration> {
    let mut clock = 0;
    // SAFETY: `clock` is valid for the one write that the call makes.
    let error = unsafe { libc::clock_getcpuclockid(pid.as_raw_nonzero().get(), &mut clock) };
    if error != 0 {
        return Err(io::Error::from_raw_os_error(error));
    }
    let mut time = MaybeUninit::uninit();
    // SAFETY: `time` is valid for the one write that the call makes.
    check(unsafe { libc::clock_gettime(clock, time.as_mut_ptr()) }.into())?;
    // SAFETY: the call succeeded, so it filled `time`.
    let time = unsafe { time.assume_init() };
    Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// Has glibc's allocator return its free pages to the kernel. musl's does that as it goes.
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and locks each arena as `free` does.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Raises the soft limit on descriptors to the hard one. Children inherit it.
pub fn raise_descriptor_limit() -> io::Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current, maximum })?)
}

/// Undoes two things that survive `execve`, for a process without threads or handlers. A blocked
/// signal would never be caught, and while SIGCHLD is ignored no child leaves a status.
pub fn reset_signals() {
    // SAFETY: all zeroes is an empty set.
    let none: libc::sigset_t = unsafe { mem::zeroed() };
    // SAFETY: the call only reads the set.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &none, std::ptr::null_mut()) };
    // SAFETY: this installs no handler.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
}

/// The groups that the user of this name belongs to, `group` among them.
pub fn groups_of(name: &OsStr, group: u32) -> io::Result<Vec<u32>> {
    /// `NGROUPS_MAX` of Linux.
    const MAX_GROUPS: libc::c_int = 65_536;
    let name = CString::new(name.as_bytes())?;
    let (mut groups, mut count) = (vec![0; MAX_GROUPS as usize], MAX_GROUPS);
    // SAFETY: the call reads `name` to its NUL, and writes at most `count` groups, which fit.
    let found =
        unsafe { libc::getgrouplist(name.as_ptr(), group, groups.as_mut_ptr(), &mut count) };
    check(found.into())?;
    Ok(groups[..count as usize].to_vec())
}

/// Makes every thread run as this user and in these groups, with no way back.
pub fn become_user(user: u32, group: u32, groups: &[u32]) -> io::Result<()> {
    // SAFETY: the call reads as many groups as the slice holds.
    check(unsafe { libc::setgroups(groups.len(), groups.as_ptr()) }.into())?;
    // SAFETY: the call takes integers, and touches no memory of ours.
    check(unsafe { libc::setresgid(group, group, group) }.into())?;
    // SAFETY: as above.
    check(unsafe { libc::setresuid(user, user, user) }.into())?;
    Ok(rustix::thread::set_no_new_privs(true)?)
}

/// The user id of the process at the other end. rustix's call assumes a process id other than 0,
/// which is what the kernel reports for a peer in another namespace.
pub fn peer_user(stream: &UnixStream) -> io::Result<u32> {
    let mut peer = libc::ucred {
        pid: 0,
        uid: u32::MAX,
        gid: u32::MAX,
    };
    let mut len = mem::size_of_val(&peer) as libc::socklen_t;
    let (fd, value) = (stream.as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: the call writes at most `len` bytes, which is the size of `peer`.
    let status =
        unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, value, &mut len) };
    check(status.into())?;
    Ok(peer.uid)
}

/// Reaps the calling thread's children that have ended, and no other thread's. The kernel gives
/// orphans to the main thread of process 1.
pub fn reap_children_of_thread() {
    let options = libc::WNOHANG | libc::__WNOTHREAD;
    // SAFETY: with a null pointer, the call stores no status.
    while unsafe { libc::waitpid(-1, std::ptr::null_mut(), options) } > 0 {}
}

/// Copies of the first `count` descriptors after the standard streams, which is where a service
/// manager puts sockets. The originals stay open until the process ends or runs another program.
pub fn claim(count: usize) -> io::Result<Vec<OwnedFd>> {
    const FIRST: libc::c_int = 3;
    let copy = |fd| {
        // SAFETY: the call takes integers, and fails on a descriptor that is not open.
        let copy = unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, FIRST) };
        check(copy.into())?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(unsafe { OwnedFd::from_raw_fd(copy) })
    };
    (FIRST..).take(count).map(copy).collect()
}

/// Moves this process into new namespaces. A user namespace needs a process without threads.
pub fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    assert!(!namespaces.contains(UnshareFlags::FILES));
    // SAFETY: only `FILES`, excluded above, could part a thread from its descriptors.
    Ok(unsafe { rustix::thread::unshare_unsafe(namespaces) }?)
}

/// Brings up `lo`, which is down in a new network namespace.
pub fn bring_loopback_up() -> io::Result<()> {
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    // SAFETY: `ifreq` is plain data, and all zeroes is a valid value of it.
    let mut request: libc::ifreq = unsafe { mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
    request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
    // SAFETY: this request reads one `ifreq`, which outlives the call.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) }.into())
}

/// Has the kernel send `signal` to the command when the thread that spawns it ends.
pub fn signal_when_orphaned(command: &mut Command, signal: Signal) {
    let ask = move || {
        Ok(rustix::process::set_parent_process_death_signal(Some(
            signal,
        ))?)
    };
    // SAFETY: `ask` makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(ask) };
}

/// Sends a signal to one thread of a process.
pub fn signal_thread(process: Pid, thread: Pid, signal: Signal) -> io::Result<()> {
    let [process, thread] = [process, thread].map(|id| id.as_raw_nonzero().get());
    // SAFETY: the call takes three integers, and touches no memory of ours.
    check(unsafe { libc::syscall(libc::SYS_tgkill, process, thread, signal.as_raw()) })
}

/// Asks that the calling thread run as soon as it wakes, ahead of a busy one on its core.
///
/// Since Linux 6.12 any thread may ask for a short time slice, which gives it that precedence
/// and no more CPU. Older kernels ignore the slice, and favour a thread that slept anyway.
pub fn wake_promptly() -> io::Result<()> {
    const MIN_SLICE_NS: u64 = 100_000;
    let attributes = libc::sched_attr {
        size: mem::size_of::<libc::sched_attr>() as u32,
        sched_policy: libc::SCHED_OTHER as u32,
        sched_flags: 0,
        sched_nice: rustix::process::getpriority_process(None)?,
        sched_priority: 0,
        sched_runtime: MIN_SLICE_NS,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the call reads `attributes.size` bytes of `attributes`, which outlives it.
    check(unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &attributes, 0) })
}

/// Gives a thread the policy `SCHED_BATCH`: it keeps its share of the CPU, but does not preempt the
/// running thread when it wakes.
pub fn schedule_as_batch(thread: Pid) -> io::Result<()> {
    let (thread, priority) = (thread.as_raw_nonzero().get(), 0 as libc::c_int);
    let call = libc::SYS_sched_setscheduler;
    // SAFETY: the call reads one `sched_param`, which is this one integer and outlives it.
    check(unsafe { libc::syscall(call, thread, libc::SCHED_BATCH, &priority) })
}

fn check(status: libc::c_long) -> io::Result<()> {
    match status {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
