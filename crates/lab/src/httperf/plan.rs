//! What httperf's flags ask for, checked.

use std::fs;
use std::str::FromStr;
use std::time::Duration;

use super::flags::{Flags, Parsed};
use super::logs::{self, Burst};
use super::requests::Uris;

/// Bounds the memory of one burst.
const MAX_BURST_LENGTH: u64 = 10_000;

pub struct Plan {
    pub server: String,
    pub port: u16,
    /// The name to give in TLS handshakes, or `None` for plain HTTP.
    pub tls_name: Option<String>,
    pub ssl_reuse: bool,
    pub hog: bool,
    pub close_with_reset: bool,
    pub send_buffer: Option<usize>,
    pub recv_buffer: Option<usize>,
    /// How long to wait for any progress. `None` is for ever.
    pub timeout: Option<Duration>,
    pub think_timeout: Duration,
    pub period: Period,
    pub client: (u64, u64),
    /// How many connections or sessions to start.
    pub count: u64,
    pub script: Script,
    pub sessions: Option<Sessions>,
    pub uris: Uris,
    pub method: String,
    pub version: &'static str,
    /// The field lines that every request has.
    pub fields: Vec<u8>,
    pub verbosity: usize,
}

/// The time between two starts, in seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Period {
    /// Each starts when the one before has ended.
    Sequential,
    Fixed(f64),
    Uniform(f64, f64),
    Exponential(f64),
}

/// The requests of one connection or session.
pub enum Script {
    Regular {
        calls: u64,
        burst_length: u64,
    },
    /// The sessions of `--wsesslog`, used round-robin.
    Logged(Vec<Vec<Burst>>),
}

pub struct Sessions {
    pub think: Duration,
    pub cookies: bool,
    pub failure_status: Option<u16>,
    pub max_connections: usize,
    pub max_piped_calls: usize,
}

impl Plan {
    pub fn new(flags: &Flags) -> Parsed<Self> {
        flags.check_combinations()?;
        let server = flags.text("server").unwrap_or("localhost");
        let ssl = flags.has("ssl");
        let client = flags.get("client", client)?.unwrap_or((0, 1));
        let version = flags.get("http-version", version)?.unwrap_or("1.1");
        let (count, script, think) = workload(flags)?;
        Ok(Self {
            server: server.into(),
            port: flags
                .get("port", number)?
                .unwrap_or(if ssl { 443 } else { 80 }),
            tls_name: ssl.then(|| tls_name(flags.text("server-name").unwrap_or(server))),
            ssl_reuse: !flags.has("ssl-no-reuse"),
            hog: flags.has("hog"),
            close_with_reset: flags.has("close-with-reset"),
            send_buffer: flags.get("send-buffer", positive)?,
            recv_buffer: flags.get("recv-buffer", positive)?,
            timeout: flags
                .get("timeout", logs::seconds)?
                .filter(|timeout| !timeout.is_zero()),
            think_timeout: flags
                .get("think-timeout", logs::seconds)?
                .unwrap_or_default(),
            period: match flags
                .0
                .iter()
                .rfind(|flag| matches!(flag.0, "rate" | "period"))
            {
                Some(("rate", _)) => flags.get("rate", rate)?,
                _ => flags.get("period", period)?,
            }
            .unwrap_or(Period::Sequential),
            client,
            count,
            script,
            sessions: think.map(|think| sessions(flags, think)).transpose()?,
            uris: uris(flags, client)?,
            method: flags
                .get("method", |text| logs::method(text.as_bytes()))?
                .unwrap_or("GET".into()),
            version,
            fields: fields(flags, server, version)?,
            verbosity: flags.0.iter().filter(|flag| flag.0 == "verbose").count(),
        })
    }
}

