//! A `[[group]]`: how its visitors arrive and connect, and the steps that each runs.

use std::net::Ipv4Addr;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use ipnet::Ipv4Net;
use toml::Spanned;

use super::document::{Document, Field, GroupTable};
use super::retry::RetryPolicy;
use super::step::{self, Stage, Step};
use super::{Addresses, Defaults};
use crate::random::hash;
use crate::schedule::{Shape, Spacing};
use crate::units::{parse_count, parse_nonzero_count, parse_nonzero_duration, parse_rate};
use crate::workload::table::Table;

/// For `source = "per-visitor"`: the upper half of loopback.
const VISITOR_SOURCES: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(127, 128, 0, 0), 9);
/// For `forwarded-for = "per-visitor"`: the shared address space of RFC 6598.
const FORWARDED_CLIENTS: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(100, 64, 0, 0), 10);

/// A setting that is `None` is left to the command line.
pub struct Group {
    pub name: String,
    /// The file and line, for error messages.
    pub location: String,
    /// Visits a second or, in a closed loop, the number of users.
    pub shape: Shape,
    pub is_closed_loop: bool,
    pub arrivals: Option<Spacing>,
    pub timeout: Option<Duration>,
    pub http2: Option<bool>,
    pub connections: Option<Connections>,
    pub pipeline: Option<u32>,
    pub source: Option<Addresses>,
    pub forwarded_for: Option<Addresses>,
    /// Every request that the group can make. Results have a row for each.
    pub steps: Vec<Step>,
    /// In the order in which a visitor runs them.
    pub stages: Vec<Stage>,
    /// Differs between the groups of a scenario.
    pub seed: u64,
    pub(super) retry: Option<RetryPolicy>,
    pub(super) table: Table,
    /// The names of the captures.
    pub(super) variables: Vec<String>,
    /// The server's URL with a slash at its end, and the same with the host of `-H Host`.
    pub(super) base_urls: Vec<url::Url>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Connections {
    /// As a browser: a visitor's connections serve nobody else, and close when it leaves.
    PerVisitor,
    PerRequest,
    /// As a load balancer: shared by all visitors. Without a size, it grows as needed.
    Pool(Option<u32>),
}

impl Group {
    /// The mean number of requests in a visit that meets no redirect or failure.
    pub fn requests_per_visit(&self) -> f64 {
        self.stages.iter().map(|stage| stage.mean_requests).sum()
    }
}

pub fn parse_all(document: &Document, defaults: &Defaults) -> Result<Vec<Group>> {
    let (tables, mut groups) = (document.groups()?, Vec::<Group>::new());
    for (index, table) in tables.iter().enumerate() {
        let group = parse(document, table, defaults, index, tables.len())?;
        if groups.iter().any(|earlier| earlier.name == group.name) {
            return Err(document.error(table, format!("two groups are named {:?}", group.name)));
        }
        groups.push(group);
    }
    Ok(groups)
}

fn parse(
    document: &Document,
    spanned: &Spanned<GroupTable>,
    defaults: &Defaults,
    index: usize,
    count: usize,
) -> Result<Group> {
    let group = spanned.get_ref();
    let table = document.optional(&group.data, |name| Table::read(&document.named_file(name)))?;
    let table = table.unwrap_or_default();
    let (steps, stages, variables) = step::parse_all(document, spanned, &table, defaults)?;
    if let Some(data) = (group.data.as_ref()).filter(|_| !steps.iter().any(Step::reads_table)) {
        return Err(document.error(data, "no {{csv:COLUMN}} of the group reads this file"));
    }
    let addresses = |field: &Option<Field>, per_visitor| {
        let items = document.list(field, String::from_str)?;
        match field.as_ref().zip(items) {
            Some((_, items)) if items == ["per-visitor"] => {
                Ok(Some(Addresses::part_of(per_visitor, index, count)))
            }
            Some((field, items)) => {
                (Addresses::parse(&items).map(Some)).map_err(|reason| document.error(field, reason))
            }
            None => Ok(None),
        }
    };
    let connections = document.optional(&group.connections, Connections::from_str)?;
    let sources = document.list(&group.source, String::from_str)?;
    let has_own_addresses = sources.is_some_and(|items| items == ["per-visitor"]);
    if let (Some(Connections::Pool(_)), Some(source), true) =
        (connections, &group.source, has_own_addresses)
    {
        let reason = "visitors share a pool's connections: write forwarded-for = \"per-visitor\"";
        return Err(document.error(source, reason));
    }
    // Not the pool that `--connections` would make.
    let connections = connections.or(has_own_addresses.then_some(Connections::PerVisitor));
    let name = document.optional(&group.name, step::parse_name)?;
    let retry = group.retry.as_ref();
    Ok(Group {
        name: name.unwrap_or_else(|| format!("group-{}", index + 1)),
        location: document.location(spanned),
        shape: shape(document, spanned)?,
        is_closed_loop: group.users.is_some(),
        arrivals: document.optional(&group.arrivals, |text| {
            Spacing::from_str(text, true).map_err(|_| "`arrivals` is \"even\" or \"poisson\"")
        })?,
        timeout: document.optional(&group.timeout, parse_nonzero_duration)?,
        http2: document.optional(&group.protocol, parse_is_http2)?,
        connections,
        pipeline: document.optional(&group.pipeline, parse_nonzero_count)?,
        source: addresses(&group.source, VISITOR_SOURCES)?,
        forwarded_for: addresses(&group.forwarded_for, FORWARDED_CLIENTS)?,
        steps,
        stages,
        seed: hash([defaults.seed, index as u64]),
        retry: (retry.map(|retry| RetryPolicy::parse(document, retry))).transpose()?,
        table,
        variables,
        base_urls: base_urls(defaults)?,
    })
}

fn shape(document: &Document, spanned: &Spanned<GroupTable>) -> Result<Shape> {
    let group = spanned.get_ref();
    let level = |text: &str| match group.users {
        Some(_) => parse_count(text).map(f64::from),
        None if text == "0" => Ok(0.0),
        None => parse_rate(text),
    };
    let only_open = [&group.rate, &group.burst, &group.arrivals];
    if let Some(field) = (only_open.into_iter().flatten()).find(|_| group.users.is_some()) {
        let reason = "`users` makes a closed loop, which has no `rate`, `burst` or `arrivals`";
        return Err(document.error(field, reason));
    }
    let rate = document.optional(&group.users, level)?;
    let shape = Shape {
        rate: (rate.or(document.optional(&group.rate, level)?)).unwrap_or_default(),
        ramp_to: document.optional(&group.ramp_to, level)?,
        spikes: (document.list(&group.spike, str::parse)?).unwrap_or_default(),
        bursts: (document.list(&group.burst, str::parse)?).unwrap_or_default(),
    };
    if shape.peak() == 0.0 && shape.bursts.is_empty() {
        let reason = "the group has no visitors: give it a `rate`, `users`, a `spike` or a `burst`";
        return Err(document.error(spanned, reason));
    }
    Ok(shape)
}

fn base_urls(defaults: &Defaults) -> Result<Vec<url::Url>> {
    let (origin, path) = (
        &defaults.url.origin,
        defaults.url.path.trim_end_matches('/'),
    );
    ensure!(
        !path.contains('?') && !path.contains("{{"),
        "--scenario takes a URL with no query or placeholder: the steps' paths go under it"
    );
    let own = url::Url::parse(&format!("{origin}{path}/"))?;
    let alias = |host| url::Url::parse(&format!("{}://{host}/", own.scheme())).ok();
    let alias = defaults.host.and_then(alias);
    Ok([own].into_iter().chain(alias).collect())
}

fn parse_is_http2(text: &str) -> Result<bool, &'static str> {
    match &*text.to_ascii_lowercase().replace('/', "") {
        "http1" | "http1.1" => Ok(false),
        "http2" | "h2" => Ok(true),
        _ => Err("`protocol` is \"http1\" or \"http2\""),
    }
}

impl FromStr for Connections {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match (&*text.to_ascii_lowercase(), parse_nonzero_count(text)) {
            ("per-visitor", _) => Ok(Self::PerVisitor),
            ("per-request", _) => Ok(Self::PerRequest),
            ("pool", _) => Ok(Self::Pool(None)),
            (_, Ok(size)) => Ok(Self::Pool(Some(size))),
            _ => {
                Err("`connections` is \"per-visitor\", \"per-request\", \"pool\" or a pool's size")
            }
        }
    }
}
