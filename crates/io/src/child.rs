//! Runs a program that inherits nothing but its three streams, without copying this process's
//! memory. `std::process::Command` would fork to do that.

use std::ffi::{CStr, CString};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::ptr;

use rustix::io::retry_on_intr;
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, kill_process_group, pidfd_open, waitid,
};

pub struct Launch<'a> {
    pub program: &'a CStr,
    pub directory: &'a CStr,
    /// Each is `NAME=value`.
    pub environment: &'a [CString],
    /// Input, output and errors. None of them may be one of our own three.
    pub streams: [BorrowedFd<'a>; 3],
}

/// A child process that leads its own session.
///
/// It is reaped only when this is dropped, so until then its id names no other process or group. If
/// it still runs then, its group is killed and waited for.
pub struct Child(Pid);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Status(i32),
    Signal(i32),
}

impl Launch<'_> {
    /// Blocks until the program has been loaded.
    pub fn start(&self) -> io::Result<Child> {
        prevent_inheritance()?;
        let (mut actions, mut attributes) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
        let (actions, attributes) = (actions.as_mut_ptr(), attributes.as_mut_ptr());
        // SAFETY: each call gets room for its structure. On Linux they only fill it, and cannot fail.
        unsafe {
            libc::posix_spawn_file_actions_init(actions);
            libc::posix_spawnattr_init(attributes);
        }
        // SAFETY: both have just been initialised, and what musl leaves unwritten is zero.
        let started = unsafe { self.start_with(&mut *actions, &mut *attributes) };
        // SAFETY: and neither is used again.
        unsafe {
            libc::posix_spawn_file_actions_destroy(actions);
            libc::posix_spawnattr_destroy(attributes);
        }
        started
    }

    /// # Safety
    /// Both structures must have been initialised by the C library.
    unsafe fn start_with(
        &self,
        actions: &mut libc::posix_spawn_file_actions_t,
        attributes: &mut libc::posix_spawnattr_t,
    ) -> io::Result<Child> {
        for (number, stream) in (0..).zip(self.streams) {
            // SAFETY: the caller vouches for `actions`, and the rest are integers.
            check(unsafe {
                libc::posix_spawn_file_actions_adddup2(actions, stream.as_raw_fd(), number)
            })?;
        }
        // SAFETY: as above, and the call copies the string.
        check(unsafe {
            libc::posix_spawn_file_actions_addchdir_np(actions, self.directory.as_ptr())
        })?;

        // `sigfillset` leaves out the C library's own signals, which would then stay ignored.
        let (none, mut all) = (
            MaybeUninit::zeroed(),
            MaybeUninit::<libc::sigset_t>::uninit(),
        );
        let flags = (libc::POSIX_SPAWN_SETSIGMASK | libc::POSIX_SPAWN_SETSIGDEF) as libc::c_short
            | libc::POSIX_SPAWN_SETSID as libc::c_short;
        // SAFETY: a set of signals is plain bits, all written before the calls copy them.
        unsafe {
            all.as_mut_ptr().write_bytes(0xff, 1);
            check(libc::posix_spawnattr_setsigmask(attributes, none.as_ptr()))?;
            check(libc::posix_spawnattr_setsigdefault(
                attributes,
                all.as_ptr(),
            ))?;
            check(libc::posix_spawnattr_setflags(attributes, flags))?;
        }

        let (program, mut pid) = (self.program.as_ptr(), 0);
        let arguments = [program.cast_mut(), ptr::null_mut()];
        let variables = self.environment.iter().map(|it| it.as_ptr().cast_mut());
        let variables: Vec<_> = variables.chain([ptr::null_mut()]).collect();
        // SAFETY: both lists end with a null, and their strings outlive the call, which only reads.
        check(unsafe {
            libc::posix_spawn(
                &mut pid,
                program,
                actions,
                attributes,
                arguments.as_ptr(),
                variables.as_ptr(),
            )
        })?;
        Ok(Child(Pid::from_raw(pid).expect("a child has an id")))
    }
}

impl Child {
    /// A descriptor that has input once the process has ended.
    pub fn pidfd(&self) -> io::Result<OwnedFd> {
        Ok(pidfd_open(self.0, PidfdFlags::empty())?)
    }

    /// `None` while it runs.
    pub fn exit(&self) -> Option<Exit> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        // Without `process::reset_signals`, the kernel may have reaped it and kept no status.
        let Ok(status) = waitid(WaitId::Pid(self.0), options) else {
            return Some(Exit::Status(0));
        };
        let signal = status?.terminating_signal().map(Exit::Signal);
        signal.or(status?.exit_status().map(Exit::Status))
    }

    /// Kills it, and whatever it has started that has not left its group.
    pub fn kill(&self) {
        let _ = kill_process_group(self.0, Signal::KILL);
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.exit().is_none() {
            self.kill();
        }
        let _ = retry_on_intr(|| waitid(WaitId::Pid(self.0), WaitIdOptions::EXITED));
    }
}

/// Keeps children from inheriting our descriptors and this thread's ambient capabilities, such as
/// `CAP_NET_BIND_SERVICE`.
fn prevent_inheritance() -> io::Result<()> {
    let _ = rustix::thread::clear_ambient_capability_set();
    // SAFETY: the call takes integers, and with this flag it closes nothing.
    match unsafe {
        libc::syscall(
            libc::SYS_close_range,
            3,
            u32::MAX,
            libc::CLOSE_RANGE_CLOEXEC,
        )
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

fn check(error: libc::c_int) -> io::Result<()> {
    match error {
        0 => Ok(()),
        _ => Err(io::Error::from_raw_os_error(error)),
    }
}
