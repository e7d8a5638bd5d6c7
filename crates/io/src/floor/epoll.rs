//! The floor on edge-triggered epoll: one read and one write for each event.

use std::convert::Infallible;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, SocketFlags};

use super::Canned;

const LISTENER: u64 = u64::MAX;

struct Connection {
    fd: OwnedFd,
    unsent: &'static [u8],
    watched: EventFlags,
}

pub fn serve(listener: OwnedFd, canned: Canned) -> io::Result<Infallible> {
    let set = epoll::create(epoll::CreateFlags::CLOEXEC)?;
    epoll::add(
        &set,
        &listener,
        EventData::new_u64(LISTENER),
        EventFlags::IN,
    )?;
    let mut by_descriptor: Vec<Option<Connection>> = Vec::new();
    let (mut events, mut scratch) = (Vec::with_capacity(1024), [0; 4096]);
    let mut advance = |place: &mut Option<Connection>| {
        place.take_if(|connection| connection.advance(&set, canned, &mut scratch) != Ok(true));
    };
    loop {
        match epoll::wait(&set, spare_capacity(&mut events), None) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        for event in events.drain(..) {
            if event.data.u64() != LISTENER {
                advance(&mut by_descriptor[event.data.u64() as usize]);
                continue;
            }
            while let Ok(fd) = rustix::net::accept_with(&listener, SocketFlags::NONBLOCK) {
                let index = fd.as_raw_fd() as usize;
                by_descriptor.resize_with(by_descriptor.len().max(index + 1), || None);
                by_descriptor[index] = Some(Connection {
                    fd,
                    unsent: &[],
                    watched: EventFlags::empty(),
                });
                advance(&mut by_descriptor[index]);
            }
        }
    }
}

impl Connection {
    /// Says whether the connection stays open.
    fn advance(
        &mut self,
        set: &OwnedFd,
        canned: Canned,
        scratch: &mut [u8],
    ) -> Result<bool, Errno> {
        if self.unsent.is_empty() {
            match rustix::net::recv(&self.fd, scratch, RecvFlags::empty()) {
                Ok((0, _)) => return Ok(false),
                Ok(_) => self.unsent = canned.reply,
                Err(Errno::AGAIN) => return self.watch(set, EventFlags::IN),
                Err(errno) => return Err(errno),
            }
        }
        let more = if canned.then_close {
            SendFlags::MORE
        } else {
            SendFlags::empty()
        };
        match rustix::net::send(&self.fd, self.unsent, SendFlags::NOSIGNAL | more) {
            Ok(count) => self.unsent = &self.unsent[count..],
            Err(Errno::AGAIN) => {}
            Err(errno) => return Err(errno),
        }
        match self.unsent {
            [] if canned.then_close => Ok(false),
            [] => self.watch(set, EventFlags::IN),
            _ => self.watch(set, EventFlags::IN | EventFlags::OUT),
        }
    }

    fn watch(&mut self, set: &OwnedFd, wanted: EventFlags) -> Result<bool, Errno> {
        let data = EventData::new_u64(self.fd.as_raw_fd() as u64);
        if self.watched.is_empty() {
            epoll::add(set, &self.fd, data, wanted | EventFlags::ET)?;
        } else if !self.watched.contains(wanted) {
            epoll::modify(set, &self.fd, data, wanted | EventFlags::ET)?;
        }
        self.watched |= wanted;
        Ok(true)
    }
}
