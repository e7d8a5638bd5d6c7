//! The access log's two formats. Whatever a client sent stays inside its field, on one line.

use std::cell::RefCell;
use std::fmt;
use std::io::Write;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use highwater_http::{Known, RequestHead, Status};

use super::principal::{ClientCertificate, Principal};
use super::routes::RouteRow;
use crate::config::{LogFormat, credentials};

/// One request and its response.
pub struct LogEntry<'a> {
    pub peer: Option<IpAddr>,
    /// `None` if it could not be understood.
    pub request: Option<&'a RequestHead<'a>>,
    pub status: Status,
    pub body_bytes: u64,
    pub trace: &'a Trace,
}

/// What the pipeline has learnt about a request, for its later steps and for the access log.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    /// The route that the request was first given to.
    pub route: Option<RouteRow>,
    /// `None` for a request that is answered in the turn in which it arrived.
    pub arrived: Option<Instant>,
    /// Whether the server has verified the request's password.
    pub is_authenticated: bool,
    /// Of the request's connection. It counts only once the site has accepted it as `principal`.
    pub certificate: Option<Rc<ClientCertificate>>,
    pub principal: Option<Rc<Principal>>,
    /// Whether an authentication service has kept it from its page.
    pub is_turned_away: bool,
    /// Lines for the response: an authentication service's cookies, and the fields of an application
    /// that has redirected the request.
    pub carried_fields: Vec<u8>,
    /// The route's `max-body-size`, which the protocol holds the body to.
    pub max_body_bytes: Option<u64>,
    pub request_id: Option<u128>,
    pub backend: Option<Rc<str>>,
    pub backend_status: Option<Status>,
    /// Why the back end's queue refused it.
    pub refusal: Option<&'static str>,
    pub queue_wait: Option<Duration>,
    /// From the end of the wait to the response's head.
    pub backend_time: Option<Duration>,
}

impl Trace {
    /// The user whom the server or a service has verified, or else the subject of the client's
    /// certificate. An unverified name may be a secret: some APIs take their token there.
    pub fn user(&self, request: &RequestHead<'_>) -> Option<Vec<u8>> {
        if self.is_authenticated {
            return credentials(request, &mut Vec::new()).map(|(name, _)| name.to_vec());
        }
        let principal = self.principal.as_ref()?;
        (principal.user.clone()).or_else(|| principal.subject.clone().map(String::into_bytes))
    }

    /// Has the log show the back end of another request, which has decided this one's response.
    pub fn take_backend_of(&mut self, other: &mut Self) {
        (self.backend, self.backend_status) = (other.backend.take(), other.backend_status);
        (self.queue_wait, self.backend_time) = (other.queue_wait, other.backend_time);
        self.refusal = other.refusal;
    }

    /// For another request that the server makes on this client's behalf.
    pub fn of_same_client(&self) -> Self {
        Self {
            is_authenticated: self.is_authenticated,
            principal: self.principal.clone(),
            ..Self::default()
        }
    }
}

#[derive(Default)]
pub struct Formatter {
    /// The Combined form's time, and the second that it is for.
    stamp: RefCell<(u64, String)>,
}

impl Formatter {
    pub fn write(&self, format: LogFormat, entry: &LogEntry<'_>, out: &mut Vec<u8>) {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        match format {
            LogFormat::Combined => self.write_combined(entry, time, out),
            LogFormat::Json => write_json(entry, time, out),
        }
    }

    fn write_combined(&self, entry: &LogEntry<'_>, time: Duration, out: &mut Vec<u8>) {
        let (second, stamp) = &mut *self.stamp.borrow_mut();
        if std::mem::replace(second, time.as_secs()) != time.as_secs() {
            // From "Thu, 01 Jan 1970 00:00:00 GMT".
            let date = httpdate::fmt_http_date(SystemTime::UNIX_EPOCH + time);
            *stamp = format!(
                "{}/{}/{}:{} +0000",
                &date[5..7],
                &date[8..11],
                &date[12..16],
                &date[17..25]
            );
        }
        let _ = match entry.peer {
            Some(peer) => write!(out, "{} - ", peer.to_canonical()),
            None => write!(out, "- - "),
        };
        // The user has no quotes around it, so a space in it is escaped too.
        let user = entry.user();
        for (index, word) in user
            .as_deref()
            .unwrap_or(b"-")
            .split(|&byte| byte == b' ')
            .enumerate()
        {
            if index > 0 {
                out.extend_from_slice(b"\\x20");
            }
            write_escaped(word, out);
        }
        let _ = write!(out, " [{stamp}] \"");
        match entry.request {
            Some(request) => {
                for part in [
                    request.method_name.as_bytes(),
                    b" ",
                    request.target,
                    b" ",
                    request.version.as_str().as_bytes(),
                ] {
                    write_escaped(part, out);
                }
            }
            None => out.push(b'-'),
        }
        let _ = write!(out, "\" {} {}", entry.status.0, entry.body_bytes);
        for field in [Known::Referer, Known::UserAgent] {
            out.extend_from_slice(b" \"");
            write_escaped(entry.field(field).unwrap_or(b"-"), out);
            out.push(b'"');
        }
        entry.each_traced(|key, value| {
            let _ = write!(out, " {key}=");
            match value {
                Traced::Text(text) => {
                    out.push(b'"');
                    write_escaped(text.as_bytes(), out);
                    out.push(b'"');
                }
                Traced::Number(number) => drop(out.write_fmt(number)),
            }
        });
        out.push(b'\n');
    }
}

