//! A browser's HAR file. The contents of its replies are passed over as it is read.

use std::io::Read;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::Value;

use super::entry::{Entry, Item};
use super::timestamp::Timestamp;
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
    let har: Har = serde_json::from_reader(reader).context(
        "it starts as JSON, but is neither a HAR file nor an access log with a time on each line",
    )?;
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
    let time = Timestamp::of_json(&exchange.started_date_time).ok_or(Skip::Unreadable)?;
    let [method, url] = ["method", "url"].map(|name| text(&request[name]).as_bytes());
    let mut entry = Entry::new(method, url)?;
    entry.time = Some(time);
    for header in request["headers"].as_array().into_iter().flatten() {
        // This also drops HTTP/2's `:path` and its like, which are no valid names.
        let [name, value] = ["name", "value"].map(|part| text(&header[part]).as_bytes());
        entry.add_header(name, value);
    }
    add_body(&mut entry, request);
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

/// HAR 1.2 lets a form stand as its `params`, in place of its `text`. Browsers leave out the
/// contents of uploaded files, and some leave out long bodies.
fn add_body(entry: &mut Entry, request: &Value) {
    let posted = &request["postData"];
    entry.default_content_type(text(&posted["mimeType"]).as_bytes());
    let params = posted["params"].as_array().map_or(&[][..], Vec::as_slice);
    let lacks_file =
        |param: &Value| !text(&param["fileName"]).is_empty() && text(&param["value"]).is_empty();
    let media_type = entry.content_type().unwrap_or_default();
    let body = match text(&posted["text"]) {
        "" if params.is_empty() => {
            let had_body = log::count(&request["bodySize"]).is_some_and(|size| size > 0);
            (!had_body).then(Vec::new)
        }
        body if posted["encoding"] == "base64" => STANDARD.decode(body).ok(),
        _ if params.iter().any(|param| param["value"] == "(binary)") => None,
        "" if params.iter().any(lacks_file) => None,
        "" if media_type.contains("x-www-form-urlencoded") => Some(url_encoded(params)),
        "" => multipart(params, media_type),
        body => Some(body.into()),
    };
    entry.lacks_body = body.is_none();
    entry.call.body = body.filter(|body| !body.is_empty()).map(Into::into);
}

fn url_encoded(params: &[Value]) -> Vec<u8> {
    let mut form = Vec::new();
    for param in params {
        for (part, end) in [("name", b'='), ("value", b'&')] {
            write_escaped(text(&param[part]), Escape::Form, &mut form);
            form.push(end);
        }
    }
    form.pop();
    form
}

/// RFC 7578, with the boundary that the request's `Content-Type` names.
fn multipart(params: &[Value], media_type: &str) -> Option<Vec<u8>> {
    let (_, boundary) = media_type.split_once("boundary=")?;
    let boundary = boundary.split(';').next()?.trim().trim_matches('"');
    let escaped = |name: &str| {
        name.replace('"', "%22")
            .replace('\r', "%0D")
            .replace('\n', "%0A")
    };
    let mut body = String::new();
    for param in params {
        let name = escaped(text(&param["name"]));
        body += &format!("--{boundary}\r\nContent-Disposition: form-data; name=\"{name}\"");
        if let Some(file) = param["fileName"].as_str() {
            body += &format!("; filename=\"{}\"", escaped(file));
        }
        if let Some(media_type) = param["contentType"].as_str() {
            body += &format!("\r\nContent-Type: {}", media_type.replace(['\r', '\n'], ""));
        }
        body += &format!("\r\n\r\n{}\r\n", text(&param["value"]));
    }
    Some(format!("{body}--{boundary}--\r\n").into())
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
