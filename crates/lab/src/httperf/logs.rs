//! The files of `--wlog` and `--wsesslog`. Whatever they hold, a request made from them has
//! exactly one request line.

use std::time::Duration;

/// A request that a file asks for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Call {
    pub uri: Vec<u8>,
    pub method: Option<String>,
    pub contents: Option<Vec<u8>>,
}

/// A first call, then the calls that follow its reply together, then a pause.
#[derive(Clone, Debug, PartialEq)]
pub struct Burst {
    pub calls: Vec<Call>,
    pub think: Option<Duration>,
}

/// Reads a `--wlog` file: URIs between NUL bytes or, if it has none, one on each line.
pub fn parse_uris(file: &[u8]) -> Result<Vec<Vec<u8>>, String> {
    let file = decoded(file)?;
    let separators: &[u8] = if file.contains(&0) { b"\0" } else { b"\r\n" };
    let entries = file
        .split(|byte| separators.contains(byte))
        .map(<[u8]>::trim_ascii);
    let uris = entries
        .filter(|entry| !entry.is_empty())
        .enumerate()
        .map(|(index, entry)| uri(entry).map_err(|error| format!("entry {}: {error}", index + 1)))
        .collect::<Result<Vec<_>, _>>()?;
    if uris.is_empty() {
        return Err("it holds no URI".into());
    }
    Ok(uris)
}

/// Reads a `--wsesslog` file into sessions, none of them empty.
pub fn parse_sessions(file: &[u8]) -> Result<Vec<Vec<Burst>>, String> {
    let file = decoded(file)?;
    let mut lines = lines(&file).zip(1..);
    let mut sessions: Vec<Vec<Burst>> = vec![Vec::new()];
    while let Some((line, number)) = lines.next() {
        match line.trim_ascii_start() {
            [] => sessions.push(Vec::new()),
            [b'#', ..] => {}
            _ => {
                let session = sessions.last_mut().expect("there is always a last session");
                add_line(session, line, &mut lines.by_ref().map(|(line, _)| line))
                    .map_err(|error| format!("line {number}: {error}"))?;
            }
        }
    }
    sessions.retain(|session| !session.is_empty());
    if sessions.is_empty() {
        return Err("it holds no session".into());
    }
    Ok(sessions)
}

pub fn uri(text: &[u8]) -> Result<Vec<u8>, String> {
    let shown = || text[..text.len().min(60)].escape_ascii();
    if text
        .iter()
        .any(|byte| *byte == b' ' || byte.is_ascii_control())
    {
        return Err(format!(
            "`{}` has a space or a control character (write a space as %20)",
            shown()
        ));
    }
    if !text.starts_with(b"/") && text != b"*" && !text.contains(&b':') {
        return Err(format!("`{}` is not a URI (begin it with /)", shown()));
    }
    Ok(text.to_vec())
}

pub fn method(text: &[u8]) -> Result<String, String> {
    match http::Method::from_bytes(text) {
        Ok(method) => Ok(method.to_string()),
        Err(_) => Err(format!("`{}` is not a method", text.escape_ascii())),
    }
}

/// Reads httperf's form of a time, which is a bare number of seconds.
pub fn seconds(text: &str) -> Result<Duration, String> {
    const YEAR_S: f64 = 365.0 * 86_400.0;
    match text.parse() {
        Ok(seconds @ 0.0..=YEAR_S) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err(format!(
            "`{}` is not a number of seconds, such as 2.5",
            text.escape_debug()
        )),
    }
}

fn decoded(file: &[u8]) -> Result<Vec<u8>, String> {
    crate::text::read_bytes(file).map_err(|error| error.to_string())
}

fn lines(file: &[u8]) -> impl Iterator<Item = &[u8]> {
    let end = if file.contains(&b'\n') { b'\n' } else { b'\r' };
    file.split(move |byte| *byte == end)
        .map(|line| line.strip_suffix(b"\r").unwrap_or(line))
}

fn add_line<'a>(
    session: &mut Vec<Burst>,
    line: &'a [u8],
    more: &mut impl Iterator<Item = &'a [u8]>,
) -> Result<(), String> {
    let mut rest = line.trim_ascii_start();
    let indented = rest.len() < line.len();
    let mut call = Call {
        uri: uri(word(&mut rest))?,
        ..Call::default()
    };
    let mut think = None;
    while !rest.is_empty() {
        if let Some(value) = rest.strip_prefix(b"contents=") {
            rest = value;
            call.contents = Some(contents(&mut rest, more)?);
            continue;
        }
        let option = word(&mut rest);
        if let Some(value) = option.strip_prefix(b"method=") {
            call.method = Some(method(value)?);
        } else if let Some(value) = option.strip_prefix(b"think=") {
            think = Some(seconds(&String::from_utf8_lossy(value))?);
        } else {
            return Err(format!(
                "`{}` is none of method=, think= and contents=",
                option.escape_ascii()
            ));
        }
    }
    match session.last_mut() {
        Some(burst) if indented => {
            burst.calls.push(call);
            burst.think = think.or(burst.think);
        }
        _ => session.push(Burst {
            calls: vec![call],
            think,
        }),
    }
    Ok(())
}

