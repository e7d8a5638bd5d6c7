//! The packets in flight, in the order in which they fall due.
//!
//! Slow connections queue seconds of packets each, and a heap of them all misses the processor's
//! cache at every level. So only the packets of the nearest millisecond are kept in order.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use super::Delayed;

#[derive(Default)]
pub struct DelayQueue {
    /// All that is due up to the millisecond `near_ms`. It is empty only if `later` is too.
    near: BinaryHeap<Reverse<Delayed>>,
    near_ms: u64,
    later: BTreeMap<u64, Vec<Reverse<Delayed>>>,
}

impl DelayQueue {
    pub fn push(&mut self, delayed: Delayed) {
        let due_ms = delayed.due.as_millis() as u64;
        if self.near.is_empty() {
            self.near_ms = due_ms;
        }
        if due_ms <= self.near_ms {
            self.near.push(Reverse(delayed));
        } else {
            self.later.entry(due_ms).or_default().push(Reverse(delayed));
        }
    }

    pub fn first(&self) -> Option<&Delayed> {
        self.near.peek().map(|Reverse(delayed)| delayed)
    }

    pub fn pop(&mut self) -> Option<Delayed> {
        let Reverse(delayed) = self.near.pop()?;
        if self.near.is_empty()
            && let Some((due_ms, packets)) = self.later.pop_first()
        {
            (self.near_ms, self.near) = (due_ms, packets.into());
        }
        Some(delayed)
    }
}
