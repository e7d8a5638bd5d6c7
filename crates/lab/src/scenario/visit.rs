//! One visit's state, and its decisions: what to send, and what to do after each reply.

use std::net::IpAddr;
use std::time::Duration;

use http::Method;
use http::header::{CONTENT_TYPE, COOKIE, HeaderName, HeaderValue};

use super::cookies::Jar;
use super::{Group, Received, Stage, Step};
use crate::client::Failure;
use crate::random::SeededRng;
use crate::results::Outcome;
use crate::workload::Call;
use crate::workload::template::{Template, Values, encode_target};

const MAX_REDIRECTS: u32 = 10;
const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");

pub struct Visit {
    /// Unique in the group, over all threads and shards.
    number: u64,
    rng: SeededRng,
    variables: Vec<String>,
    jar: Jar,
    forwarded_for: Option<HeaderValue>,
}

/// One run of a step: its request, through any redirects and retries.
#[derive(Default)]
pub struct StepRun {
    /// The index in [`Group::steps`].
    pub step: usize,
    /// The next request to send, or the one in flight.
    pub call: Call,
    pub received: Received,
    /// The step's own `Cookie` header, to which the jar's cookies are added.
    own_cookies: Option<HeaderValue>,
    redirect: Option<(u16, String)>,
    redirects: u32,
    failures: u32,
}

/// What follows a request.
#[derive(Debug, PartialEq)]
pub enum Next {
    Completed,
    Redirect,
    Retry(Duration),
    Failed,
}

impl Visit {
    pub fn new(group: &Group, number: u64, forwarded_for: Option<IpAddr>) -> Self {
        Self {
            number,
            rng: SeededRng::new([group.seed, number]),
            variables: vec![String::new(); group.variables.len()],
            jar: Jar::default(),
            forwarded_for: forwarded_for.and_then(|address| address.to_string().try_into().ok()),
        }
    }

    /// The index of the step to run.
    pub fn choose(&mut self, stage: &Stage) -> usize {
        let choice = stage.choice.as_ref();
        stage.first_step + choice.map_or(0, |choice| choice.draw(&mut self.rng))
    }

    pub fn think_time(&mut self, step: &Step) -> Duration {
        match (*step.think.start(), *step.think.end()) {
            (low, high) if low == high => low,
            (low, high) => low + (high - low).mul_f64(self.rng.uniform()),
        }
    }

    /// Fills in a step's request. It fails if a captured value cannot stand in its place.
    pub fn begin(&mut self, group: &Group, index: usize) -> Result<StepRun, Failure> {
        let (step, first_slot) = (&group.steps[index], self.rng.bits());
        let not_sent = |reason| {
            Failure::described(
                Outcome::NotSent,
                format_args!("step {}: {reason}", step.name),
            )
        };
        let values = |slot: u64| self.values(group, first_slot.wrapping_add(slot));
        let mut path = Vec::new();
        step.path.write(values(0), &mut path);
        let mut target = String::from_utf8(path).expect("a template of text gives text");
        if step.path_is_link {
            // As it stands in a page's HTML.
            let resolved = resolve(group, None, &target.replace("&amp;", "&"));
            target = resolved.ok_or_else(|| not_sent("its link leads to another server"))?;
        }
        let captured = |template: &Template, is_unsafe: fn(&str) -> bool| {
            template
                .variables()
                .any(|index| is_unsafe(&self.variables[index]))
        };
        if !step.path_is_link
            && captured(&step.path, |value| matches!(value, "." | ".."))
            && target
                .split(['/', '?'])
                .any(|segment| matches!(segment, "." | ".."))
        {
            return Err(not_sent(
                "a captured value would be a dot segment of its path",
            ));
        }
        let mut run = StepRun {
            step: index,
            call: Call {
                method: step.method.clone(),
                body: step.body.as_ref().map(|body| body.render(values(1))),
                ..Call::get(target)
            },
            ..StepRun::default()
        };
        for (slot, (name, value)) in (2..).zip(&step.headers) {
            if name == COOKIE && captured(value, |value| value.contains(';')) {
                return Err(not_sent("a captured value would add a cookie"));
            }
            let value = HeaderValue::from_maybe_shared(value.render(values(slot)));
            let value = value.map_err(|_| not_sent("a header would hold a control character"))?;
            match *name {
                COOKIE => run.own_cookies = Some(value),
                _ => run.call.headers.push((name.clone(), value)),
            }
        }
        let forwarded_for = self.forwarded_for.clone();
        (run.call.headers).extend(forwarded_for.map(|value| (X_FORWARDED_FOR, value)));
        Ok(run)
    }

    fn values<'a>(&'a self, group: &'a Group, slot: u64) -> Values<'a> {
        Values {
            number: self.number,
            slot,
            seed: group.seed,
            table: &group.table,
            variables: &self.variables,
        }
    }

