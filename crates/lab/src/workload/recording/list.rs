//! A list of URLs or paths, one a line. As in vegeta's targets, a method may stand before each,
//! and header lines and an `@FILE` for the body may follow it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::Parsed;
use super::entry::{Entry, Item, after_scheme};
use super::lines::Line;
use crate::results::Skip;

const MAX_HEADERS: usize = 200;

pub fn items(lines: impl Iterator<Item = Line>) -> impl Iterator<Item = Item> {
    let mut lines = lines.filter(|line| !line.text.starts_with(b"#")).peekable();
    std::iter::from_fn(move || {
        let line = lines.next()?;
        let mut entry = request(&line);
        // Also those of a request that is left out, so that none is shown as a line of its own.
        let mut unused = Entry::default();
        let owner = entry.as_mut().unwrap_or(&mut unused);
        while lines.next_if(|next| attach(next, owner)).is_some() {}
        Some(Item {
            at: line.number,
            text: line.text,
            entry,
        })
    })
}

fn request(line: &Line) -> Parsed {
    let is_url = |text: &[u8]| text.starts_with(b"/") || after_scheme(text).is_some();
    let space = line.text.iter().position(u8::is_ascii_whitespace);
    let (first, rest) = line.text.split_at(space.unwrap_or(0));
    match rest.trim_ascii() {
        _ if line.is_broken => Err(Skip::Unreadable),
        _ if is_url(&line.text) => Entry::new(b"GET", without_remark(&line.text)),
        url if is_url(url) => Entry::new(first, without_remark(url)),
        _ => Err(Skip::Unreadable),
    }
}

/// Drops a comment, or the version of a pasted request line.
fn without_remark(url: &[u8]) -> &[u8] {
    let ends = ["#", " HTTP/"].map(|mark| memchr::memmem::find(url, mark.as_bytes()));
    url[..ends.into_iter().flatten().min().unwrap_or(url.len())].trim_ascii()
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
