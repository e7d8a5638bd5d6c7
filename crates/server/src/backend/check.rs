//! Active health checks. Every worker keeps the time, and whichever comes first makes the check.

use std::future::poll_fn;
use std::hash::BuildHasher;
use std::io::Write;
use std::net::SocketAddr;
use std::rc::{Rc, Weak};
use std::time::Duration;

use foldhash::fast::FixedState;
use highwater_http::h2::{hpack, is_connection_specific};
use highwater_http::{HeadScanner, Limits, Status};
use highwater_io::{now, sleep_until, timeout_at};
use highwater_transport::ClientStream;

use super::h2::Session;
use super::pool::{HttpConnection, Pool};
use super::{Balancer, FailureKind};
use crate::config::HealthCheck;

const NO_RESPONSE: &str = "closed without a response";

type Field = (String, Option<String>);

/// Gives a check `health-host`, or else the `Host` that the route sets, or else the site's name,
/// which is what the application's other requests have.
pub fn with_host(mut fields: Vec<Field>, how: &HealthCheck, site_host: Option<&str>) -> Vec<Field> {
    let is_host = |(name, _): &Field| name.eq_ignore_ascii_case("host");
    let by_default = site_host.filter(|_| !fields.iter().any(is_host));
    if let Some(host) = how.host.as_deref().or(by_default) {
        fields.retain(|field| !is_host(field));
        fields.push(("Host".into(), Some(host.into())));
    }
    fields
}

/// `fields` are those that the route sets for its back ends, or removes.
pub async fn repeat(balancer: Weak<Balancer>, index: usize, how: HealthCheck, fields: Vec<Field>) {
    let id = FixedState::default().hash_one((&how.target, &fields));
    while let Some(pool) = balancer
        .upgrade()
        .map(|balancer| Rc::clone(&balancer.pools[index]))
    {
        let (health, began) = (&pool.backend.health, now());
        if health.claim_check(began, id, how.interval) {
            let allowed = how.interval.max(pool.limits.connect);
            let fault = check(&pool, &how.target, &fields, allowed).await.err();
            let change = health.on_check(now(), id, fault.is_none(), allowed * 3);
            let why = format!("its health check failed: {}", fault.unwrap_or_default());
            pool.announce(change, &why);
        }
        drop(pool);
        sleep_until(began + how.interval).await;
    }
}

/// Checks each address of the back end. The back end passes if any address does.
async fn check(
    pool: &Rc<Pool>,
    target: &str,
    fields: &[Field],
    allowed: Duration,
) -> Result<(), String> {
    let resolved = pool.resolve(now() + pool.limits.connect).await;
    let candidates = resolved.map_err(|failure| failure.to_string())?;
    let mut outcome = Err(String::new());
    for index in 0..candidates.len().max(1) {
        let address = candidates.get(index).copied();
        let answer = timeout_at(now() + allowed, ask(pool, address, target, fields)).await;
        let answer = answer.unwrap_or_else(|| Err("no response in time".into()));
        if let Some(address) = address {
            let time = if answer.is_ok() {
                Duration::ZERO
            } else {
                allowed * 3
            };
            pool.backend.addresses.avoid(address, time);
        }
        outcome = outcome.or(answer);
    }
    outcome
}

async fn ask(
    pool: &Rc<Pool>,
    address: Option<SocketAddr>,
    target: &str,
    fields: &[Field],
) -> Result<(), String> {
    let opened = (pool.open(address.as_slice(), true, now() + pool.limits.connect)).await;
    let defaults = [
        ("Host", pool.config.authority()),
        ("User-Agent", "highwater-health"),
    ];
    let is_set = |name: &str| fields.iter().any(|(set, _)| set.eq_ignore_ascii_case(name));
    let given =
        (fields.iter()).filter_map(|(name, value)| Some((name.as_str(), value.as_deref()?)));
    let fields: Vec<_> = (defaults
        .into_iter()
        .filter(|(name, _)| !is_set(name))
        .chain(given))
    .collect();
    let status = match opened {
        Ok(HttpConnection::Http1(connection)) => get(connection.stream, target, &fields).await?,
        Ok(HttpConnection::Http2(session)) => {
            get_over_http2(&session, pool.config.scheme(), target, &fields).await?
        }
        // A check that could not be made leaves the verdict as it was.
        Err(failure) if failure.kind == FailureKind::Local && pool.backend.health.is_up() => {
            return Ok(());
        }
        Err(failure) => return Err(failure.to_string()),
    };
    match status.0 {
        ..400 => Ok(()),
        status => Err(format!("status {status}")),
    }
}

async fn get(
    mut stream: ClientStream,
    target: &str,
    fields: &[(&str, &str)],
) -> Result<Status, String> {
    let out = stream.output();
    let _ = write!(out, "GET {target} HTTP/1.1\r\n");
    for (name, value) in fields {
        let _ = write!(out, "{name}: {value}\r\n");
    }
    out.extend_from_slice(b"Connection: close\r\n\r\n");
    let mut scanner = HeadScanner::default();
    loop {
        let head = scanner.response(stream.input(), false, &Limits::default());
        match head.map_err(|refusal| refusal.reason)? {
            Some((head, len)) if head.status.is_interim() => stream.consume(len),
            Some((head, _)) => return Ok(head.status),
            None => match poll_fn(|cx| stream.poll_fill(cx)).await {
                Ok(true) => {}
                Ok(false) => return Err(NO_RESPONSE.into()),
                Err(error) => return Err(error.to_string()),
            },
        }
    }
}

async fn get_over_http2(
    session: &Rc<Session>,
    scheme: &str,
    target: &str,
    fields: &[(&str, &str)],
) -> Result<Status, String> {
    let (hosts, others): (Vec<_>, Vec<_>) =
        (fields.iter().copied()).partition(|(name, _)| name.eq_ignore_ascii_case("host"));
    let pseudo = [(":method", "GET"), (":scheme", scheme), (":path", target)];
    let authority = hosts.iter().map(|&(_, host)| (":authority", host));
    let others = (others.into_iter()).filter(|(name, _)| !is_connection_specific(name.as_bytes()));
    let stream = session.send_request(false, |out| {
        for (name, value) in pseudo.into_iter().chain(authority).chain(others) {
            hpack::encode_literal(name.as_bytes(), value.as_bytes(), out);
        }
    });
    let stream = stream.ok_or("it takes no streams")?;
    stream.retire_connection();
    loop {
        let head = poll_fn(|cx| stream.poll_head(cx))
            .await
            .or(Err(NO_RESPONSE))?;
        if !head.status.is_interim() {
            return Ok(head.status);
        }
    }
}
