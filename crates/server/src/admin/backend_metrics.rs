//! The metrics of back ends and of their classes of request.

use super::exposition::Exposition;
use crate::backend::{BackendRegistry, BackendStats, Class};

/// A metric's name, value and help.
type Family<T> = (&'static str, fn(&T) -> f64, &'static str);

#[rustfmt::skip]
const OF_BACKEND: &[Family<BackendStats>] = &[
    ("backend_up", |it| it.up.into(), "0 while it is ejected, or fails its health check."),
    ("backend_overloaded", |it| it.overloaded.into(), "1 while it has requests refused."),
    ("backend_overload_episodes_total", |it| it.episodes as f64, "Times that its overload has begun."),
    ("backend_limit", |it| it.limit as f64, "The limit on its requests in flight."),
    ("backend_in_flight", |it| it.in_flight as f64, "Requests that it has and has not answered."),
    ("backend_waiting", |it| it.waiting as f64, "Requests that wait in its queue."),
    ("backend_queue_delay_seconds", |it| it.queue_delay_s, "How long the oldest of them has waited."),
    ("backend_admitted_total", |it| it.admitted as f64, "Requests that were sent to it."),
    ("backend_refusals_total", |it| it.refused.values().sum::<u64>() as f64, "Requests that got 503 instead."),
    ("backend_failures_total", |it| it.failed as f64, "Attempts that it failed."),
];

#[rustfmt::skip]
const OF_CLASS: &[Family<Class>] = &[
    ("backend_class_busy_workers", |it| it.busy_workers, "The application's workers that a class has kept busy of late."),
    ("backend_class_admitted_total", |it| it.admitted as f64, "A class's requests that were sent to the back end."),
    ("backend_class_refusals_total", |it| it.refused as f64, "A class's requests that got 503 instead."),
];

pub fn write(out: &mut Exposition, registry: &BackendRegistry) {
    let all = registry.stats();
    if all.is_empty() {
        return;
    }
    for &(name, read, help) in OF_BACKEND {
        out.family(name, kind_of(name), help)
            .by("backend", all.iter().map(|it| (&it.name, read(it))));
    }
    out.counter(
        "backend_refusals_by_reason_total",
        "Its refusals, by reason.",
    );
    for backend in &all {
        for (reason, count) in &backend.refused {
            out.labelled([("backend", &*backend.name), ("reason", reason)], count);
        }
    }
    for &(name, read, help) in OF_CLASS {
        out.family(name, kind_of(name), help);
        for backend in &all {
            for class in &backend.classes {
                let labels = [("backend", &*backend.name)].into_iter();
                out.labelled(labels.chain(class.labels()), read(class));
            }
        }
    }
    let heavy = registry.heavy_clients().into_iter().enumerate();
    out.gauge(
        "heavy_client_requests",
        "The recent requests of the heaviest clients, whom /stats names.",
    )
    .by(
        "rank",
        heavy.map(|(index, it)| (index + 1, it.recent_requests)),
    );
}

fn kind_of(name: &str) -> &'static str {
    if name.ends_with("_total") {
        "counter"
    } else {
        "gauge"
    }
}
