//! A list of URLs or paths, one a line, also as vegeta's targets, as siege's file, or as a column
//! of a table. A line that could be read in two ways is left out, and counted.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::Parsed;
use super::entry::{Entry, Item, after_scheme};
use super::lines::Line;
use crate::results::Skip;

const MAX_HEADERS: usize = 200;
/// The headings under which a table has its URLs.
const URL_HEADINGS: [&str; 6] = ["url", "urls", "uri", "path", "page", "address"];
/// The methods that may follow a URL, in siege's format.
const SIEGE_METHODS: [&[u8]; 7] = [
    b"GET", b"HEAD", b"POST", b"PUT", b"PATCH", b"DELETE", b"OPTIONS",
];

/// What the first lines of a list show about the rest.
#[derive(Clone, Copy)]
pub enum Layout {
    Plain,
    /// Every URL is followed by a space and numbers, which are therefore no part of it.
    NumbersAfterSpace,
    /// Every URL ends like `,12` or `,home`, which may or may not be another column.
    CellsAfterComma,
    /// The line of headings names the columns.
    Table {
        heading_line: u64,
        separator: u8,
        url_column: usize,
        method_column: Option<usize>,
        body_column: Option<usize>,
    },
}

impl Layout {
    pub fn of(sample: &[Line]) -> Self {
        let lines = || sample.iter().filter(|line| !is_comment(&line.text));
        let urls = || {
            lines()
                .map(|line| &line.text[..])
                .filter(|text| is_url(text))
        };
        let all = |test: fn(&[u8]) -> bool| urls().nth(1).is_some() && urls().all(test);
        let mut before_urls = lines().take_while(|line| !is_url(&line.text));
        match before_urls.find_map(Self::of_headings) {
            Some(table) => table,
            None if all(|text| is_numbers(split_word(text).1)) => Self::NumbersAfterSpace,
            None if all(|text| last_cell(text).is_some_and(is_numbers_or_empty)) => {
                Self::CellsAfterComma
            }
            // Words after a comma are usual in a query, as in `?fields=id,name`.
            None if all(|text| last_cell(text).is_some()) && !all(|text| text.contains(&b'?')) => {
                Self::CellsAfterComma
            }
            None => Self::Plain,
        }
    }

    fn of_headings(line: &Line) -> Option<Self> {
        b",;\t".iter().find_map(|&separator| {
            let headings = cells(&line.text, separator);
            let is = |heading: &[u8], name: &str| heading.eq_ignore_ascii_case(name.as_bytes());
            let column = |names: &[&str]| {
                (headings.iter()).position(|it| names.iter().any(|name| is(it, name)))
            };
            // A single column is a plain list, unless its cells are quoted.
            let is_quoted = separator == b'\t' && line.text.starts_with(b"\"");
            (headings.len() > 1 || is_quoted).then_some(Self::Table {
                heading_line: line.number,
                separator,
                url_column: column(&URL_HEADINGS)?,
                method_column: column(&["method"]),
                body_column: column(&["body"]),
            })
        })
    }
}

pub fn items(lines: impl Iterator<Item = Line>, layout: Layout) -> impl Iterator<Item = Item> {
    let is_content = move |line: &Line| match layout {
        _ if is_comment(&line.text) => false,
        Layout::Table {
            heading_line,
            separator,
            ..
        } => line.number != heading_line && line.text.iter().any(|&byte| byte != separator),
        _ => true,
    };
    let mut lines = lines.filter(is_content).peekable();
    std::iter::from_fn(move || {
        let line = lines.next()?;
        let mut entry = request(&line, layout);
        // The headers of a request that is left out go with it, and are not counted as lines.
        let mut unused = Entry::default();
        let owner = entry.as_mut().unwrap_or(&mut unused);
        while !matches!(layout, Layout::Table { .. })
            && lines.next_if(|next| attach(next, owner)).is_some()
        {}
        Some(Item {
            at: line.number,
            text: line.text,
            entry,
        })
    })
}

fn request(line: &Line, layout: Layout) -> Parsed {
    let (first, after_first) = split_word(&line.text);
    match layout {
        _ if line.is_broken => Err(Skip::Unreadable),
        Layout::Table {
            separator,
            url_column,
            method_column,
            body_column,
            ..
        } => {
            let cells = cells(&line.text, separator);
            let url = cells.get(url_column).filter(|url| is_url(url));
            let method = method_column.and_then(|column| cells.get(column));
            let body = body_column.and_then(|column| cells.get(column));
            let body = body.filter(|body| !body.is_empty());
            let implied: &[u8] = if body.is_some() { b"POST" } else { b"GET" };
            let method = method.filter(|name| !name.is_empty()).unwrap_or(implied);
            let mut entry = Entry::new(&method.to_ascii_uppercase(), url.ok_or(Skip::Unreadable)?)?;
            if let Some(body) = body {
                entry.call.body = Some(body.to_vec().into());
                entry.default_content_type(media_type_of(body));
                // An open quote means that the cell goes on in the next line.
                entry.lacks_body = memchr::memchr_iter(b'"', &line.text).count() % 2 == 1;
            }
            Ok(entry)
        }
        // A comment without its space, or a path with an empty segment?
        _ if first.starts_with(b"//") => Err(Skip::Ambiguous),
        Layout::CellsAfterComma if is_url(first) => Err(Skip::Ambiguous),
        _ if is_url(first) => url_and_rest(b"GET", &line.text, layout),
        _ if is_url(after_first) => url_and_rest(first, after_first, layout),
        _ => Err(Skip::Unreadable),
    }
}

