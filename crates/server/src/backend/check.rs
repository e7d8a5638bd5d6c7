//! Active health checks. Every worker keeps the time, and whichever comes first makes the check.

use std::future::poll_fn;
use std::io::Write;
use std::rc::{Rc, Weak};

use highwater_http::{HeadScanner, Limits};
use highwater_io::{now, sleep_until, timeout_at};

use super::Group;
use super::pool::Pool;
use crate::config::HealthCheck;

type Field = (String, Option<String>);

/// `fields` are those that the route sets for its back ends, or removes.
pub async fn repeat(group: Weak<Group>, index: usize, how: HealthCheck, fields: Vec<Field>) {
    while let Some(pool) = group.upgrade().map(|group| Rc::clone(&group.pools[index])) {
        let (health, began) = (&pool.backend.health, now());
        if health.claim_check(began, how.interval) {
            let allowed = how.interval.max(pool.patience.connect);
            let fault = match timeout_at(began + allowed, ask(&pool, &how.target, &fields)).await {
                Some(result) => result.err(),
                None => Some("no response in time".into()),
            };
            let change = health.on_check(now(), fault.is_none(), allowed * 3);
            let why = format!("its health check failed: {}", fault.unwrap_or_default());
            pool.announce(change, &why);
        }
        drop(pool);
        sleep_until(began + how.interval).await;
    }
}

async fn ask(pool: &Rc<Pool>, target: &str, fields: &[Field]) -> Result<(), String> {
    let opened = pool.open().await;
    let mut stream = opened.map_err(|failure| failure.to_string())?.stream;
    let out = stream.output();
    let _ = write!(out, "GET {target} HTTP/1.1\r\n");
    for (name, value) in [
        ("Host", pool.upstream.authority()),
        ("User-Agent", "highwater-health"),
    ] {
        if !fields.iter().any(|(set, _)| set.eq_ignore_ascii_case(name)) {
            let _ = write!(out, "{name}: {value}\r\n");
        }
    }
    for (name, value) in fields {
        if let Some(value) = value {
            let _ = write!(out, "{name}: {value}\r\n");
        }
    }
    out.extend_from_slice(b"Connection: close\r\n\r\n");
    let mut scanner = HeadScanner::default();
    loop {
        let head = scanner.response(stream.input(), false, &Limits::default());
        match head.map_err(|refusal| refusal.reason)? {
            Some((head, len)) if head.status.is_interim() => stream.consume(len),
            Some((head, _)) if head.status.0 < 400 => return Ok(()),
            Some((head, _)) => return Err(format!("status {}", head.status.0)),
            None => match poll_fn(|cx| stream.poll_fill(cx)).await {
                Ok(true) => {}
                Ok(false) => return Err("closed without a response".into()),
                Err(error) => return Err(error.to_string()),
            },
        }
    }
}
