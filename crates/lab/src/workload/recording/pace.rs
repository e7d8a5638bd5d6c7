//! Puts a recording's requests in order of time, in bounded memory.
//!
//! Servers log a request when it ends, so their logs are out of order. Most name only the second,
//! and to send a second's requests at one instant would make bursts that never were.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::{Entry, Recording, SharedReading};
use crate::workload::Call;

/// How far the reading is ahead of the sending: about 150,000 lines of a usual log.
const AHEAD_BYTES: usize = 32 << 20;

/// Each request, with its time from the first.
pub struct InTimeOrder {
    entries: Box<dyn Iterator<Item = Entry>>,
    reading: SharedReading,
    /// By their time, and by the span after it in which they were made.
    waiting: BTreeMap<(Duration, Duration), VecDeque<Call>>,
    waiting_bytes: usize,
    first: Option<Duration>,
    /// The time of the last request that was given.
    clock: Duration,
    /// The group of that request.
    group: Option<(Duration, Duration)>,
}

impl InTimeOrder {
    pub fn new(recording: &Arc<Recording>, reading: &SharedReading) -> Self {
        Self {
            entries: recording.entries(reading),
            reading: reading.clone(),
            waiting: BTreeMap::new(),
            waiting_bytes: 0,
            first: None,
            clock: Duration::ZERO,
            group: None,
        }
    }

    fn read_ahead(&mut self) {
        while self.waiting_bytes < AHEAD_BYTES
            && let Some(entry) = self.entries.next()
        {
            let span = Duration::from_secs(entry.time.is_some_and(|time| time.is_coarse).into());
            let time = entry.time.map_or(Duration::ZERO, |time| time.since_epoch);
            self.waiting_bytes += weight(&entry.call);
            let group = self.waiting.entry((time, span));
            let group = group.or_insert_with(|| VecDeque::with_capacity(1));
            group.push_back(entry.call);
        }
    }
}

impl Iterator for InTimeOrder {
    type Item = (Duration, Call);

    fn next(&mut self) -> Option<Self::Item> {
        self.read_ahead();
        let mut group = self.waiting.first_entry()?;
        let ((time, span), left) = (*group.key(), group.get().len());
        let call = group.get_mut().pop_front()?;
        if left == 1 {
            group.remove();
        }
        self.waiting_bytes -= weight(&call);
        if time + span < self.clock {
            self.reading.borrow_mut().too_late += 1;
        } else if self.group.replace((time, span)) == Some((time, span)) {
            self.clock += (time + span - self.clock) / (left as u32 + 1);
        } else {
            self.clock = self.clock.max(time);
        }
        Some((self.clock - *self.first.get_or_insert(self.clock), call))
    }
}

fn weight(call: &Call) -> usize {
    let headers = call.headers.iter();
    let headers = headers.map(|(name, value)| 64 + name.as_str().len() + value.len());
    let body = call.body.as_ref().map_or(0, |body| body.len());
    2 * size_of::<Call>() + call.target.len() + headers.sum::<usize>() + body
}
