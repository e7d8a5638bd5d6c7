//! What operators see of back ends, in `/stats`, the metrics and the log.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use highwater_admission::backend::{ClassStats, Refusal};
use highwater_admission::queue::ClientHistory;
use highwater_io::now;
use serde::Serialize;

use super::{Backend, lock};

/// How many classes of a back end, and how many heavy clients, are shown.
const MAX_SHOWN: usize = 10;

#[derive(Default, Serialize)]
pub struct BackendStats {
    pub name: String,
    pub up: bool,
    pub overloaded: bool,
    pub episodes: u64,
    pub limit: u64,
    pub in_flight: u64,
    pub waiting: u64,
    pub queue_delay_s: f64,
    pub admitted: u64,
    /// By reason.
    pub refused: BTreeMap<&'static str, u64>,
    pub failed: u64,
    /// Those that take the most time, in that order.
    pub classes: Vec<Class>,
}

#[derive(Serialize)]
pub struct Class {
    pub site: String,
    pub path: String,
    pub priority: &'static str,
    pub base_latency_s: Option<f64>,
    pub busy_workers: f64,
    pub in_flight: u64,
    pub waiting: u64,
    pub admitted: u64,
    pub refused: u64,
}

#[derive(Serialize)]
pub struct HeavyClient {
    pub client: IpAddr,
    pub recent_requests: u64,
}

impl BackendStats {
    pub(super) fn sum(name: &str, backends: impl IntoIterator<Item = Arc<Backend>>) -> Self {
        let mut stats = Self {
            name: name.into(),
            ..Self::default()
        };
        backends.into_iter().for_each(|backend| stats.add(&backend));
        let classes = &mut stats.classes;
        classes.sort_by(|a, b| b.busy_workers.total_cmp(&a.busy_workers));
        classes.truncate(MAX_SHOWN);
        stats
    }

    fn add(&mut self, backend: &Backend) {
        backend.with_limiter(|limiter| {
            self.limit += limiter.limit() as u64;
            self.in_flight += limiter.in_flight() as u64;
            self.waiting += limiter.waiting() as u64;
            self.queue_delay_s = limiter.wait(now()).as_secs_f64().max(self.queue_delay_s);
            self.admitted += limiter.admitted();
            for refusal in Refusal::ALL {
                *self.refused.entry(refusal.name()).or_default() += limiter.refused(refusal);
            }
            limiter
                .class_stats()
                .for_each(|class| self.add_class(class));
        });
        let (is_overloaded, episodes) = backend.episodes();
        self.overloaded |= is_overloaded;
        self.episodes += episodes;
        self.up |= backend.health.is_up();
        self.failed += backend.failed.load(Relaxed);
    }

    /// Classes that read alike are added up, since a metric's labels must be unique.
    fn add_class(&mut self, class: ClassStats) {
        let mut class = Class {
            site: class.site,
            path: class.shape,
            priority: class.priority.name(),
            base_latency_s: class.base_latency.map(|base| base.as_secs_f64()),
            busy_workers: class.busy_workers,
            in_flight: class.in_flight as u64,
            waiting: class.waiting as u64,
            admitted: class.admitted,
            refused: class.refused,
        };
        let is_alike = |other: &Class| other.labels() == class.labels();
        if let Some(index) = self.classes.iter().position(is_alike) {
            let other = self.classes.swap_remove(index);
            class.busy_workers += other.busy_workers;
            class.in_flight += other.in_flight;
            class.waiting += other.waiting;
            class.admitted += other.admitted;
            class.refused += other.refused;
        }
        self.classes.push(class);
    }
}

impl Class {
    pub fn labels(&self) -> [(&'static str, &str); 3] {
        [
            ("site", &self.site),
            ("path", &self.path),
            ("priority", self.priority),
        ]
    }
}

impl HeavyClient {
    pub(super) fn heaviest(history: &Mutex<ClientHistory>) -> Vec<Self> {
        let heaviest = lock(history).heaviest(now(), MAX_SHOWN).into_iter();
        let heavy = |(client, count)| Self {
            client,
            recent_requests: count as u64,
        };
        heaviest.map(heavy).collect()
    }
}
