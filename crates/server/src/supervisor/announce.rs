//! The lines that say that the server is ready, and where.

use super::listeners::Bound;
use crate::admin::Admin;
use crate::config::Model;
use crate::telemetry::error_log;
use crate::worker::Plan;

pub fn announce(
    plan: &Plan,
    bound: &[Bound],
    admin: &Admin,
    drivers: &str,
    uring_refusal: Option<String>,
) {
    if let Some(refusal) = uring_refusal {
        error_log::post(format!("io_uring is not available: {refusal}; using epoll"));
    }
    let (model, count) = (plan.config.dispatch.model, plan.shares.workers);
    let workers = format!("{count} worker{}", if count == 1 { "" } else { "s" });
    let how = match model {
        // It would be a line for each connection.
        Model::Inetd => return,
        Model::Event => format!("driver {drivers}, {workers}"),
        _ if model.has_pool() => format!("model {model}, driver {drivers}, {workers}"),
        _ => format!("model {model}, driver {drivers}, up to {workers}"),
    };
    let urls: Vec<String> = bound.iter().map(Bound::url).collect();
    let serving = format!(
        "serving {} on {} ({how})",
        plan.config.subject(),
        urls.join(" ")
    );
    error_log::post_all(
        [serving]
            .into_iter()
            .chain(admin.url().map(|url| format!("admin on {url}"))),
    );
}