/// How many to start, what each asks, and the think time if they are sessions.
fn workload(flags: &Flags) -> Parsed<(u64, Script, Option<Duration>)> {
    let burst_length = flags.get("burst-length", |text| match positive(text)? {
        length @ ..=MAX_BURST_LENGTH => Ok(length),
        _ => Err(format!("the most is {MAX_BURST_LENGTH}")),
    })?;
    let regular = |calls| Script::Regular {
        calls,
        burst_length: burst_length.unwrap_or(1),
    };
    let logged = flags.get("wsesslog", |text| {
        let [count, think, path] = parts(text, "SESSIONS,THINK_SECONDS,FILE")?;
        let sessions = read(path, logs::parse_sessions)?;
        Ok((
            positive(count)?,
            Script::Logged(sessions),
            Some(logs::seconds(think)?),
        ))
    })?;
    let sessions = flags.get("wsess", |text| {
        let [count, calls, think] = parts(text, "SESSIONS,CALLS,THINK_SECONDS")?;
        Ok((
            positive(count)?,
            regular(positive(calls)?),
            Some(logs::seconds(think)?),
        ))
    })?;
    let count = flags.get("num-conns", positive)?.unwrap_or(1);
    let calls = flags.get("num-calls", number)?.unwrap_or(1);
    Ok(logged.or(sessions).unwrap_or((count, regular(calls), None)))
}

fn sessions(flags: &Flags, think: Duration) -> Parsed<Sessions> {
    Ok(Sessions {
        think,
        cookies: flags.has("session-cookies"),
        failure_status: flags.get("failure-status", number)?,
        max_connections: flags.get("max-connections", positive)?.unwrap_or(4),
        max_piped_calls: flags.get("max-piped-calls", positive)?.unwrap_or(32),
    })
}

fn uris(flags: &Flags, client: (u64, u64)) -> Parsed<Uris> {
    let uri = flags.get("uri", |text| logs::uri(text.as_bytes()))?;
    let uri = uri.unwrap_or(b"/".into());
    let log = flags.get("wlog", |text| match parts(text, "y|n,FILE")? {
        [wrap @ ("y" | "Y" | "n" | "N"), path] => Ok(Uris::log(
            read(path, logs::parse_uris)?,
            wrap.eq_ignore_ascii_case("y"),
        )),
        [other, _] => Err(format!("`{other}` is neither y nor n")),
    })?;
    let set = flags.get("wset", |text| {
        let [files, share] = parts(text, "FILES,SHARE_OF_NEW_URIS")?;
        match share.parse() {
            Ok(share @ 0.0..=1.0) => Ok(Uris::set(&uri, positive(files)?, share, client)),
            _ => Err(format!("`{share}` is not a share from 0 to 1")),
        }
    })?;
    Ok(log.or(set).unwrap_or(Uris::Fixed(uri)))
}

/// A host as it stands in a Host field, without its port.
fn tls_name(host: &str) -> String {
    let authority = host.parse::<http::uri::Authority>();
    authority
        .as_ref()
        .map_or(host, |authority| authority.host())
        .trim_matches(['[', ']'])
        .into()
}

fn fields(flags: &Flags, server: &str, version: &str) -> Parsed<Vec<u8>> {
    let host = match flags.text("server-name") {
        Some(name) => name.into(),
        None if server.parse::<std::net::Ipv6Addr>().is_ok() => format!("[{server}]"),
        None => server.to_owned(),
    };
    if host.is_empty() || host.contains(|c: char| !c.is_ascii_graphic() || c == '/') {
        return Err(format!(
            "`{}` is not a host name (give the port with --port, and the path with --uri)",
            host.escape_debug()
        ));
    }
    let added = flags.get("add-header", added_fields)?.unwrap_or_default();
    let mut fields = b"User-Agent: httperf/0.9.0\r\n".to_vec();
    if version == "1.0" {
        fields.extend(b"Connection: keep-alive\r\n");
    }
    if !flags.has("no-host-hdr") {
        fields.extend(format!("Host: {host}\r\n").bytes());
    }
    Ok([fields, added].concat())
}

/// Expands the escapes of `--add-header`, and ends its last line if the user did not.
fn added_fields(text: &str) -> Parsed<Vec<u8>> {
    let (mut fields, mut rest) = (Vec::new(), text.as_bytes());
    while let Some(&byte) = rest.split_off_first() {
        if byte != b'\\' {
            fields.push(byte);
            continue;
        }
        let digits = rest
            .iter()
            .take(3)
            .take_while(|byte| matches!(byte, b'0'..=b'7'))
            .count();
        let (escape, after) = rest
            .split_at_checked(digits.max(1))
            .ok_or("it ends in a backslash")?;
        match escape {
            b"n" => fields.extend(b"\r\n"),
            b"r" => fields.push(b'\r'),
            b"a" => fields.push(b'\n'),
            b"\\" => fields.push(b'\\'),
            _ => {
                let octal = u8::from_str_radix(&String::from_utf8_lossy(escape), 8);
                fields.push(
                    octal.map_err(|_| format!("\\{} is not an escape", escape.escape_ascii()))?,
                );
            }
        }
        rest = after;
    }
    if fields.last().is_some_and(|&last| last != b'\n') {
        fields.extend(b"\r\n");
    }
    Ok(fields)
}

