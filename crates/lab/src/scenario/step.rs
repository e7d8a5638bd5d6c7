//! A `[[group.step]]`: a request, the checks on its reply, and what is captured from that.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http::Method;
use http::header::{CONTENT_TYPE, HeaderName};
use toml::Spanned;

use super::Defaults;
use super::capture::{Capture, Source, VISITOR_FIELDS, json_pointer};
use super::document::{Document, Field, Fields, GroupTable, StepTable, to_json};
use crate::client::expect::{Expectation, StatusRange};
use crate::random::Choice;
use crate::units::{parse_duration, parse_nonzero_count};
use crate::workload::CONNECTION_FIELDS;
use crate::workload::table::Table;
use crate::workload::template::{Escape, Template};

const MAX_PARALLEL: u32 = 1000;

pub struct Step {
    pub name: String,
    pub expectation: Expectation,
    /// How many times it runs, one after another.
    pub repeat: u32,
    /// How many requests each of those sends at once.
    pub parallel: u32,
    pub(super) think: RangeInclusive<Duration>,
    pub(super) method: Method,
    pub(super) path: Template,
    /// The path is one placeholder, whose value is a link.
    pub(super) path_is_link: bool,
    pub(super) headers: Vec<(HeaderName, Template)>,
    pub(super) body: Option<Template>,
    /// JSON pointers, and the values that must be there.
    /// A string with placeholders also has its template.
    pub(super) expected_json: Vec<(String, serde_json::Value, Option<Template>)>,
    pub(super) captures: Vec<Capture>,
    /// The names of the reply's fields that it needs, in lower case.
    pub(super) kept_fields: Vec<String>,
    pub(super) reads_body: bool,
}

/// One position in a visit: a step, or a weighted choice among consecutive steps.
pub struct Stage {
    pub(super) first_step: usize,
    pub(super) choice: Option<Choice>,
    /// How many times a visitor makes the choice.
    pub repeat: u32,
    pub(super) mean_requests: f64,
    pub(super) mean_think_s: f64,
}

impl Step {
    pub(super) fn index_of_kept_field(&self, name: &[u8]) -> Option<usize> {
        (self.kept_fields.iter()).position(|kept| kept.as_bytes().eq_ignore_ascii_case(name))
    }

    pub(super) fn reads_table(&self) -> bool {
        let headers = self.headers.iter().map(|(_, value)| value);
        let expected = self
            .expected_json
            .iter()
            .flat_map(|(.., template)| template);
        (headers
            .chain([&self.path])
            .chain(&self.body)
            .chain(expected))
        .any(Template::reads_table)
    }
}

/// Gives the group's steps, their order, and the names of their captures.
pub fn parse_all(
    document: &Document,
    group: &Spanned<GroupTable>,
    table: &Table,
    defaults: &Defaults,
) -> Result<(Vec<Step>, Vec<Stage>, Vec<String>)> {
    let tables = &group.get_ref().step;
    if tables.is_empty() {
        return Err(document.error(group, "the group has no [[group.step]]"));
    }
    let all = (tables.iter()).flat_map(|step| step.get_ref().choice.iter().chain([step]));
    let names: BTreeSet<_> = all.flat_map(|step| step.get_ref().capture.keys()).collect();
    let mut parser = Parser {
        document,
        table,
        defaults,
        variables: names.into_iter().cloned().collect(),
        captured: BTreeSet::new(),
        common_headers: Vec::new(),
        steps: Vec::new(),
    };
    parser.set_common_headers(&group.get_ref().headers)?;
    let stages = tables.iter().map(|step| parser.stage(step));
    let stages = stages.collect::<Result<_>>()?;
    for (name, field) in &group.get_ref().headers {
        let mut sent = parser.steps.iter().flat_map(|step| &step.headers);
        if !sent.any(|(sent, _)| sent.as_str().eq_ignore_ascii_case(name)) {
            let reason = "no step comes after every visitor has captured what this header needs";
            return Err(document.error(field, reason));
        }
    }
    Ok((parser.steps, stages, parser.variables))
}

/// A name goes in tables, and before the colon of a `--require`.
pub fn parse_name(text: &str) -> Result<String> {
    ensure!(
        !text.trim().is_empty() && !text.contains(char::is_control),
        "a name must be one line of text"
    );
    Ok(text.trim().into())
}

struct Parser<'a> {
    document: &'a Document<'a>,
    table: &'a Table,
    defaults: &'a Defaults<'a>,
    variables: Vec<String>,
    /// The variables that have a value by the present step, whatever the choices before it.
    captured: BTreeSet<usize>,
    /// Those of the command line and of the group.
    common_headers: Vec<(HeaderName, Template)>,
    steps: Vec<Step>,
}

