//! A browser's HAR file. The contents of its replies are passed over as it is read.

use std::io::Read;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::CONTENT_TYPE;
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
    let media_type = entry.content_type().unwrap_or_default().to_owned();
    let is_multipart = media_type.starts_with("multipart/");
    let len = recorded_len(request);
    let body = match text(&posted["text"]) {
        "" if params.is_empty() => (len == 0).then(Vec::new),
        body if posted["encoding"] == "base64" => STANDARD.decode(body).ok(),
        _ if params.iter().any(|param| param["value"] == "(binary)") => None,
        "" if params.iter().any(lacks_file) => None,
        "" if media_type.contains("x-www-form-urlencoded") => Some(url_encoded(params)),
        "" if is_multipart => Some(multipart(params, &boundary(entry, &media_type))),
        "" => None,
        body if is_multipart && (body.len() as u64) < len => None,
        body if is_multipart && body.len() as u64 != len && has_empty_file(body) => None,
        body => Some(body.into()),
    };
    entry.lacks_body = body.is_none();
    entry.call.body = body.filter(|body| !body.is_empty()).map(Into::into);
}

/// The length of the body that was sent. A browser that leaves a body out may give its size as 0.
fn recorded_len(request: &Value) -> u64 {
    let headers = request["headers"].as_array().into_iter().flatten();
    let declared = headers
        .filter(|header| text(&header["name"]).eq_ignore_ascii_case("content-length"))
        .filter(|_| !matches!(text(&request["method"]), "GET" | "HEAD"))
        .find_map(|header| log::count(&header["value"]));
    declared.or(log::count(&request["bodySize"])).unwrap_or(0)
}

/// Whether a part of this multipart form names a file and holds no bytes.
fn has_empty_file(form: &str) -> bool {
    let mut files = form
        .split("filename=\"")
        .skip(1)
        .filter(|rest| !rest.starts_with('"'));
    files.any(|rest| {
        rest.split_once("\r\n\r\n")
            .is_some_and(|(_, content)| content.starts_with("\r\n--"))
    })
}

/// The boundary that the request's `Content-Type` names. One is added to it if it names none.
fn boundary(entry: &mut Entry, media_type: &str) -> String {
    if let Some((_, rest)) = media_type.split_once("boundary=") {
        let boundary = rest.split(';').next().unwrap_or(rest);
        return boundary.trim().trim_matches('"').into();
    }
    let boundary = "highwater-lab-4f9c2b7e61d8a053";
    entry.call.headers.retain(|(name, _)| name != CONTENT_TYPE);
    entry.default_content_type(format!("{media_type}; boundary={boundary}").as_bytes());
    boundary.into()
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

/// RFC 7578.
fn multipart(params: &[Value], boundary: &str) -> Vec<u8> {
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
    format!("{body}--{boundary}--\r\n").into()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
