//! Tells a queue that stands from one that a burst or a pause has left, and that will drain.
//!
//! Delay alone cannot: near capacity a backlog takes a long time to clear, and refusing clients
//! meanwhile gains nothing. So a queue stands only if it is also not getting shorter.

/// A deep queue stands once it has failed to shrink at this many reviews in a row.
const DEEP_REVIEWS: u32 = 2;
/// Any late queue stands if it is no shorter after this many.
const LONG_REVIEWS: u32 = 10;
/// A queue is shrinking if it lost more than one in this many of the connections served.
const SHRINKING: usize = 20;

/// A stretch of time in which the delay has never been under the target.
#[derive(Clone, Copy, Debug)]
pub struct Watch {
    recent: Mark,
    long: Mark,
    reviews: u32,
    unshrunk_reviews: u32,
}

/// The queue's length at some time, and the connections taken from it since.
#[derive(Clone, Copy, Debug)]
struct Mark {
    waiting: usize,
    served: usize,
}

impl Watch {
    pub fn begin(waiting: usize) -> Self {
        let mark = Mark::at(waiting);
        Self {
            recent: mark,
            long: mark,
            reviews: 0,
            unshrunk_reviews: 0,
        }
    }

    pub fn count_served(&mut self, connections: usize) {
        self.recent.served += connections;
        self.long.served += connections;
    }

    /// Whether the queue stands. `is_deep` says that its delay is many times the target.
    pub fn review(&mut self, waiting: usize, is_deep: bool) -> bool {
        self.reviews += 1;
        self.unshrunk_reviews = if self.recent.has_shrunk_to(waiting) {
            0
        } else {
            self.unshrunk_reviews + 1
        };
        self.recent = Mark::at(waiting);
        let stands_long =
            self.reviews.is_multiple_of(LONG_REVIEWS) && !self.long.has_shrunk_to(waiting);
        // By the first review, whatever began the queue has arrived.
        if self.reviews == 1 || self.reviews.is_multiple_of(LONG_REVIEWS) {
            self.long = Mark::at(waiting);
        }
        stands_long || (is_deep && self.unshrunk_reviews >= DEEP_REVIEWS)
    }
}

impl Mark {
    fn at(waiting: usize) -> Self {
        Self { waiting, served: 0 }
    }

    fn has_shrunk_to(self, waiting: usize) -> bool {
        waiting + self.served / SHRINKING < self.waiting
    }
}
