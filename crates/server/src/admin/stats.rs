//! The JSON document of `/stats` and `--stats`. Its keys are listed in `docs/server/observing.md`.

use serde_json::{Value, json};

use super::{ServerView, settings};
use crate::telemetry::counters::{Counter, Gauge, LATENCY_BOUNDS};
use crate::telemetry::routes::{RouteSum, STATUS_CLASSES};
use crate::telemetry::status::ServerStatus;
use crate::telemetry::sum::{EVICTIONS, HANDSHAKES, Histogram, OPERATIONS, PHASES, REFUSALS, Sum};

/// Rises when a key changes its meaning or goes away. New keys leave it as it is.
const VERSION: u32 = 1;
/// The status page reads the document every second. `/metrics` has every route.
const MAX_ROUTES: usize = 50;

pub fn document(view: &ServerView) -> Value {
    let watch = &*view.watch;
    // A forked process has back ends of its own, which this one would not see.
    let (backends, heavy_clients) = match watch.dispatch.model.forks() {
        true => Default::default(),
        false => (
            view.state.backends.stats(),
            view.state.backends.heavy_clients(),
        ),
    };
    let (total, workers) = (watch.total(), watch.workers());
    let uptime_s = watch.table.started().elapsed().as_secs_f64();
    json!({
        "format": "highwater/stats",
        "version": VERSION,
        "server_version": env!("CARGO_PKG_VERSION"),
        "state": watch.state(),
        "started_at_s": watch.started_at.as_secs_f64(),
        "uptime_s": uptime_s,
        "model": watch.dispatch.model.to_string(),
        "driver": watch.driver(),
        "settings": settings::in_force(watch),
        "listen_queue": watch.listen_queue(),
        "access_log": { "dropped_lines": total.count(Counter::LogLinesDropped) },
        "panics": total.count(Counter::Panics),
        "reloads": {
            "taken": total.count(Counter::Reloads),
            "refused": total.count(Counter::ReloadsRefused),
        },
        "latency_bounds_s": LATENCY_BOUNDS.map(|bound| bound.as_secs_f64()),
        "backends": backends,
        "heavy_clients": heavy_clients,
        "routes": routes(view.state.routes.sums()),
        "total": figures(watch, &total, uptime_s),
        "workers": workers.iter().map(|worker| figures(watch, worker, uptime_s)).collect::<Value>(),
    })
}

/// The routes that have taken the most time, in that order.
fn routes(mut all: Vec<RouteSum>) -> Value {
    all.sort_by(|one, other| other.latency.sum_s.total_cmp(&one.latency.sum_s));
    let route = |sum: &RouteSum| {
        json!({
            "site": sum.row.site,
            "route": sum.row.route,
            "responses": Value::from_iter(STATUS_CLASSES.into_iter().zip(sum.responses)),
            "latency": latency(&sum.latency),
        })
    };
    all.iter().take(MAX_ROUTES).map(route).collect()
}

fn latency(histogram: &Histogram) -> Value {
    json!({
        "count": histogram.count(),
        "sum_s": histogram.sum_s,
        "at_most": histogram.cumulative[..LATENCY_BOUNDS.len()],
    })
}

fn figures(watch: &ServerStatus, sum: &Sum, uptime_s: f64) -> Value {
    let count = |counter| sum.count(counter);
    let counts = |names: &[(&str, Counter)]| -> Value {
        names
            .iter()
            .map(|&(name, counter)| (name, count(counter)))
            .collect()
    };
    let times = |names: &[(&str, Counter)]| -> Value {
        names
            .iter()
            .map(|&(name, counter)| (name, sum.seconds(counter)))
            .collect()
    };
    let occupancy = sum.occupancy;
    json!({
        "turns": count(Counter::Turns),
        "events": count(Counter::Events),
        "events_per_turn": mean(count(Counter::Events) as f64, count(Counter::Turns)),
        "accept": {
            "phases": count(Counter::AcceptPhases),
            "connections": count(Counter::Accepted),
            "per_phase": mean(count(Counter::Accepted) as f64, count(Counter::AcceptPhases)),
            "most_in_phase": sum.most_accepted_in_phase(),
            "would_block": count(Counter::AcceptsBlocked),
            "limit": watch.accept_limit(sum),
        },
        "reads": counts(&[("count", Counter::Reads), ("would_block", Counter::ReadsBlocked)]),
        "writes": counts(&[("count", Counter::Writes), ("would_block", Counter::WritesBlocked)]),
        "connections": {
            "open": occupancy.open,
            "mean": occupancy.open_time.as_secs_f64() / uptime_s,
            "peak": sum.peak_connections(),
            "closed": occupancy.closed,
            "mean_lifetime_s": mean(occupancy.lifetimes.as_secs_f64(), occupancy.closed),
        },
        "phase_time_s": times(&PHASES),
        "operation_time_s": times(&OPERATIONS),
        "signal_overflows": count(Counter::SignalOverflows),
        "hybrid_switches": count(Counter::HybridSwitches),
        "file_cache": counts(&[("hits", Counter::CacheHits), ("misses", Counter::CacheMisses)]),
        "http2": counts(&[("connections", Counter::Http2Connections), ("floods", Counter::Http2Floods)]),
        "responses": sum.responses(),
        "latency": latency(&sum.latency()),
        "overload": {
            "active": sum.is_overloaded(),
            "episodes": count(Counter::OverloadEpisodes),
            "listen_queue_delay_s": sum.longest_delay_s(Gauge::ListenQueueDelay),
            "loop_delay_s": sum.longest_delay_s(Gauge::LoopDelay),
            "syn_drop_ratio": sum.syn_drop_ratio(),
        },
        "handshakes": counts(&HANDSHAKES),
        "refused": counts(&REFUSALS),
        "evicted": counts(&EVICTIONS),
    })
}

fn mean(sum: f64, count: u64) -> Option<f64> {
    (count > 0).then(|| sum / count as f64)
}
