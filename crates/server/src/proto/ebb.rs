//! Gives memory back to the system once a crowd of connections has left.
//!
//! The allocator keeps whatever was freed below something still in use, so a server would
//! otherwise stay as large as it was at its busiest.

use std::cell::Cell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use highwater_io::{now, process, sleep_until};

/// Fewer connections than this leave too little behind.
const CROWD: usize = 16;
/// A crowd has left when no more than one in this many has stayed for `QUIET`. A load that merely
/// wavers is left alone, since it would only fault the same pages in again.
const STAYERS: usize = 4;
const QUIET: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Ebb {
    /// The most connections since memory was last given back.
    peak: Cell<usize>,
    open: Cell<usize>,
    low_since: Cell<Option<Instant>>,
    is_watched: Cell<bool>,
    watcher: Cell<Option<Waker>>,
}

impl Ebb {
    pub fn rise_to(self: &Rc<Self>, open: usize) {
        self.peak.set(self.peak.get().max(open));
        self.observe(open);
        if open >= CROWD && !self.is_watched.replace(true) {
            highwater_io::spawn(Rc::clone(self).watch());
        }
    }

    pub fn observe(&self, open: usize) {
        self.open.set(open);
        if self.peak.get() < CROWD || open * STAYERS > self.peak.get() {
            self.low_since.set(None);
        } else if self.low_since.get().is_none() {
            self.low_since.set(Some(now()));
            self.watcher.take().into_iter().for_each(Waker::wake);
        }
    }

    async fn watch(self: Rc<Self>) {
        loop {
            let since = poll_fn(|cx| match self.low_since.get() {
                Some(since) => Poll::Ready(since),
                None => {
                    self.watcher.set(Some(cx.waker().clone()));
                    Poll::Pending
                }
            })
            .await;
            sleep_until(since + QUIET).await;
            if self.low_since.get() == Some(since) {
                process::release_free_memory();
                self.peak.set(self.open.get());
                self.low_since.set(None);
            }
        }
    }
}