fn rate(text: &str) -> Parsed<Period> {
    match text.parse() {
        Ok(0.0) => Ok(Period::Sequential),
        Ok(rate @ 1e-7..=1e9) => Ok(Period::Fixed(1.0 / rate)),
        _ => Err(format!("`{text}` is not a number of starts a second")),
    }
}

fn period(text: &str) -> Parsed<Period> {
    let seconds = |text| logs::seconds(text).map(|time| time.as_secs_f64());
    let period = if let Some(range) = text.strip_prefix('u') {
        let [least, most] = parts(range, "uLEAST,MAX_COOKIES")?.map(seconds);
        match (least?, most?) {
            (least, most) if least > most => {
                return Err("the interval ends before it begins".into());
            }
            (least, most) => Period::Uniform(least, most),
        }
    } else if let Some(mean) = text.strip_prefix('e') {
        Period::Exponential(seconds(mean)?)
    } else {
        Period::Fixed(seconds(text.strip_prefix('d').unwrap_or(text))?)
    };
    Ok(match period {
        Period::Fixed(0.0) | Period::Exponential(0.0) | Period::Uniform(_, 0.0) => {
            Period::Sequential
        }
        period => period,
    })
}

fn client(text: &str) -> Parsed<(u64, u64)> {
    let (index, count) = text.split_once('/').ok_or("write it as I/N")?;
    match (number::<u32>(index)?, number::<u32>(count)?) {
        (index, count) if index < count => Ok((index.into(), count.into())),
        _ => Err(format!("in {text}, I must be from 0 to N-1")),
    }
}

fn version(text: &str) -> Parsed<&'static str> {
    ["1.0", "1.1"]
        .into_iter()
        .find(|known| *known == text)
        .ok_or(format!("`{text}` is neither 1.0 nor 1.1"))
}

fn read<T>(path: &str, parse: fn(&[u8]) -> Parsed<T>) -> Parsed<T> {
    let file = fs::read(path).map_err(|error| format!("cannot read {path}: {error}"))?;
    parse(&file).map_err(|error| format!("{path}: {error}"))
}

/// Splits at commas. The last part, which can be a path, may hold more of them.
fn parts<'a, const N: usize>(text: &'a str, form: &str) -> Parsed<[&'a str; N]> {
    text.splitn(N, ',')
        .collect::<Vec<_>>()
        .try_into()
        .map_err(|_| format!("write it as {form}"))
}

fn number<T: FromStr>(text: &str) -> Parsed<T> {
    text.trim()
        .parse()
        .map_err(|_| format!("`{text}` is not a whole number in range"))
}

fn positive<T: FromStr + Default + PartialEq>(text: &str) -> Parsed<T> {
    Some(number(text)?)
        .filter(|number| *number != T::default())
        .ok_or("it must be at least 1".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_take_every_form() {
        assert_eq!(rate("0"), Ok(Period::Sequential));
        assert_eq!(rate("4"), Ok(Period::Fixed(0.25)));
        assert_eq!(period("0.25"), Ok(Period::Fixed(0.25)));
        assert_eq!(period("d0.25"), Ok(Period::Fixed(0.25)));
        assert_eq!(period("e1e-3"), Ok(Period::Exponential(0.001)));
        assert_eq!(period("u0,1"), Ok(Period::Uniform(0.0, 1.0)));
        assert_eq!(period("e0"), Ok(Period::Sequential));
        assert!(
            ["u2,1", "u1", "x1", "nan", "-1", ""]
                .map(period)
                .iter()
                .all(Result::is_err)
        );
    }

    #[test]
    fn added_headers_expand_their_escapes() {
        assert_eq!(
            added_fields(r"A: \101\\\nB: c\r\a").unwrap(),
            b"A: A\\\r\nB: c\r\n"
        );
        assert_eq!(added_fields("A: b").unwrap(), b"A: b\r\n");
        assert!(
            [r"A: \q", r"A: \", r"A: \777"]
                .map(added_fields)
                .iter()
                .all(Result::is_err)
        );
    }
}
