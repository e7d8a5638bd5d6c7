//! `/metrics`, in Prometheus's text format. Every name is listed in `docs/`.
//!
//! The series are totals, so their number does not grow with the workers. The few that show an
//! imbalance are also given for each worker, under names of their own.

use super::ServerView;
use super::exposition::{Exposition, escaped};
use crate::telemetry::counters::{Counter, Gauge};
use crate::telemetry::routes::{RouteSum, STATUS_CLASSES};
use crate::telemetry::status::{ServerStatus, State};
use crate::telemetry::sum::{EVICTIONS, HANDSHAKES, OPERATIONS, PHASES, REFUSALS, Sum};

#[rustfmt::skip]
const PLAIN_COUNTERS: &[(&str, Counter, &str)] = &[
    ("turns_total", Counter::Turns, "Turns of the event loops."),
    ("events_total", Counter::Events, "Events that the drivers reported."),
    ("accept_phases_total", Counter::AcceptPhases, "Accept phases that looked at a listen queue."),
    ("connections_accepted_total", Counter::Accepted, "Connections accepted and not refused at once."),
    ("accepts_would_block_total", Counter::AcceptsBlocked, "Accepts that found the queue empty."),
    ("reads_total", Counter::Reads, "Reads from sockets."),
    ("reads_would_block_total", Counter::ReadsBlocked, "Reads that found nothing."),
    ("writes_total", Counter::Writes, "Writes to sockets."),
    ("writes_would_block_total", Counter::WritesBlocked, "Writes that found the socket full."),
    ("signal_overflows_total", Counter::SignalOverflows, "Overflows of the signal queue."),
    ("hybrid_switches_total", Counter::HybridSwitches, "Switches between signals and polling."),
    ("file_cache_hits_total", Counter::CacheHits, "Look-ups that the file cache answered."),
    ("file_cache_misses_total", Counter::CacheMisses, "Look-ups that went to the file system."),
    ("http2_connections_total", Counter::Http2Connections, "Connections that began HTTP/2."),
    ("http2_floods_total", Counter::Http2Floods, "HTTP/2 connections closed for a flood of frames."),
    ("response_cache_hits_total", Counter::ResponseCacheHits, "Requests answered with a stored response."),
    ("response_cache_misses_total", Counter::ResponseCacheMisses, "Requests that the cache took to an application."),
    ("overload_episodes_total", Counter::OverloadEpisodes, "Times that overload has begun."),
    ("panics_total", Counter::Panics, "Internal errors, each of which ended one connection or stream."),
    ("reloads_total", Counter::Reloads, "Configurations taken at a reload."),
    ("reloads_refused_total", Counter::ReloadsRefused, "Configurations refused at a reload."),
    ("access_log_dropped_lines_total", Counter::LogLinesDropped, "Access-log lines not written."),
];

pub fn text(view: &ServerView) -> String {
    let watch = &*view.watch;
    let (mut out, total) = (Exposition::default(), watch.total());
    server(&mut out, watch);
    responses(&mut out, &total);
    routes(&mut out, &view.state.routes.sums());
    connections(&mut out, &total);
    overload(&mut out, watch, &total);
    // A process has back ends of its own, which this one would not see.
    if !watch.dispatch.model.forks() {
        super::backend_metrics::write(&mut out, &view.state.backends);
        out.gauge("response_cache_bytes", "Memory that stored responses take.")
            .value(view.state.response_cache.bytes_held());
    }
    for &(name, counter, help) in PLAIN_COUNTERS {
        out.counter(name, help).value(total.count(counter));
    }
    let seconds = |(name, counter)| (name, total.seconds(counter));
    out.counter(
        "phase_seconds_total",
        "Time in each phase of a turn; get_events includes sleep.",
    )
    .by("phase", PHASES.map(seconds));
    out.counter(
        "operation_seconds_total",
        "Time in system calls within the phases, sampled.",
    )
    .by("operation", OPERATIONS.map(seconds));
    let count = |(name, counter)| (name, total.count(counter));
    out.counter("tls_handshakes_total", "TLS handshakes, by how they ended.")
        .by("outcome", HANDSHAKES.map(count));
    expiries(&mut out, view);
    workers(&mut out, &watch.workers());
    out.into_text()
}

fn server(out: &mut Exposition, watch: &ServerStatus) {
    let labels = format!(
        r#"{{version="{}",model="{}",driver="{}"}}"#,
        env!("CARGO_PKG_VERSION"),
        watch.dispatch.model,
        watch.driver().unwrap_or_default(),
    );
    out.gauge("info", "What is running. Always 1.")
        .sample(&labels, 1);
    out.gauge(
        "start_time_seconds",
        "When the server started, since the Unix epoch.",
    )
    .value(watch.started_at.as_secs_f64());
    out.gauge("ready", "1 while serving, 0 while starting or draining.")
        .value(u8::from(watch.state() == State::Serving));
}

