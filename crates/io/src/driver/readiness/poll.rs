//! `poll`. The array is kept from turn to turn, but the kernel reads all of it in every wait.

use std::collections::HashMap;
use std::io;
use std::os::fd::RawFd;
use std::time::Duration;

use rustix::io::Errno;

use super::{Poller, timed_wait};
use crate::driver::slot::{Events, Interest, Token};

#[derive(Default)]
pub struct Poll {
    entries: Vec<libc::pollfd>,
    /// In step with `entries`.
    owners: Vec<(Token, Interest)>,
    places: HashMap<RawFd, usize>,
}

impl Poll {
    pub fn set(&mut self, fd: RawFd, token: Token, interest: Interest) {
        if interest == Interest::NONE {
            return self.remove(fd);
        }
        let entry = libc::pollfd {
            fd,
            events: Events::wanted_for(interest).0 as libc::c_short,
            revents: 0,
        };
        let place = *self.places.entry(fd).or_insert(self.entries.len());
        if place == self.entries.len() {
            self.entries.push(entry);
            self.owners.push((token, interest));
        } else {
            (self.entries[place], self.owners[place]) = (entry, (token, interest));
        }
    }

    pub fn remove(&mut self, fd: RawFd) {
        let Some(place) = self.places.remove(&fd) else {
            return;
        };
        self.entries.swap_remove(place);
        self.owners.swap_remove(place);
        if let Some(moved) = self.entries.get(place) {
            self.places.insert(moved.fd, place);
        }
    }

    pub fn get(&self, fd: RawFd) -> Option<(Token, Interest)> {
        self.places.get(&fd).map(|&place| self.owners[place])
    }

    pub fn descriptors(&self) -> impl ExactSizeIterator<Item = RawFd> {
        self.entries.iter().map(|entry| entry.fd)
    }
}

impl Poller for Poll {
    const EXACT: bool = true;

    fn update(&mut self, fd: RawFd, token: Token, _: Interest, new: Interest) -> Result<(), Errno> {
        self.set(fd, token, new);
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
        let (entries, len) = (self.entries.as_mut_ptr(), self.entries.len() as _);
        // SAFETY: the kernel reads and writes `len` entries, and reads the timeout.
        let count = timed_wait(timeout, |timeout| unsafe {
            libc::ppoll(entries, len, timeout, std::ptr::null())
        })?;
        events.extend(
            std::iter::zip(&self.entries, &self.owners)
                .filter(|(entry, _)| entry.revents != 0)
                .take(count)
                .map(|(entry, &(token, _))| (token, Events(entry.revents as u16 as u32))),
        );
        Ok(())
    }
}

/// What holds for one descriptor at this moment.
pub fn probe(fd: RawFd, interest: Interest) -> Events {
    let mut entry = libc::pollfd {
        fd,
        events: Events::wanted_for(interest).0 as libc::c_short,
        revents: 0,
    };
    // SAFETY: the kernel reads and writes the one entry. If it fails, that reports nothing.
    unsafe { libc::poll(&mut entry, 1, 0) };
    Events(entry.revents as u16 as u32)
}
