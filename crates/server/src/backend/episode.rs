//! An episode of a back end's overload lasts from a refusal until there has been none for a while.
//! It gets a line in the log at each end.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use highwater_admission::backend::Refusal;
use highwater_io::{now, sleep_until};

use super::stats::{BackendStats, HeavyClient};
use super::{Backend, lock};
use crate::telemetry::error_log;

/// An episode ends this long after its last refusal, which also bounds the rate of log lines.
const QUIET_TIME: Duration = Duration::from_secs(3);
/// How many classes and heavy clients a line names.
const MAX_NAMED: usize = 3;

#[derive(Default)]
pub struct Episodes {
    count: u64,
    current: Option<Episode>,
}

struct Episode {
    began: Instant,
    last_refusal: Instant,
    /// By reason.
    refused: BTreeMap<&'static str, u64>,
}

impl Backend {
    /// Whether it is overloaded now, and how many times it has been.
    pub(super) fn episodes(&self) -> (bool, u64) {
        let episodes = lock(&self.episodes);
        let is_current = |episode: &Episode| now() < episode.end();
        let is_overloaded = episodes.current.as_ref().is_some_and(is_current);
        (is_overloaded, episodes.count)
    }

    pub(super) fn log_refusal(self: &Arc<Self>, refusal: Refusal) {
        self.end_episode_if_quiet();
        let mut episodes = lock(&self.episodes);
        let is_new = episodes.current.is_none();
        episodes.count += u64::from(is_new);
        let episode = episodes.current.get_or_insert_with(|| Episode {
            began: now(),
            last_refusal: now(),
            refused: BTreeMap::new(),
        });
        episode.last_refusal = now();
        *episode.refused.entry(refusal.name()).or_default() += 1;
        drop(episodes);
        if is_new {
            let stats = BackendStats::sum(&self.name, [Arc::clone(self)]);
            error_log::post(format!(
                "back end {} is overloaded: answering 503, with {} in flight and {} waiting{}",
                self.name,
                stats.in_flight,
                stats.waiting,
                self.causes(&stats),
            ));
            highwater_io::spawn(await_end(Arc::downgrade(self)));
        }
    }

    /// When to ask again, if the episode goes on.
    fn end_episode_if_quiet(self: &Arc<Self>) -> Option<Instant> {
        let mut episodes = lock(&self.episodes);
        let Some(episode) = episodes.current.take_if(|episode| now() >= episode.end()) else {
            return episodes.current.as_ref().map(Episode::end);
        };
        drop(episodes);
        let count = |(reason, count)| format!("{count} {reason}");
        error_log::post(format!(
            "back end {} is no longer overloaded: in {:.1} s it refused {}{}",
            self.name,
            (episode.last_refusal - episode.began).as_secs_f64(),
            Vec::from_iter(episode.refused.iter().map(count)).join(", "),
            self.causes(&BackendStats::sum(&self.name, [Arc::clone(self)])),
        ));
        None
    }

    /// The end of a log line: the classes that take its time, and the heavy clients.
    fn causes(&self, stats: &BackendStats) -> String {
        let mut text = String::new();
        let total: f64 = stats.classes.iter().map(|class| class.busy_workers).sum();
        let busy = (stats.classes.iter()).filter(|class| class.busy_workers > 0.0);
        for (index, class) in busy.take(MAX_NAMED).enumerate() {
            let lead = if index == 0 {
                "; its time goes to"
            } else {
                ","
            };
            let site = if class.site == "*" { "" } else { &class.site };
            let percent = 100.0 * class.busy_workers / total;
            let _ = write!(text, "{lead} {site}{} ({percent:.0}%)", class.path);
        }
        let heavy = HeavyClient::heaviest(&self.history);
        for (index, heavy) in heavy.iter().take(MAX_NAMED).enumerate() {
            let lead = if index == 0 { "; heavy clients:" } else { "," };
            let _ = write!(text, "{lead} {}", heavy.client);
        }
        text
    }
}

impl Episode {
    fn end(&self) -> Instant {
        self.last_refusal + QUIET_TIME
    }
}

async fn await_end(backend: Weak<Backend>) {
    while let Some(end) = (backend.upgrade()).and_then(|backend| backend.end_episode_if_quiet()) {
        sleep_until(end).await;
    }
}
