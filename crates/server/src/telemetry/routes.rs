//! Responses and latencies by site and route.
//!
//! The configuration alone decides which rows exist, so no request can add one. A reload keeps the
//! rows of the routes that stay, and frees the others. A server that shows them nowhere has none.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;
use std::{array, fmt};

use foldhash::HashMap;
use highwater_http::Status;

use super::counters::{BUCKETS, Counters, LATENCY_SUM_UNIT_NS, bump, latency_bucket};
use super::sum::Histogram;
use crate::config::{Config, LogFormat, Model, Route, Site};

pub const STATUS_CLASSES: [&str; 5] = ["1xx", "2xx", "3xx", "4xx", "5xx"];
/// Stands for the route of a request that reached none. No path is written so.
const NO_ROUTE: &str = "none";

const LATENCY_SUM: usize = STATUS_CLASSES.len();
const FIRST_BUCKET: usize = LATENCY_SUM + 1;
const WORDS: usize = FIRST_BUCKET + BUCKETS;

/// The table of the configuration in force.
#[derive(Default)]
pub struct RouteMetrics(Mutex<Arc<RouteTable>>);

#[derive(Default)]
pub struct RouteTable {
    /// For each site, the row of [`NO_ROUTE`] and then one for each route.
    rows: Vec<Arc<Row>>,
    first_of_site: Vec<usize>,
}

pub struct Row {
    pub site: String,
    pub route: String,
    storage: Storage,
}

enum Storage {
    /// Each event loop writes its own words, which it allocates at its first request.
    PerWorker(Box<[OnceLock<Box<Words>>]>),
    /// The other models have many threads or processes, and no reload.
    Shared(&'static [AtomicU64; WORDS]),
}

/// Aligned, so that two workers never write to one pair of cache lines.
#[derive(Default)]
#[repr(align(128))]
struct Words([AtomicU64; WORDS]);

/// One worker's handle on a table.
pub struct RouteCounters {
    table: Arc<RouteTable>,
    worker: usize,
}

/// One worker's handle on a row. It keeps its table alive over a reload.
#[derive(Clone)]
pub struct RouteRow {
    counters: Rc<RouteCounters>,
    index: usize,
}

/// The responses that were ready in this turn. Their latency is recorded as the turn's length.
#[derive(Default)]
pub struct ReadyResponses(RefCell<Vec<(Option<RouteRow>, u64)>>);

/// A route's figures, for all workers.
pub struct RouteSum {
    pub row: Arc<Row>,
    /// By [`STATUS_CLASSES`].
    pub responses: [u64; STATUS_CLASSES.len()],
    pub latency: Histogram,
}

impl RouteMetrics {
    /// Call before any worker is forked, and again for each reload.
    pub fn configure(&self, config: &Config, workers: usize) {
        let is_read = config.admin.address.is_some()
            || config.admin.print_stats
            || config.logs().any(|log| log.format == LogFormat::Json);
        let table = is_read.then(|| self.table_for(config, workers));
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) =
            Arc::new(table.unwrap_or_default());
    }

    fn table_for(&self, config: &Config, workers: usize) -> RouteTable {
        let old = self.table();
        let by_name = old.rows.iter().map(|row| ((&*row.site, &*row.route), row));
        let kept: HashMap<_, _> = by_name.collect();
        let count = config.sites.all().len() + config.sites.routes().count();
        let shared = (config.dispatch.model != Model::Event)
            .then(|| highwater_io::fork::shared_atomics(count * WORDS));
        let mut table = RouteTable::default();
        for site in config.sites.all() {
            table.first_of_site.push(table.rows.len());
            for route in route_names(site) {
                let (site, index) = (&site.hosts[0], table.rows.len());
                let row = kept.get(&(&**site, &*route)).map(|&row| Arc::clone(row));
                table.rows.push(row.unwrap_or_else(|| {
                    let storage = match shared {
                        Some(words) => Storage::Shared(&words.as_chunks().0[index]),
                        None => Storage::PerWorker((0..workers).map(|_| OnceLock::new()).collect()),
                    };
                    let site = site.clone();
                    Arc::new(Row {
                        site,
                        route,
                        storage,
                    })
                }));
            }
        }
        table
    }