/// Reads a URL and what follows it: nothing, a remark, other columns, or siege's method and body.
fn url_and_rest(method: &[u8], text: &[u8], layout: Layout) -> Parsed {
    let (url, rest) = split_word(text);
    let (word, body) = split_word(rest);
    // One of siege's variables, or text?
    let is_variable =
        |three: &[u8]| matches!(three, [b'$', b'{' | b'(', name] if name.is_ascii_uppercase());
    if url.windows(3).any(is_variable) {
        return Err(Skip::Ambiguous);
    }
    if SIEGE_METHODS.contains(&word) {
        return Ok(with_siege_body(Entry::new(word, url)?, body));
    }
    let is_remark = [&b"#"[..], b"//", b"HTTP/"]
        .iter()
        .any(|mark| rest.starts_with(mark));
    let is_column = text.get(url.len()) == Some(&b'\t')
        || matches!(layout, Layout::NumbersAfterSpace) && is_numbers(rest);
    match rest.is_empty() || is_remark || is_column {
        true => Entry::new(method, url),
        false => Err(Skip::Ambiguous),
    }
}

/// `body` is the data itself or `<FILE`, after an optional `-T TYPE;`.
fn with_siege_body(mut entry: Entry, mut body: &[u8]) -> Entry {
    if let Some(rest) = body.strip_prefix(b"-T ")
        && let Some(end) = memchr::memchr(b';', rest)
    {
        entry.default_content_type(&rest[..end]);
        body = rest[end + 1..].trim_ascii();
    }
    match body {
        [] => return entry,
        [b'<', path @ ..] if !path.contains(&b'>') => {
            entry.body_file = Some(OsStr::from_bytes(path.trim_ascii()).into());
        }
        data => entry.call.body = Some(data.to_vec().into()),
    }
    entry.default_content_type(media_type_of(body));
    entry
}

/// From a body, or from the name of its file.
fn media_type_of(body: &[u8]) -> &'static [u8] {
    match body.ends_with(b".json") || serde_json::from_slice::<serde::de::IgnoredAny>(body).is_ok()
    {
        true => b"application/json",
        false => b"application/x-www-form-urlencoded",
    }
}

/// Says whether the line is a header or a body.
fn attach(line: &Line, entry: &mut Entry) -> bool {
    if line.is_broken || entry.call.headers.len() >= MAX_HEADERS {
        return false;
    }
    if let Some(path) = line.text.strip_prefix(b"@") {
        entry.body_file = Some(OsStr::from_bytes(path.trim_ascii()).into());
        return true;
    }
    let Some(colon) = memchr::memchr(b':', &line.text) else {
        return false;
    };
    let (name, value) = (&line.text[..colon], &line.text[colon + 1..]);
    // Neither `ftp://host/` nor `localhost:8080/` is a header.
    let after_port = value.iter().find(|byte| !byte.is_ascii_digit());
    after_port != Some(&b'/') && !name.contains(&b'.') && entry.add_header(name, value)
}

fn is_comment(text: &[u8]) -> bool {
    text.starts_with(b"#") || split_word(text).0 == b"//"
}

fn is_url(text: &[u8]) -> bool {
    text.starts_with(b"/") || after_scheme(text).is_some()
}

fn is_numbers(text: &[u8]) -> bool {
    !text.is_empty() && (text.iter()).all(|byte| byte.is_ascii_digit() || b" \t.%".contains(byte))
}

fn is_numbers_or_empty(text: &[u8]) -> bool {
    text.is_empty() || is_numbers(text)
}

/// What follows the last comma or semicolon, unless that reads as more of a URL or the line has
/// another format.
fn last_cell(text: &[u8]) -> Option<&[u8]> {
    let is_separator = |byte: &u8| b",;".contains(byte);
    let cell = &text[text.iter().rposition(is_separator)? + 1..];
    let is_in_url = split_word(text).0.iter().any(is_separator);
    (is_in_url && !cell.iter().any(|byte| b"/=".contains(byte))).then_some(cell)
}

/// The first word, and the rest without the space before it.
fn split_word(text: &[u8]) -> (&[u8], &[u8]) {
    let end = text.iter().position(u8::is_ascii_whitespace);
    let (word, rest) = text.split_at(end.unwrap_or(text.len()));
    (word, rest.trim_ascii())
}

fn cells(line: &[u8], separator: u8) -> csv::ByteRecord {
    let mut cells = csv::ByteRecord::new();
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .delimiter(separator)
        .buffer_capacity(line.len() + 1)
        .from_reader(line);
    reader
        .read_byte_record(&mut cells)
        .expect("one record in memory is always read");
    cells.trim();
    cells
}