enum Traced<'a> {
    Text(&'a str),
    Number(fmt::Arguments<'a>),
}

impl LogEntry<'_> {
    fn user(&self) -> Option<Vec<u8>> {
        self.trace.user(self.request?)
    }

    /// Gives the name and value of all that a handler has added. Times are seconds.
    fn each_traced(&self, mut write: impl FnMut(&str, Traced<'_>)) {
        let trace = self.trace;
        if let Some(id) = trace.request_id {
            write("request_id", Traced::Text(&format!("{id:032x}")));
        }
        if let Some(backend) = &trace.backend {
            write("backend", Traced::Text(backend));
        }
        if let Some(Status(code)) = trace.backend_status {
            write("backend_status", Traced::Number(format_args!("{code}")));
        }
        if let Some(reason) = trace.refusal {
            write("refused", Traced::Text(reason));
        }
        for (key, time) in [
            ("queue_wait_s", trace.queue_wait),
            ("backend_time_s", trace.backend_time),
        ] {
            if let Some((whole, micros)) = time.map(|time| (time.as_secs(), time.subsec_micros())) {
                write(key, Traced::Number(format_args!("{whole}.{micros:06}")));
            }
        }
    }

    fn field(&self, known: Known) -> Option<&[u8]> {
        self.request?.fields.get(known)
    }
}

fn write_json(entry: &LogEntry<'_>, time: Duration, out: &mut Vec<u8>) {
    let time = humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + time);
    let _ = match entry.peer {
        Some(peer) => write!(
            out,
            "{{\"time\":\"{time}\",\"client\":\"{}\"",
            peer.to_canonical()
        ),
        None => write!(out, "{{\"time\":\"{time}\",\"client\":null"),
    };
    let request = entry.request;
    for (key, value) in [
        (
            "method",
            request.map(|request| request.method_name.as_bytes()),
        ),
        ("host", request.map(|request| request.host)),
        ("target", request.map(|request| request.target)),
        (
            "protocol",
            request.map(|request| request.version.as_str().as_bytes()),
        ),
        ("referer", entry.field(Known::Referer)),
        ("user_agent", entry.field(Known::UserAgent)),
    ] {
        let _ = write!(out, ",\"{key}\":");
        match value {
            Some(bytes) => write_json_string(bytes, out),
            None => out.extend_from_slice(b"null"),
        }
    }
    let _ = write!(
        out,
        ",\"status\":{},\"bytes\":{}",
        entry.status.0, entry.body_bytes
    );
    let took = entry
        .trace
        .arrived
        .unwrap_or_else(highwater_io::now)
        .elapsed();
    let _ = write!(
        out,
        ",\"duration_s\":{}.{:06}",
        took.as_secs(),
        took.subsec_micros()
    );
    if let Some(row) = entry.trace.route.as_ref().map(RouteRow::get) {
        for (key, name) in [(",\"site\":", &row.site), (",\"route\":", &row.route)] {
            out.extend_from_slice(key.as_bytes());
            write_json_string(name.as_bytes(), out);
        }
    }
    if let Some(user) = entry.user() {
        out.extend_from_slice(b",\"user\":");
        write_json_string(&user, out);
    }
    entry.each_traced(|key, value| {
        let _ = write!(out, ",\"{key}\":");
        match value {
            Traced::Text(text) => write_json_string(text.as_bytes(), out),
            Traced::Number(number) => drop(out.write_fmt(number)),
        }
    });
    out.extend_from_slice(b"}\n");
}

/// As nginx does: `\xHH` for a quote, a backslash, and all but printable ASCII.
fn write_escaped(bytes: &[u8], out: &mut Vec<u8>) {
    for &byte in bytes {
        if matches!(byte, b' '..=b'~') && byte != b'"' && byte != b'\\' {
            out.push(byte);
        } else {
            let _ = write!(out, "\\x{byte:02X}");
        }
    }
}

/// JSON has no form for a byte that is not UTF-8, so it is written as `%HH`, which in a target
/// means the same. Unlike `serde_json`, this also escapes the controls above ASCII.
fn write_json_string(bytes: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if character.is_control() || matches!(character, '"' | '\\' | '\u{2028}' | '\u{2029}') {
                let _ = write!(out, "\\u{:04x}", u32::from(character));
            } else {
                out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(out, "%{byte:02X}");
        }
    }
    out.push(b'"');
}