    pub fn table(&self) -> Arc<RouteTable> {
        Arc::clone(&self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// The routes that have had a request.
    pub fn sums(&self) -> Vec<RouteSum> {
        self.table().rows.iter().filter_map(RouteSum::of).collect()
    }
}

/// [`NO_ROUTE`], and then the routes by their indices. Those that share a path are numbered.
fn route_names(site: &Site) -> Vec<String> {
    let mut seen = HashMap::default();
    let mut names = vec![String::from(NO_ROUTE); 1 + site.routes.iter().count()];
    for route in site.routes.iter() {
        let name = match (route.is_exact, String::from_utf8_lossy(&route.path)) {
            (true, path) => format!("= {path}"),
            (false, path) => format!("{path}/"),
        };
        let count = seen.entry(name.clone()).or_insert(0);
        *count += 1;
        names[1 + route.index] = match count {
            1 => name,
            _ => format!("{name} #{count}"),
        };
    }
    names
}

impl RouteCounters {
    /// `None` if nothing reads the rows.
    pub fn new(table: Arc<RouteTable>, counters: Counters) -> Option<Rc<Self>> {
        let worker = counters.worker as usize;
        (!table.rows.is_empty()).then(|| Rc::new(Self { table, worker }))
    }

    #[inline]
    pub fn row(self: &Rc<Self>, site: &Site, route: Option<&Route>) -> RouteRow {
        RouteRow {
            counters: Rc::clone(self),
            index: self.table.first_of_site[site.index] + route.map_or(0, |it| 1 + it.index),
        }
    }
}

impl RouteRow {
    #[inline]
    pub fn get(&self) -> &Row {
        &self.counters.table.rows[self.index]
    }

    #[inline]
    pub fn response(&self, status: Status) {
        if let class @ 1..=5 = usize::from(status.0 / 100) {
            self.bump(class - 1, 1);
        }
    }

    #[inline]
    pub fn latency(&self, latency: Duration, responses: u64) {
        let (bucket, units) = latency_bucket(latency);
        self.bump(FIRST_BUCKET + bucket, responses);
        self.bump(LATENCY_SUM, units.wrapping_mul(responses));
    }

    #[inline]
    fn bump(&self, index: usize, by: u64) {
        match &self.get().storage {
            Storage::PerWorker(all) => {
                let words = all[self.counters.worker].get_or_init(Box::default);
                bump(&words.0[index], by, false)
            }
            Storage::Shared(words) => bump(&words[index], by, true),
        };
    }
}

impl PartialEq for RouteRow {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.index == other.index && Rc::ptr_eq(&self.counters, &other.counters)
    }
}

impl fmt::Debug for RouteRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.get().site, self.get().route)
    }
}

impl ReadyResponses {
    #[inline]
    pub fn add(&self, route: Option<RouteRow>) {
        let runs = &mut *self.0.borrow_mut();
        match runs.last_mut() {
            Some((last, count)) if *last == route => *count += 1,
            _ => runs.push((route, 1)),
        }
    }

    #[inline]
    pub fn end_turn(&self, length: Duration, counters: &Counters) {
        for (route, count) in self.0.borrow_mut().drain(..) {
            counters.latency(length, count);
            if let Some(route) = route {
                route.latency(length, count);
            }
        }
    }
}

impl RouteSum {
    fn of(row: &Arc<Row>) -> Option<Self> {
        let written: Vec<&[AtomicU64; WORDS]> = match &row.storage {
            Storage::PerWorker(all) => all.iter().filter_map(|it| Some(&it.get()?.0)).collect(),
            Storage::Shared(words) => vec![words],
        };
        let sum = |index: usize| written.iter().map(|it| it[index].load(Relaxed)).sum();
        let mut so_far = 0;
        let cumulative = array::from_fn(|bucket| {
            let count: u64 = sum(FIRST_BUCKET + bucket);
            so_far += count;
            so_far
        });
        let sum_s = sum(LATENCY_SUM) as f64 * LATENCY_SUM_UNIT_NS as f64 / 1e9;
        let responses = array::from_fn(sum);
        (so_far > 0 || responses != [0; STATUS_CLASSES.len()]).then(|| Self {
            row: Arc::clone(row),
            responses,
            latency: Histogram { cumulative, sum_s },
        })
    }
}
