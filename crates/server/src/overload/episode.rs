//! An episode of overload, for the log: it lasts from the first worker's overload to the end of the
//! last one's, and gets one line at each end.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use highwater_admission::worker::Turn;

use crate::telemetry::error_log;

#[derive(Default)]
pub struct EpisodeLog(Mutex<Option<Episode>>);

struct Episode {
    began: Instant,
    workers: usize,
    counts: Counts,
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub accepted: u64,
    /// By the kernel, at the SYN filter or at a full listen queue.
    pub dropped: u64,
    pub refused: u64,
    pub left: u64,
}

impl EpisodeLog {
    pub fn join(&self, turn: &Turn) {
        let mut episode = self.lock();
        let begin = || {
            let others = [
                ("requests", turn.requests.queue.wait),
                ("downloads", turn.bulk.wait),
                ("cold reads", turn.disk.wait),
            ];
            let longer = others
                .into_iter()
                .filter(|(_, wait)| *wait > turn.listen.wait)
                .max_by_key(|(_, wait)| *wait);
            error_log::post(format!(
                "overload began: {} connection(s) in the listen queue, the oldest for {} ms{}; turning the excess away",
                turn.listen.waiting,
                turn.listen.wait.as_millis(),
                longer.map_or_else(String::new, |(what, wait)| format!(
                    ", and {what} waiting {} ms",
                    wait.as_millis()
                )),
            ));
            Episode {
                began: Instant::now(),
                workers: 0,
                counts: Counts::default(),
            }
        };
        episode.get_or_insert_with(begin).workers += 1;
    }

    pub fn add(&self, recent: Counts) {
        if let Some(Episode { counts, .. }) = &mut *self.lock() {
            counts.accepted += recent.accepted;
            counts.dropped += recent.dropped;
            counts.refused += recent.refused;
            counts.left += recent.left;
        }
    }

    pub fn leave(&self) {
        let is_last = |episode: &mut Episode| {
            episode.workers -= 1;
            episode.workers == 0
        };
        if let Some(Episode { began, counts, .. }) = self.lock().take_if(is_last) {
            let Counts {
                accepted,
                dropped,
                refused,
                left,
            } = counts;
            error_log::post(format!(
                "overload ended after {:.1} s: {accepted} accepted, {dropped} SYNs dropped, {refused} refused, {left} had left",
                began.elapsed().as_secs_f64()
            ));
        }
    }

    fn lock(&self) -> MutexGuard<'_, Option<Episode>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