impl Parser<'_> {
    fn set_common_headers(&mut self, fields: &Fields) -> Result<()> {
        let mut headers = Vec::new();
        for (name, value) in &self.defaults.headers {
            let header = self.header(name, value);
            headers.push(header.with_context(|| format!("in -H {name}"))?);
        }
        for (name, field) in fields {
            let header = (self.document).parse(field, |value| self.header(name, value))?;
            set_header(&mut headers, header);
        }
        self.common_headers = headers;
        Ok(())
    }

    fn stage(&mut self, spanned: &Spanned<StepTable>) -> Result<Stage> {
        let (document, table) = (self.document, spanned.get_ref());
        let first_step = self.steps.len();
        let (choices, repeat) = match &table.choice[..] {
            _ if table.weight.is_some() => {
                return Err(document.error(spanned, "`weight` is for the items of a `choice`"));
            }
            [] => (std::slice::from_ref(spanned), None),
            _ if has_request_keys(table) => {
                let reason = "beside `choice`, a step takes only `think` and `repeat`";
                return Err(document.error(spanned, reason));
            }
            choices => (
                choices,
                document.optional(&table.repeat, parse_nonzero_count)?,
            ),
        };
        let mut weights = Vec::new();
        for choice in choices {
            let weight = document.optional(&choice.get_ref().weight, parse_weight)?;
            weights.push(weight.unwrap_or(1.0));
            let step = self.step(choice, &table.think)?;
            self.steps.push(step);
        }

        let steps = &self.steps[first_step..];
        let in_every_choice = |variable: &usize| {
            (steps.iter()).all(|step| step.captures.iter().any(|it| it.variable == *variable))
        };
        (self.captured).extend((0..self.variables.len()).filter(in_every_choice));
        let repeat = repeat.unwrap_or(1);
        let mean = |each_run: fn(&Step) -> f64| {
            let weighted = steps.iter().zip(&weights);
            let weighted =
                weighted.map(|(step, weight)| weight * f64::from(step.repeat) * each_run(step));
            f64::from(repeat) * weighted.sum::<f64>() / weights.iter().sum::<f64>()
        };
        Ok(Stage {
            first_step,
            repeat,
            mean_requests: mean(|step| step.parallel.into()),
            mean_think_s: mean(|step| {
                step.think
                    .start()
                    .as_secs_f64()
                    .midpoint(step.think.end().as_secs_f64())
            }),
            choice: (weights.len() > 1).then(|| Choice::new(weights)),
        })
    }

    fn step(&self, spanned: &Spanned<StepTable>, default_think: &Option<Field>) -> Result<Step> {
        let (document, table) = (self.document, spanned.get_ref());
        let path_field = match &table.path {
            _ if !table.choice.is_empty() => Err("a choice cannot hold another `choice`"),
            path => path.as_ref().ok_or("the step has no `path`"),
        };
        let path_field = path_field.map_err(|reason| document.error(spanned, reason))?;
        let (path, path_is_link) = document.parse(path_field, |text| self.path(text))?;
        let mut headers = self.headers(&table.headers)?;
        let body = self.body(spanned, &mut headers)?;
        let implied = if body.is_some() {
            Method::POST
        } else {
            Method::GET
        };
        let method = document
            .optional(&table.method, parse_method)?
            .unwrap_or(implied);

        let statuses = document.list(&table.expect_status, StatusRange::from_str)?;
        let statuses = statuses.as_deref().unwrap_or(self.defaults.expect_status);
        let text = document.optional(&table.expect_body, parse_expected_text)?;
        let expected_json = (table.expect_json.iter()).map(|(pointer, field)| {
            let pointer = json_pointer(pointer).map_err(|reason| document.error(field, reason))?;
            let text = field.get_ref().as_str().filter(|text| text.contains("{{"));
            let template = text
                .map(|text| self.template(text, Escape::None))
                .transpose();
            let template = template.map_err(|reason| document.error(field, reason))?;
            Ok((pointer, to_json(field.get_ref()), template))
        });
        let expected_json = expected_json.collect::<Result<Vec<_>>>()?;
        let captures = self.captures(table)?;
        let mut kept_fields = Vec::from(VISITOR_FIELDS.map(String::from));
        let mut reads_body = !expected_json.is_empty();
        for capture in &captures {
            match &capture.source {
                Source::Header(name) => kept_fields.push(name.clone()),
                Source::Body | Source::JsonPointer(_) => reads_body = true,
                Source::Cookie(_) => {}
            }
        }
        if method == Method::HEAD && (reads_body || text.is_some()) {
            return Err(document.error(spanned, "a reply to HEAD has no body to look at"));
        }

        let think = table.think.as_ref().or(default_think.as_ref()).cloned();
        let think = document.optional(&think, parse_think)?;
        Ok(Step {
            name: self.name(table, path_field)?,
            expectation: Expectation::new(statuses, text.as_deref()),
            repeat: (document.optional(&table.repeat, parse_nonzero_count)?).unwrap_or(1),
            parallel: (document.optional(&table.parallel, parse_parallel)?).unwrap_or(1),
            think: think.unwrap_or(Duration::ZERO..=Duration::ZERO),
            method,
            path,
            path_is_link,
            headers,
            body,
            expected_json,
            captures,
            kept_fields,
            reads_body,
        })
    }

    /// Without a `name`, the path. Its query is left out, since that may hold a secret.
    fn name(&self, table: &StepTable, path: &Field) -> Result<String> {
        let is_taken = |name: &str| self.steps.iter().any(|step| step.name == name);
        if let Some(field) = &table.name {
            return self.document.parse(field, |text| {
                let name = parse_name(text)?;
                ensure!(
                    !is_taken(&name),
                    "two steps of the group are named {name:?}"
                );
                Ok(name)
            });
        }
        let without_query = |text: &str| parse_name(text.split('?').next().unwrap_or(text));
        let name = self.document.parse(path, without_query)?;
        let numbered = (2..).map(|number| format!("{name}#{number}"));
        let mut names = [name.clone()].into_iter().chain(numbered);
        Ok(names.find(|name| !is_taken(name)).unwrap_or_default())
    }

    /// The template, and whether its value is a link.
    fn path(&self, text: &str) -> Result<(Template, bool)> {
        if text.starts_with('/') {
            let directory = self.defaults.url.path.trim_end_matches('/');
            let text = text.split('#').next().unwrap_or(text);
            return Ok((
                self.template(&format!("{directory}{text}"), Escape::Path)?,
                false,
            ));
        }
        ensure!(
            text.rfind("{{") == Some(0) && text.ends_with("}}"),
            "a path starts with a slash, or is one placeholder. The server is the command line's URL"
        );
        Ok((self.template(text, Escape::None)?, true))
    }

    /// A common header that needs a capture is sent from the step after that capture on.
    fn headers(&self, fields: &Fields) -> Result<Vec<(HeaderName, Template)>> {
        let mut headers = self.common_headers.clone();
        headers.retain(|(_, value)| self.check_captured(value).is_ok());
        for (name, field) in fields {
            let header = self.document.parse(field, |value| {
                let header = self.header(name, value)?;
                self.check_captured(&header.1).map(|()| header)
            });
            set_header(&mut headers, header?);
        }
        Ok(headers)
    }

    fn header(&self, name: &str, value: &str) -> Result<(HeaderName, Template)> {
        let parsed = HeaderName::try_from(name).ok();
        let name = parsed.with_context(|| format!("{name:?} is not the name of a header"))?;
        match name.as_str() {
            "host" => bail!("Host is the URL's, or that of -H on the command line"),
            name if CONNECTION_FIELDS.contains(&name) => {
                bail!("leave out the header {name}: the generator manages connections and lengths")
            }
            _ => Ok((name, self.unchecked_template(value.trim(), Escape::Header)?)),
        }
    }

    /// Adds the `Content-Type` of `json` or `form`, unless the step has one.
    fn body(
        &self,
        spanned: &Spanned<StepTable>,
        headers: &mut Vec<(HeaderName, Template)>,
    ) -> Result<Option<Template>> {
        let (document, table) = (self.document, spanned.get_ref());
        let stated = headers.iter().find(|(name, _)| name == CONTENT_TYPE);
        let escape =
            Escape::for_media_type(&stated.map_or(String::new(), |(_, value)| value.example()));
        let parse = |text: &str| self.template(text, escape);
        let (body, media_type) = match (&table.body, &table.body_file, &table.json, &table.form) {
            (None, None, None, None) => return Ok(None),
            (Some(field), None, None, None) => return document.parse(field, parse).map(Some),
            (None, Some(field), None, None) => {
                let read = |name: &str| Template::of_file(&document.named_file(name), parse);
                return document.parse(field, read).map(Some);
            }
            (None, None, Some(field), None) => {
                // A string is JSON text already, which lets a placeholder stand for a number.
                let text = field.get_ref().as_str().map(String::from);
                let text = text.unwrap_or_else(|| to_json(field.get_ref()).to_string());
                let body = self.template(&text, Escape::Json).and_then(|body| {
                    let parsed = serde_json::from_str::<serde::de::IgnoredAny>(&body.example());
                    parsed
                        .map(|_| body)
                        .context("it is not JSON (to send it anyway, use `body`)")
                });
                (
                    body.map_err(|reason| document.error(field, reason))?,
                    "application/json",
                )
            }
            (None, None, None, Some(fields)) => {
                (self.form(fields)?, "application/x-www-form-urlencoded")
            }
            _ => {
                let reason = "a step has only one of `body`, `body-file`, `json` and `form`";
                return Err(document.error(spanned, reason));
            }
        };
        // A group's `application/vnd.api+json` suits a JSON body, but not a form.
        let suits = escape == Escape::for_media_type(media_type);
        if !suits && !(table.headers.keys()).any(|name| name.eq_ignore_ascii_case("content-type")) {
            set_header(headers, (CONTENT_TYPE, Template::fixed(media_type.into())));
        }
        Ok(Some(body))
    }

    fn form(&self, fields: &Fields) -> Result<Template> {
        let (mut form, mut separator) = (Template::default(), "");
        for (name, field) in fields {
            for value in self.document.items(field)? {
                for (before, text) in [
                    (std::mem::replace(&mut separator, "&"), name),
                    ("=", &value),
                ] {
                    let part = self.template(text, Escape::FormField);
                    form.append(Template::fixed(before.into()));
                    form.append(part.map_err(|reason| self.document.error(field, reason))?);
                }
            }
        }
        Ok(form)
    }

    fn captures(&self, table: &StepTable) -> Result<Vec<Capture>> {
        let mut captures = Vec::new();
        for (name, spanned) in &table.capture {
            let capture = || {
                let is_word = name
                    .chars()
                    .all(|c| c.is_alphanumeric() || "_-".contains(c));
                ensure!(
                    is_word && !["", "seq", "random"].contains(&name.as_str()),
                    "a capture cannot be named {name:?}"
                );
                let variable = self.variables.partition_point(|other| other < name);
                Capture::parse(variable, spanned.get_ref())
            };
            captures.push(capture().map_err(|reason| self.document.error(spanned, reason))?);
        }
        Ok(captures)
    }

    fn template(&self, text: &str, place: Escape) -> Result<Template> {
        let template = self.unchecked_template(text, place)?;
        self.check_captured(&template).map(|()| template)
    }

    fn unchecked_template(&self, text: &str, place: Escape) -> Result<Template> {
        Template::parse_with_variables(text, place, self.table, Some(&self.variables))
    }

    fn check_captured(&self, template: &Template) -> Result<()> {
        match (template.variables()).find(|variable| !self.captured.contains(variable)) {
            Some(variable) => bail!(
                "{:?} is used before every visitor has captured it",
                self.variables[variable]
            ),
            None => Ok(()),
        }
    }
}