    /// Gets a run ready for its next request, with the cookies as they are now.
    pub fn prepare(&self, run: &mut StepRun) {
        run.received = Received::default();
        if self.jar.is_empty() && run.own_cookies.is_none() && run.redirects + run.failures == 0 {
            return;
        }
        let mut cookies = Vec::with_capacity(128);
        cookies.extend(run.own_cookies.iter().flat_map(HeaderValue::as_bytes));
        self.jar.write(&run.call.target, &mut cookies);
        run.call.headers.retain(|(name, _)| name != COOKIE);
        let value = HeaderValue::try_from(cookies).ok();
        let value = value.filter(|value| !value.is_empty());
        run.call.headers.extend(value.map(|value| (COOKIE, value)));
    }

    /// Takes the cookies and captures from a complete reply. `checked` is its outcome by the
    /// step's [`Step::expectation`] alone. An error explains an outcome that needs words.
    pub fn read_reply(
        &mut self,
        group: &Group,
        run: &mut StepRun,
        checked: Outcome,
    ) -> Result<Outcome, Failure> {
        let (step, received) = (&group.steps[run.step], &run.received);
        let failure = |outcome, reason: String| {
            Failure::described(outcome, format_args!("step {}: {reason}", step.name))
        };
        for set_cookie in received.fields(step, "set-cookie") {
            self.jar.store(set_cookie, &run.call.target);
        }
        if let Outcome::Status(status @ (301..=303 | 307 | 308)) = checked
            && let Some(location) = received.fields(step, "location").next()
        {
            if run.redirects == MAX_REDIRECTS {
                return Err(failure(checked, format!("over {MAX_REDIRECTS} redirects")));
            }
            let target = resolve(group, Some(&run.call.target), location);
            let elsewhere = || failure(checked, "a redirect leads to another server".into());
            run.redirect = Some((status, target.ok_or_else(elsewhere)?));
            return Ok(Outcome::Good);
        }
        if checked != Outcome::Good {
            return Ok(checked);
        }
        for (pointer, expected, template) in &step.expected_json {
            let is_equal = |found: &serde_json::Value| {
                if let Some(template) = template {
                    let text = found
                        .as_str()
                        .map_or_else(|| found.to_string(), String::from);
                    return template.render(self.values(group, 0)) == text;
                }
                // JSON does not tell 2 from 2.0.
                let is_float = found.is_f64() || expected.is_f64();
                found == expected || is_float && found.as_f64() == expected.as_f64()
            };
            if !received.json_at(pointer).is_some_and(is_equal) {
                let reason = format!("the reply's JSON has no {expected} at {pointer}");
                return Err(failure(Outcome::WrongBody, reason));
            }
        }
        for capture in &step.captures {
            let name = &group.variables[capture.variable];
            let missing = || {
                failure(
                    Outcome::WrongBody,
                    format!("the reply has no {name} to capture"),
                )
            };
            self.variables[capture.variable] = capture
                .value(step, received, &self.jar)
                .ok_or_else(missing)?;
        }
        Ok(Outcome::Good)
    }

    /// Decides what follows a request that has ended, with or without a reply.
    pub fn next(&mut self, group: &Group, run: &mut StepRun, outcome: Outcome) -> Next {
        match (outcome, run.redirect.take()) {
            (Outcome::Good, None) => Next::Completed,
            (Outcome::Good, Some((status, target))) => {
                run.follow(status, target);
                Next::Redirect
            }
            _ => {
                run.failures += 1;
                let step = &group.steps[run.step];
                let retry_after = run.received.fields(step, "retry-after").next();
                let pause = (group.retry.as_ref()).and_then(|retry| {
                    retry.pause(run.failures, outcome, retry_after, &mut self.rng)
                });
                pause.map_or(Next::Failed, Next::Retry)
            }
        }
    }
}

impl StepRun {
    /// As browsers do, turns a POST into a GET unless the status is 307 or 308 (RFC 9110,
    /// section 15.4).
    fn follow(&mut self, status: u16, target: String) {
        let call = &mut self.call;
        let becomes_get = match status {
            301 | 302 => call.method == Method::POST,
            303 => call.method != Method::HEAD,
            _ => false,
        };
        if becomes_get {
            (call.method, call.body) = (Method::GET, None);
            call.headers.retain(|(name, _)| name != CONTENT_TYPE);
        }
        call.target = target;
        self.redirects += 1;
    }
}

/// The request target of a link on the page `from`, or `None` if it is not on the run's server.
fn resolve(group: &Group, from: Option<&str>, link: &str) -> Option<String> {
    let base = &group.base_urls[0];
    let url = match from {
        Some(target) => {
            let page = format!("{}{target}", &base[..url::Position::BeforePath]);
            url::Url::parse(&page).ok()?.join(link).ok()?
        }
        None => base.join(link).ok()?,
    };
    (group.base_urls.iter()).find(|base| base.origin() == url.origin())?;
    let mut target = Vec::new();
    encode_target(
        url[url::Position::BeforePath..url::Position::AfterQuery].as_bytes(),
        &mut target,
    );
    String::from_utf8(target).ok()
}
