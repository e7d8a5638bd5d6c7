//! A line of an access log: in the Common or Combined format, in JSON, or from an AWS load balancer.

use serde_json::Value;

use super::Parsed;
use super::entry::{Entry, Item, host_of};
use super::lines::Line;
use super::timestamp::Timestamp;
use crate::results::Skip;

// The keys of a JSON log, in order of preference: Highwater's and Caddy's, then the names that
// nginx's variables are commonly logged under.
const TIME_KEYS: &[&str] = &[
    "ts",
    "msec",
    "time",
    "time_iso8601",
    "time_local",
    "timestamp",
    "@timestamp",
];
const METHOD_KEYS: &[&str] = &["method", "request_method", "http_method"];
const TARGET_KEYS: &[&str] = &["target", "request_uri", "url"];
/// In nginx these lack the query.
const PATH_KEYS: &[&str] = &["uri", "path"];
const QUERY_KEYS: &[&str] = &["args", "query_string", "query"];
const HOST_KEYS: &[&str] = &["host", "http_host", "vhost", "server_name"];
const SIZE_KEYS: &[&str] = &["bytes", "size", "body_bytes_sent", "bytes_sent"];

pub fn item(line: Line) -> Item {
    Item {
        at: line.number,
        entry: if line.is_broken {
            Err(Skip::Unreadable)
        } else {
            parse(&line.text)
        },
        text: line.text,
    }
}

pub fn is_record(line: &[u8]) -> bool {
    !matches!(parse(line), Err(Skip::Unreadable))
}

/// A whole number, also where a program has written it as `"200"` or `200.0`.
pub fn count(value: &Value) -> Option<u64> {
    let number = (value.as_f64()).or_else(|| value.as_str()?.trim().parse().ok())?;
    (number >= 0.0 && number.fract() == 0.0).then_some(number as u64)
}

fn parse(line: &[u8]) -> Parsed {
    if line.starts_with(b"{") {
        return json(line);
    }
    match common(line) {
        Err(Skip::Unreadable) => load_balancer(line),
        parsed => parsed,
    }
}

fn json(line: &[u8]) -> Parsed {
    let record = serde_json::from_str::<Value>(&String::from_utf8_lossy(line));
    let record = record.map_err(|_| Skip::Unreadable)?;
    let time = TIME_KEYS
        .iter()
        .find_map(|key| Timestamp::of_json(&record[key]));
    let time = time.ok_or(Skip::Unreadable)?;
    // Caddy's `request` is an object, and nginx's is the request line.
    let request = &record["request"];
    let text = |keys: &[&str]| {
        let values = keys.iter().flat_map(|key| [&request[key], &record[key]]);
        values
            .filter_map(Value::as_str)
            .find(|text| !["", "-"].contains(text))
    };
    let entry = match (text(METHOD_KEYS), text(TARGET_KEYS), request.as_str()) {
        (Some(method), Some(target), _) => Entry::new(method.as_bytes(), target.as_bytes()),
        (Some(method), None, Some(target)) if target.starts_with('/') => {
            Entry::new(method.as_bytes(), target.as_bytes())
        }
        (_, _, Some(line)) => request_line(line.as_bytes()),
        (Some(method), None, None) => {
            let path = text(PATH_KEYS).ok_or(Skip::BadRequest)?;
            let query = text(QUERY_KEYS).filter(|_| !path.contains('?'));
            let target = query.map_or(path.into(), |query| format!("{path}?{query}"));
            Entry::new(method.as_bytes(), target.as_bytes())
        }
        (None, _, None) => Err(Skip::BadRequest),
    }?;
    Ok(Entry {
        time: Some(time),
        status: count(&record["status"]).and_then(|status| status.try_into().ok()),
        reply_bytes: SIZE_KEYS.iter().find_map(|key| count(&record[key])),
        host: entry.host.or(text(HOST_KEYS).map(host_of)),
        ..entry
    })
}