fn has_request_keys(table: &StepTable) -> bool {
    let fields = [
        &table.name,
        &table.method,
        &table.path,
        &table.body,
        &table.body_file,
        &table.json,
        &table.expect_status,
        &table.expect_body,
        &table.parallel,
    ];
    fields.iter().any(|field| field.is_some())
        || table.form.is_some()
        || table.headers.len() + table.expect_json.len() + table.capture.len() > 0
}

fn set_header(headers: &mut Vec<(HeaderName, Template)>, header: (HeaderName, Template)) {
    headers.retain(|(name, _)| *name != header.0);
    headers.push(header);
}

fn parse_method(text: &str) -> Result<Method> {
    let method = Method::from_str(&text.to_ascii_uppercase()).ok();
    (method.filter(|method| method != Method::CONNECT))
        .with_context(|| format!("a step cannot use the method {text:?}"))
}

fn parse_expected_text(text: &str) -> Result<String> {
    ensure!(
        !text.is_empty() && !text.contains("{{"),
        "`expect-body` takes plain text, with no placeholder"
    );
    Ok(text.into())
}

fn parse_weight(text: &str) -> Result<f64> {
    let weight = text.trim_end_matches('%').parse().ok();
    (weight.filter(|weight| *weight > 0.0 && *weight <= 1e12))
        .context("a weight is a number above 0")
}

fn parse_parallel(text: &str) -> Result<u32, String> {
    match parse_nonzero_count(text)? {
        count @ ..=MAX_PARALLEL => Ok(count),
        _ => Err(format!("`parallel` can be at most {MAX_PARALLEL}")),
    }
}

/// Reads `1s` or `500ms..2s`.
fn parse_think(text: &str) -> Result<RangeInclusive<Duration>, String> {
    let (low, high) = text.split_once("..").unwrap_or((text, text));
    match (parse_duration(low)?, parse_duration(high)?) {
        (low, high) if low <= high => Ok(low..=high),
        _ => Err(format!("{text:?} is not a range such as 500ms..2s")),
    }
}