fn responses(out: &mut Exposition, total: &Sum) {
    let mut by_status = total.responses();
    // A rate needs a first sample from before the first response.
    by_status.entry(200).or_default();
    out.counter("responses_total", "Responses, by status code.")
        .by("code", by_status);

    let latency = total.latency();
    out.family(
        "response_duration_seconds",
        "histogram",
        "Time from a request to its response.",
    );
    out.latencies("", &latency);
}

fn routes(out: &mut Exposition, all: &[RouteSum]) {
    let labels = |RouteSum { row, .. }: &RouteSum| {
        format!(
            r#"site="{}",route="{}""#,
            escaped(&row.site),
            escaped(&row.route)
        )
    };
    out.counter(
        "route_responses_total",
        "Responses, by site, route and class of status.",
    );
    for sum in all {
        let labels = labels(sum);
        for (class, count) in STATUS_CLASSES.iter().zip(sum.responses) {
            out.sample(&format!(r#"{{{labels},class="{class}"}}"#), count);
        }
    }
    out.family(
        "route_response_duration_seconds",
        "histogram",
        "Time from a request to its response, or until its client left, by site and route.",
    );
    for sum in all {
        out.latencies(&labels(sum), &sum.latency);
    }
}

fn connections(out: &mut Exposition, total: &Sum) {
    let occupancy = total.occupancy;
    out.gauge("connections_open", "Connections open now.")
        .value(occupancy.open);
    out.gauge(
        "connections_open_peak",
        "The sum of each worker's most open connections.",
    )
    .value(total.peak_connections());
    out.counter(
        "connections_open_seconds_total",
        "Its rate is the mean of open connections.",
    )
    .value(occupancy.open_time.as_secs_f64());
    out.family(
        "connection_duration_seconds",
        "summary",
        "Time from accept to close.",
    );
    out.sample("_sum", occupancy.lifetimes.as_secs_f64());
    out.sample("_count", occupancy.closed);
    out.gauge(
        "accept_phase_connections_peak",
        "The most connections accepted in one phase.",
    )
    .value(total.most_accepted_in_phase());
}

fn overload(out: &mut Exposition, watch: &ServerStatus, total: &Sum) {
    let count = |(name, counter)| (name, total.count(counter));
    out.gauge("overloaded", "1 while any worker is overloaded.")
        .value(u8::from(total.is_overloaded()));
    out.counter(
        "refusals_total",
        "Clients that the server turned away, by reason.",
    )
    .by("reason", REFUSALS.map(count));
    out.counter(
        "connections_evicted_total",
        "Connections closed to make room, by their state.",
    )
    .by("state", EVICTIONS.map(count));
    out.gauge(
        "accept_limit",
        "The tightest limit on accepts in a turn; 0 is none.",
    )
    .value(watch.accept_limit(total));
    out.gauge(
        "syn_drop_ratio",
        "The share of new clients that is turned away, in the worst worker.",
    )
    .value(total.syn_drop_ratio());
    out.gauge(
        "loop_delay_seconds",
        "The latest turn's length, in the worst worker.",
    )
    .value(total.longest_delay_s(Gauge::LoopDelay));
    out.gauge(
        "listen_queue_delay_seconds",
        "How long connections wait, in the worst worker.",
    )
    .value(total.longest_delay_s(Gauge::ListenQueueDelay));
    if watch.dispatch.admission.is_some() {
        out.gauge(
            "target_delay_seconds",
            "The queue delay that admission control aims at.",
        )
        .value(watch.table.tuning().target_delay.as_secs_f64());
    }
    let queue = watch.listen_queue();
    out.gauge(
        "listen_queue_length",
        "Connections waiting in the TCP listen queues.",
    )
    .value(queue.length);
    out.gauge(
        "listen_queue_size",
        "Connections that those queues may hold.",
    )
    .value(queue.size);
    out.counter(
        "listen_queue_drops_total",
        "SYNs and ACKs that the kernel dropped at a full queue.",
    )
    .value(queue.drops);
}

fn expiries(out: &mut Exposition, view: &ServerView) {
    let all = view.state.certificates.expiries();
    if !all.is_empty() {
        out.gauge(
            "certificate_expiry_time_seconds",
            "When a host's certificate expires, since the Unix epoch; 0 while it has none.",
        )
        .by("host", all);
    }
}

fn workers(out: &mut Exposition, workers: &[Sum]) {
    if workers.is_empty() {
        return;
    }
    let responses = |worker: &Sum| worker.responses().values().sum::<u64>();
    out.counter("worker_responses_total", "Responses, by worker.")
        .by("worker", workers.iter().map(responses).enumerate());
    out.gauge(
        "worker_connections_open",
        "Connections open now, by worker.",
    )
    .by(
        "worker",
        workers
            .iter()
            .map(|worker| worker.occupancy.open)
            .enumerate(),
    );
    out.gauge("worker_overloaded", "1 while this worker is overloaded.")
        .by(
            "worker",
            workers
                .iter()
                .map(|worker| u8::from(worker.is_overloaded()))
                .enumerate(),
        );
}
