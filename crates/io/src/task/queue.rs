//! The ready tasks, and the order in which a work phase takes them.
//!
//! Tasks with much left to send are bulk. They wait in a queue of their own, of which a phase takes
//! only a few, so that any number of downloads leaves a turn short and small requests prompt.

use std::collections::VecDeque;
use std::time::Instant;

use super::{Task, TaskId};

/// A task with more than this left to send is bulk.
pub const BULK_BYTES: u64 = 256 * 1024;
/// A work phase takes at least this many bulk tasks.
const MIN_BULK_TASKS: usize = 2;
/// A work phase takes one bulk task for this many others, which together cost about as much.
const OTHERS_PER_BULK: usize = 16;
/// Under [`Order::Shortest`], a task's remaining bytes count half for every such period it waits.
const HALVING_MS: u128 = 10;

/// The order in which a work phase takes the ready tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// As they were woken, with bulk last and in rotation.
    Ready,
    /// By when they were spawned, bulk or not.
    Oldest,
    Newest,
    /// By what they have left to send, with ageing.
    Shortest,
}

#[derive(Clone, Copy)]
pub struct Ready {
    pub id: TaskId,
    pub since: Instant,
}

pub struct BulkQueue {
    /// The bulk tasks that the last work phase took.
    pub served: usize,
    pub waiting: usize,
    /// The turn in which the longest-waiting one was woken.
    pub oldest: Option<Instant>,
}

pub struct Queue {
    prompt: VecDeque<Ready>,
    bulk: VecDeque<Ready>,
    prompt_taken: usize,
    bulk_taken: usize,
}

impl Queue {
    pub const fn new() -> Self {
        Self {
            prompt: VecDeque::new(),
            bulk: VecDeque::new(),
            prompt_taken: 0,
            bulk_taken: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.prompt.len() + self.bulk.len()
    }

    #[inline]
    pub fn push(&mut self, entry: Ready, task: &Task) {
        if task.remaining > BULK_BYTES {
            &mut self.bulk
        } else {
            &mut self.prompt
        }
        .push_back(entry);
    }

    pub fn bulk(&self, order: Order) -> BulkQueue {
        let mut times = self.bulk.iter().map(|entry| entry.since);
        BulkQueue {
            served: self.bulk_taken,
            waiting: self.bulk.len(),
            oldest: match order {
                Order::Ready => times.next(),
                _ => times.min(),
            },
        }
    }

    pub fn begin_phase(&mut self, order: Order, tasks: &[Task], now: Instant) {
        (self.prompt_taken, self.bulk_taken) = (0, 0);
        match order {
            Order::Ready => return,
            Order::Oldest | Order::Newest => self.prompt.append(&mut self.bulk),
            Order::Shortest => {}
        }
        let key = |entry: &Ready| {
            let task = &tasks[entry.id.index()];
            match order {
                Order::Ready | Order::Oldest => task.serial,
                Order::Newest => !task.serial,
                Order::Shortest => {
                    task.remaining >> ((now - entry.since).as_millis() / HALVING_MS).min(63)
                }
            }
        };
        self.prompt.make_contiguous().sort_by_key(key);
        self.bulk.make_contiguous().sort_by_key(key);
    }

    #[inline]
    pub fn pop(&mut self) -> Option<TaskId> {
        if let Some(entry) = self.prompt.pop_front() {
            self.prompt_taken += 1;
            return Some(entry.id);
        }
        if self.bulk_taken >= MIN_BULK_TASKS.max(self.prompt_taken / OTHERS_PER_BULK) {
            return None;
        }
        let entry = self.bulk.pop_front()?;
        self.bulk_taken += 1;
        Some(entry.id)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const MIB: u64 = 1 << 20;

    /// One phase over tasks given as (serial, bytes left, milliseconds waited), in waking order.
    fn phase(order: Order, ready: &[(u64, u64, u64)]) -> Vec<u64> {
        let now = Instant::now() + Duration::from_secs(10);
        let tasks: Vec<_> = ready
            .iter()
            .map(|&(serial, remaining, _)| Task {
                serial,
                remaining,
                ..Task::default()
            })
            .collect();
        let mut queue = Queue::new();
        for (index, &(.., waited)) in ready.iter().enumerate() {
            queue.push(
                Ready {
                    id: TaskId(index as u32),
                    since: now - Duration::from_millis(waited),
                },
                &tasks[index],
            );
        }
        queue.begin_phase(order, &tasks, now);
        std::iter::from_fn(|| queue.pop())
            .map(|id| tasks[id.index()].serial)
            .collect()
    }

    #[test]
    fn each_order_takes_the_tasks_as_it_says() {
        let ready = [
            (2, 9 * MIB, 0),
            (4, 500, 0),
            (1, 5 * MIB, 0),
            (5, 0, 0),
            (3, MIB, 0),
        ];
        assert_eq!(phase(Order::Ready, &ready), [4, 5, 2, 1]);
        assert_eq!(phase(Order::Oldest, &ready), [1, 2, 3, 4, 5]);
        assert_eq!(phase(Order::Newest, &ready), [5, 4, 3, 2, 1]);
        assert_eq!(phase(Order::Shortest, &ready), [5, 4, 3, 1]);
    }

    #[test]
    fn a_large_response_that_has_waited_overtakes_shorter_ones() {
        assert_eq!(
            phase(
                Order::Shortest,
                &[(1, MIB, 0), (2, MIB, 0), (3, 4096 * MIB, 150)]
            ),
            [3, 1]
        );
    }
}
