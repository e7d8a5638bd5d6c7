//! Returns free memory to the system (`malloc_trim`) after most connections have closed. An HTTP/2
//! stream that holds descriptors counts as a connection.
//!
//! The allocator keeps whatever was freed below something still in use, so a server would
//! otherwise stay as large as it was at its busiest.

use std::cell::Cell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use highwater_io::{now, process, sleep_until};

/// A peak of fewer connections frees too little to be worth a trim.
const MIN_PEAK: usize = 16;
/// Memory is trimmed once the connections have stayed below the peak divided by this for `QUIET`.
/// Trimming under a load that only fluctuates would just fault the same pages in again.
const PEAK_TO_LOW: usize = 4;
const QUIET: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct MemoryTrim {
    /// The most connections since memory was last given back.
    peak: Cell<usize>,
    open: Cell<usize>,
    low_since: Cell<Option<Instant>>,
    is_watched: Cell<bool>,
    watcher: Cell<Option<Waker>>,
}

impl MemoryTrim {
    pub fn count_in(self: &Rc<Self>) {
        let open = self.open.get() + 1;
        self.peak.set(self.peak.get().max(open));
        self.observe(open);
        if open >= MIN_PEAK && !self.is_watched.replace(true) {
            highwater_io::spawn(Rc::clone(self).watch());
        }
    }

    pub fn count_out(&self) {
        self.observe(self.open.get() - 1);
    }

    fn observe(&self, open: usize) {
        self.open.set(open);
        if self.peak.get() < MIN_PEAK || open * PEAK_TO_LOW > self.peak.get() {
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
