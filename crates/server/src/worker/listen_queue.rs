//! One listener's queue in the kernel: how long it is, how long it may be, and what it has dropped.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use highwater_io::{Listener, tcp};

use super::syn_filter::SynFilter;
use crate::config::{ListenerOptions, Networks};

/// The kernel cuts this to `net.core.somaxconn`.
pub const MAX_BACKLOG: u32 = 65_535;
/// How long the kernel holds back a connection that has sent nothing.
pub const DEFER_ACCEPT: Duration = Duration::from_secs(1);

/// A listening socket, on its way to a worker.
#[derive(Clone)]
pub struct Listening {
    pub socket: Arc<OwnedFd>,
    pub is_tcp: bool,
    /// Without a SYN filter, overload shortens the queue, and the kernel drops what does not fit.
    pub syn_filter: Option<SynFilter>,
    pub options: ListenerOptions,
}

#[derive(Clone, Copy, Default)]
pub struct Drops {
    pub at_filter: u64,
    pub at_queue: u64,
}

pub struct ListenQueue {
    pub listener: Listener,
    /// Only a TCP listener tells its queue's length, and is this worker's alone to resize.
    pub is_tcp: bool,
    pub options: ListenerOptions,
    syn_filter: Option<SynFilter>,
    full_size: u32,
    size: usize,
    /// Whether it had dropped any when it was last asked.
    was_dropping: bool,
    /// Set while it counts drops: the listener's count of drops when it was last read.
    drops: Option<u32>,
}

impl ListenQueue {
    /// `full_size` is what the socket was given when it began to listen, if not the longest.
    pub fn new(listening: Listening, full_size: Option<u32>) -> io::Result<Self> {
        let full_size = full_size.unwrap_or(MAX_BACKLOG);
        Ok(Self {
            listener: Listener::new(listening.socket)?,
            is_tcp: listening.is_tcp,
            options: listening.options,
            syn_filter: listening.syn_filter,
            full_size,
            size: full_size as usize,
            was_dropping: false,
            drops: None,
        })
    }

    /// The connections that wait, where the kernel tells.
    pub fn len(&self) -> Option<usize> {
        let info = self
            .is_tcp
            .then(|| tcp::Info::of(self.listener.as_fd()))?
            .ok()?;
        Some(info.listen_queue() as usize)
    }

    /// Whether connections are waiting in this queue, or were dropped at it.
    pub fn is_pressed(&self) -> bool {
        self.was_dropping || self.len() > Some(0)
    }

    /// Has the kernel let in only this share of the SYNs, and all of the `trusted` ones. Returns
    /// whether it does.
    pub fn thin(&self, share: f64, trusted: &Networks) -> bool {
        (self.syn_filter.as_ref()).is_some_and(|filter| filter.set(share, trusted).is_ok())
    }

    /// Has the kernel drop the SYNs that find `size` connections waiting. `None` is the full size.
    pub fn resize(&mut self, size: Option<usize>) {
        let size = size.unwrap_or(usize::MAX).min(self.full_size as usize);
        if self.is_tcp && std::mem::replace(&mut self.size, size) != size {
            // On a socket that already listens this only sets the size, and cannot fail.
            let _ = rustix::net::listen(&self.listener, size.try_into().unwrap_or(i32::MAX));
        }
    }

    /// While it counts drops, a listener defers no accepts. A deferred connection takes its place in the
    /// queue only when its request comes, so the drop would hit a client that believes itself
    /// connected. The kernel also counts each deferral as a drop.
    pub fn count_drops(&mut self, is_counting: bool) {
        if self.is_tcp && is_counting != self.drops.is_some() {
            let fd = self.listener.as_fd();
            let _ = tcp::defer_accept(
                fd,
                if is_counting {
                    Duration::ZERO
                } else {
                    DEFER_ACCEPT
                },
            );
            self.drops = is_counting.then(|| tcp::drops(fd).unwrap_or(0));
        }
    }

    /// The packets that a counting listener has dropped since this was last asked.
    pub fn take_drops(&mut self) -> Drops {
        let Some(last) = &mut self.drops else {
            return Drops::default();
        };
        let total = tcp::drops(self.listener.as_fd()).unwrap_or(*last);
        let drops = Drops {
            at_filter: self.syn_filter.as_ref().map_or(0, SynFilter::take_drops),
            at_queue: total.wrapping_sub(std::mem::replace(last, total)).into(),
        };
        self.was_dropping = drops.at_filter + drops.at_queue > 0;
        drops
    }
}

impl Drop for ListenQueue {
    /// The listener may go on to another worker or process, which starts out not overloaded.
    fn drop(&mut self) {
        self.thin(1.0, &Networks::default());
        self.count_drops(false);
        self.resize(None);
    }
}
