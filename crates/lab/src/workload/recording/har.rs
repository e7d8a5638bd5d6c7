//! A browser's HAR file. The contents of its replies are passed over as it is read.

use std::io::Read;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

use super::entry::{Entry, Item};
use super::{Parsed, log};
use crate::results::Skip;
use crate::workload::template::{Escape, write_escaped};

#[derive(Deserialize)]
struct Har {
    log: Log,
}

#[derive(Deserialize)]
struct Log {
    entries: Vec<Option<Exchange>>,
}

/// Loosely typed, so that one odd entry does not fail the file.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Exchange {
    started_date_time: Value,
    request: Value,
    response: Option<Response>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Response {
    status: Value,
    body_size: Value,
    content: Option<Content>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Content {
    size: Value,
}

pub fn items(reader: impl Read) -> Result<Vec<Item>> {
    let har: Har = serde_json::from_reader(reader)
        .context("it starts as JSON, but is neither a HAR file nor Highwater's access log")?;
    let item = |(at, exchange): (u64, Option<Exchange>)| {
        let exchange = exchange.unwrap_or_default();
        let [method, url] = ["method", "url"].map(|name| text(&exchange.request[name]));
        Item {
            at,
            text: format!("{method} {url}").into(),
            entry: entry(&exchange),
        }
    };
    Ok((1..).zip(har.log.entries).map(item).collect())
}

fn entry(exchange: &Exchange) -> Parsed {
    let request = &exchange.request;
    let time = log::timestamp(text(&exchange.started_date_time));
    let (time, is_coarse) = time.ok_or(Skip::Unreadable)?;
    let [method, url] = ["method", "url"].map(|name| text(&request[name]).as_bytes());
    let mut entry = Entry::new(method, url)?;
    (entry.time, entry.is_coarse) = (Some(time), is_coarse);
    for header in request["headers"].as_array().into_iter().flatten() {
        // This also drops HTTP/2's `:path` and its like, which are no valid names.
        let [name, value] = ["name", "value"].map(|part| text(&header[part]).as_bytes());
        entry.add_header(name, value);
    }
    entry.call.body = body(&request["postData"]).map(Into::into);
    if let Some(response) = &exchange.response {
        let status = log::count(&response.status);
        entry.status = status.and_then(|status| status.try_into().ok());
        let content = response.content.as_ref();
        let decoded = content.and_then(|content| log::count(&content.size));
        // Stand-in files do not compress, so the size on the wire is the better one.
        let on_the_wire = log::count(&response.body_size).filter(|size| *size > 0);
        entry.reply_bytes = on_the_wire.or(decoded);
    }
    Ok(entry)
}

/// HAR 1.2 lets a form stand as its `params`, in place of its `text`.
fn body(posted: &Value) -> Option<Vec<u8>> {
    let is_form = text(&posted["mimeType"]).contains("x-www-form-urlencoded");
    let params = posted["params"].as_array();
    let Some(params) = params.filter(|_| is_form && text(&posted["text"]).is_empty()) else {
        return posted["text"].as_str().map(Into::into);
    };
    let mut form = Vec::new();
    for param in params {
        for (part, end) in [("name", b'='), ("value", b'&')] {
            write_escaped(text(&param[part]), Escape::Form, &mut form);
            form.push(end);
        }
    }
    form.pop();
    Some(form)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
