//! A line of an access log: in the Common or Combined format, or in Highwater's JSON.

use std::time::{Duration, UNIX_EPOCH};

use serde::Deserialize;
use serde_json::Value;

use super::Parsed;
use super::entry::{Entry, Item, host_of};
use super::lines::Line;
use crate::results::Skip;

const MONTHS: [&str; 12] = [
    "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec",
];

#[derive(Deserialize)]
struct Record {
    time: String,
    method: Option<String>,
    host: Option<String>,
    target: Option<String>,
    #[serde(default)]
    status: Value,
    #[serde(default)]
    bytes: Value,
}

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

/// Reads RFC 3339, as the time since 1970 and whether it names only the second.
pub fn timestamp(text: &str) -> Option<(Duration, bool)> {
    let zone_at = 19
        + text
            .get(19..)?
            .find(['Z', 'z', '+', '-'])
            .unwrap_or(text.len() - 19);
    let (local, zone) = text.split_at(zone_at);
    let time = humantime::parse_rfc3339_weak(local).ok()?;
    let time = time.duration_since(UNIX_EPOCH).ok()?;
    let offset = || {
        let digits: u32 = zone[1..].replace(':', "").parse().ok()?;
        let minutes = match zone.len() {
            ..=3 => digits * 60,
            _ => digits / 100 * 60 + digits % 100,
        };
        Some(Duration::from_secs(u64::from(minutes) * 60))
    };
    let time = match zone.bytes().next() {
        Some(b'+') => time.checked_sub(offset()?)?,
        Some(b'-') => time + offset()?,
        _ => time,
    };
    Some((time, !local.contains('.')))
}

/// A whole number, also where a program has written it as `"200"` or `200.0`.
pub fn count(value: &Value) -> Option<u64> {
    let number = (value.as_f64()).or_else(|| value.as_str()?.trim().parse().ok())?;
    (number >= 0.0 && number.fract() == 0.0).then_some(number as u64)
}

fn parse(line: &[u8]) -> Parsed {
    if line.starts_with(b"{") {
        json(line)
    } else {
        common(line)
    }
}

fn json(line: &[u8]) -> Parsed {
    let record = serde_json::from_str::<Record>(&String::from_utf8_lossy(line));
    let record = record.map_err(|_| Skip::Unreadable)?;
    let (time, is_coarse) = timestamp(&record.time).ok_or(Skip::Unreadable)?;
    let (method, target) = record.method.zip(record.target).ok_or(Skip::BadRequest)?;
    let entry = Entry::new(method.as_bytes(), target.as_bytes())?;
    Ok(Entry {
        time: Some(time),
        is_coarse,
        status: count(&record.status).and_then(|status| status.try_into().ok()),
        reply_bytes: count(&record.bytes),
        host: entry.host.or(record.host.as_deref().map(host_of)),
        ..entry
    })
}

/// Whatever stands before the time and after the size is passed over, so the many variants that
/// add a field there read too.
fn common(line: &[u8]) -> Parsed {
    let end = memchr::memmem::find(line, b"] \"").ok_or(Skip::Unreadable)?;
    let start = memchr::memrchr(b'[', &line[..end]).ok_or(Skip::Unreadable)?;
    let stamp = str::from_utf8(&line[start + 1..end]).ok();
    let time = stamp.and_then(|stamp| common_time(stamp).or_else(|| timestamp(stamp)));
    let (time, is_coarse) = time.ok_or(Skip::Unreadable)?;
    let (request, rest) = unquote(&line[end + 3..]).ok_or(Skip::Unreadable)?;

    let space = memchr::memchr(b' ', &request).ok_or(Skip::BadRequest)?;
    let (method, rest_of_request) = request.split_at(space);
    let version = memchr::memmem::rfind(rest_of_request, b" HTTP/");
    let url = rest_of_request[..version.unwrap_or(rest_of_request.len())].trim_ascii();
    let entry = Entry::new(method, url)?;

    let rest = String::from_utf8_lossy(rest);
    let mut fields = rest.split_ascii_whitespace();
    Ok(Entry {
        time: Some(time),
        is_coarse,
        status: fields.next().and_then(|status| status.parse().ok()),
        reply_bytes: fields.next().and_then(|size| size.parse().ok()),
        ..entry
    })
}

/// Reads `09/Mar/2026:14:02:11 +0000`.
fn common_time(text: &str) -> Option<(Duration, bool)> {
    let (day, rest) = text.split_once('/')?;
    let (month, rest) = rest.split_once('/')?;
    let (year, clock) = rest.split_once(':')?;
    let is_month = |name: &&str| name.eq_ignore_ascii_case(month);
    let (month, clock) = (
        MONTHS.iter().position(is_month)? + 1,
        clock.replace(' ', ""),
    );
    timestamp(&format!("{year}-{month:02}-{day:0>2}T{clock}"))
}

/// Undoes the escapes of Apache and nginx up to the closing quote, and gives what follows that.
fn unquote(mut rest: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let hex = |digit: &u8| char::from(*digit).to_digit(16).map(|value| value as u8);
    let mut text = Vec::new();
    loop {
        let (byte, length) = match rest {
            // Old servers did not escape a quote, so one counts only where the field can end.
            [b'"'] | [b'"', b' ', b'0'..=b'9' | b'-', ..] => return Some((text, &rest[1..])),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_zone_gives_the_same_time() {
        let expected = timestamp("2024-05-01T12:00:00Z").unwrap();
        for local in [
            "13:00:00+01",
            "13:00:00+0100",
            "13:30:00+01:30",
            "07:00:00-05",
        ] {
            assert_eq!(timestamp(&format!("2024-05-01T{local}")), Some(expected));
        }
    }
}