/// Takes a word, and the space after it, from the front.
fn word<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
    let end = rest
        .iter()
        .position(u8::is_ascii_whitespace)
        .unwrap_or(rest.len());
    let (word, after) = rest.split_at(end);
    *rest = after.trim_ascii_start();
    word
}

/// Takes the value of `contents=`. A backslash at the end of a line continues it on the next.
fn contents<'a>(
    rest: &mut &'a [u8],
    more: &mut impl Iterator<Item = &'a [u8]>,
) -> Result<Vec<u8>, String> {
    let mut value = Vec::new();
    let mut quote = None;
    while let Some(&byte) = rest.split_off_first() {
        match byte {
            b'\\' => value.push(match rest.split_off_first() {
                None => {
                    *rest = more.next().ok_or("the file ends after a backslash")?;
                    b'\n'
                }
                Some(b'n') => b'\n',
                Some(b'r') => b'\r',
                Some(b't') => b'\t',
                Some(&other) => other,
            }),
            _ if quote == Some(byte) => quote = None,
            b'"' | b'\'' if quote.is_none() => quote = Some(byte),
            b' ' | b'\t' if quote.is_none() => break,
            _ => value.push(byte),
        }
    }
    *rest = rest.trim_ascii_start();
    match quote {
        Some(quote) => Err(format!("contents= lacks its closing {}", char::from(quote))),
        None => Ok(value),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SESSIONS: &str = "# shop\n/a think=2\n\t/b\n# note\n  /c method=POST contents='x \"y\"\\\nz\\n'\n/d\n \n\n/e\n";

    fn get(uri: &str) -> Call {
        Call {
            uri: uri.into(),
            ..Call::default()
        }
    }

    #[test]
    fn sessions_read_the_same_however_they_were_saved() {
        let post = Call {
            method: Some("POST".into()),
            contents: Some(b"x \"y\"\nz\n".into()),
            ..get("/c")
        };
        let burst = |calls, think| Burst { calls, think };
        let expected = [
            vec![
                burst(
                    vec![get("/a"), get("/b"), post],
                    Some(Duration::from_secs(2)),
                ),
                burst(vec![get("/d")], None),
            ],
            vec![burst(vec![get("/e")], None)],
        ];
        for file in [
            SESSIONS.into(),
            SESSIONS.trim_end().into(),
            SESSIONS.replace('\n', "\r"),
            format!("\u{feff}{}", SESSIONS.replace('\n', "\r\n")),
        ] {
            assert_eq!(
                parse_sessions(file.as_bytes()).unwrap(),
                expected,
                "{file:?}"
            );
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (file, reason) in [
            ("/a\n/b thnk=1", "line 2: `thnk=1` is none of"),
            ("/a think=1,5", "line 1: `1,5` is not a number of seconds"),
            ("/a think=-1", "not a number of seconds"),
            ("/a contents='b", "lacks its closing '"),
            ("/a method=", "is not a method"),
            ("GET /a", "`GET` is not a URI"),
            ("# nothing\n", "no session"),
        ] {
            let error = parse_sessions(file.as_bytes()).unwrap_err();
            assert!(error.contains(reason), "{error}");
        }
    }

    #[test]
    fn uris_are_separated_by_nul_bytes_or_by_lines() {
        for file in [
            "/a\0/b\0",
            "/a\0\0/b\0\n",
            "/a\n/b",
            "\u{feff}/a\r\n\r\n/b\r\n",
        ] {
            assert_eq!(
                parse_uris(file.as_bytes()).unwrap(),
                [b"/a", b"/b"],
                "{file:?}"
            );
        }
        assert!(
            parse_uris(b"/a\0/b\r\nX: y\0")
                .unwrap_err()
                .starts_with("entry 2")
        );
        assert_eq!(parse_uris(b"\xff\xfe/\0a\0").unwrap(), [b"/a"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_file_breaks_a_request_line(file in "(/a|/b| |\t|\n|\r|\0|#|'|\\\\|contents=|think=1|method=P){0,12}") {
            let sessions = parse_sessions(file.as_bytes()).unwrap_or_default();
            let uris = sessions.into_iter().flatten().flat_map(|burst| burst.calls).map(|call| call.uri);
            for uri in uris.chain(parse_uris(file.as_bytes()).unwrap_or_default()) {
                prop_assert!(!uri.is_empty() && uri.iter().all(u8::is_ascii_graphic));
            }
        }
    }
}
