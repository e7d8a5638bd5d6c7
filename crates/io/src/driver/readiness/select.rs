//! `select`. The kernel takes sets of any length: only libc's `fd_set` ends at descriptor 1,023.

use std::collections::HashMap;
use std::os::fd::RawFd;
use std::time::Duration;
use std::{io, ptr};

use rustix::io::Errno;

use super::{Poller, timed_wait};
use crate::driver::slot::{Events, Interest, Token};

const WORD_BITS: usize = u64::BITS as usize;

#[derive(Default)]
pub struct Select {
    wanted: Sets,
    /// The copy that the kernel overwrites.
    ready: Sets,
    tokens: HashMap<RawFd, Token>,
}

/// A bit for each descriptor. The two have the same length.
#[derive(Default)]
struct Sets {
    read: Vec<u64>,
    write: Vec<u64>,
}

impl Sets {
    fn set(&mut self, fd: usize, interest: Interest) {
        let (word, bit) = (fd / WORD_BITS, fd % WORD_BITS);
        for (set, on) in [
            (&mut self.read, interest.read),
            (&mut self.write, interest.write),
        ] {
            set.resize(set.len().max(word + 1), 0);
            set[word] = set[word] & !(1 << bit) | u64::from(on) << bit;
        }
        while self.read.last() == Some(&0) && self.write.last() == Some(&0) {
            self.read.pop();
            self.write.pop();
        }
    }
}

impl Poller for Select {
    /// `select` reports a hang-up or an error only as readiness.
    const EXACT: bool = false;

    fn update(&mut self, fd: RawFd, token: Token, _: Interest, new: Interest) -> Result<(), Errno> {
        self.wanted.set(fd as usize, new);
        match new {
            Interest::NONE => self.tokens.remove(&fd),
            _ => self.tokens.insert(fd, token),
        };
        Ok(())
    }

    fn repeats(&self, _: RawFd) -> bool {
        true
    }

    fn wait(
        &mut self,
        timeout: Option<Duration>,
        events: &mut Vec<(Token, Events)>,
    ) -> io::Result<()> {
        let Sets { read, write } = &mut self.ready;
        read.clone_from(&self.wanted.read);
        write.clone_from(&self.wanted.write);
        // The kernel leaves alone the bits past its table, but those name no open descriptor.
        let bits = (read.len() * WORD_BITS) as libc::c_int;
        let (reads, writes) = (read.as_mut_ptr().cast(), write.as_mut_ptr().cast());
        // SAFETY: the kernel reads and writes `bits` bits of each set, and libc touches neither.
        let count = timed_wait(timeout, |timeout| unsafe {
            libc::pselect(bits, reads, writes, ptr::null_mut(), timeout, ptr::null())
        })?;
        if count == 0 {
            return Ok(());
        }
        for (word, (read, write)) in std::iter::zip(&*read, &*write).enumerate() {
            let mut left = read | write;
            while left != 0 {
                let bit = left.trailing_zeros() as usize;
                left &= left - 1;
                let event = |set: &u64, event| if set >> bit & 1 == 1 { event } else { 0 };
                let found = event(read, libc::POLLIN) | event(write, libc::POLLOUT);
                let fd = (word * WORD_BITS + bit) as RawFd;
                events.push((self.tokens[&fd], Events(found as u32)));
            }
        }
        Ok(())
    }
}