/// Whatever stands before the time and after the size is passed over, so the many variants that
/// add a field there read too.
fn common(line: &[u8]) -> Parsed {
    let end = memchr::memmem::find(line, b"] \"").ok_or(Skip::Unreadable)?;
    let start = memchr::memrchr(b'[', &line[..end]).ok_or(Skip::Unreadable)?;
    let time = Timestamp::parse(&line[start + 1..end]).ok_or(Skip::Unreadable)?;
    let (request, rest) = unquote(&line[end + 3..]).ok_or(Skip::Unreadable)?;
    let entry = request_line(&request)?;

    let rest = String::from_utf8_lossy(rest);
    let mut fields = rest.split_ascii_whitespace();
    Ok(Entry {
        time: Some(time),
        status: fields.next().and_then(|status| status.parse().ok()),
        reply_bytes: fields.next().and_then(|size| size.parse().ok()),
        host: entry.host.or_else(|| virtual_host(&line[..start])),
        ..entry
    })
}

/// Apache's `vhost_combined` has the site before the client's address, identity and user.
fn virtual_host(before_time: &[u8]) -> Option<String> {
    let mut fields = str::from_utf8(before_time).ok()?.split_ascii_whitespace();
    let (site, client, _identity, _user) = (
        fields.next()?,
        fields.next()?,
        fields.next()?,
        fields.next()?,
    );
    let is_address = |text: &str| {
        text.trim_end_matches(',')
            .parse::<std::net::IpAddr>()
            .is_ok()
    };
    (is_address(client) && !is_address(site)).then(|| host_of(site))
}

/// An Application Load Balancer's line, or a Classic one's, which lacks the first field.
fn load_balancer(line: &[u8]) -> Parsed {
    let end = memchr::memmem::find(line, b" \"").ok_or(Skip::Unreadable)?;
    let before = str::from_utf8(&line[..end]).map_err(|_| Skip::Unreadable)?;
    let fields: Vec<_> = before.split_ascii_whitespace().collect();
    // Between the time and the status: the balancer, two addresses and three durations.
    let [
        ..,
        time,
        _,
        _,
        _,
        _,
        _,
        _,
        status,
        _target_status,
        _received,
        sent,
    ] = fields[..]
    else {
        return Err(Skip::Unreadable);
    };
    let time = Timestamp::parse(time.as_bytes()).ok_or(Skip::Unreadable)?;
    let (request, _) = unquote(&line[end + 2..]).ok_or(Skip::Unreadable)?;
    Ok(Entry {
        time: Some(time),
        status: status.parse().ok(),
        reply_bytes: sent.parse().ok(),
        ..request_line(&request)?
    })
}

fn request_line(line: &[u8]) -> Parsed {
    let space = memchr::memchr(b' ', line).ok_or(Skip::BadRequest)?;
    let (method, rest) = line.split_at(space);
    let version = memchr::memmem::rfind(rest, b" HTTP/");
    Entry::new(method, rest[..version.unwrap_or(rest.len())].trim_ascii())
}

/// Undoes the escapes of Apache and nginx up to the closing quote, and gives what follows that.
fn unquote(mut rest: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let hex = |digit: &u8| char::from(*digit).to_digit(16).map(|value| value as u8);
    let mut text = Vec::new();
    loop {
        let (byte, length) = match rest {
            // Old servers did not escape a quote, so one counts only where the field can end.
            [b'"'] | [b'"', b' ', b'0'..=b'9' | b'-' | b'"', ..] => {
                return Some((text, &rest[1..]));
            }
            [b'\\', b'x', high, low, ..] => match hex(high).zip(hex(low)) {
                Some((high, low)) => (high << 4 | low, 4),
                None => (b'\\', 1),
            },
            [b'\\', byte @ (b'"' | b'\\'), ..] => (*byte, 2),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [byte, ..] => (*byte, 1),
            [] => return None,
        };
        text.push(byte);
        rest = &rest[length..];
    }
}
