//! A directory's listing as a page. It shows only what could be fetched, and names stay text.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use bytesize::ByteSize;
use highwater_http::{Status, path};
use rustix::fs::{AtFlags, Dir, FileType, Statx, statx};

use super::SharedFiles;
use super::disk::{Miss, RootDir, Wait, file_type};
use crate::config::protection::{FileId, Index, Location, Requester, Scratch};
use crate::message::{Body, Response};

const TOP: &str = include_str!("listing.html");
const FIELDS: &[u8] = b"Content-Type: text/html; charset=utf-8\r\nCache-Control: no-cache\r\n";
/// A browser lays out only the lists in view, so a huge directory is cut into many.
const ROWS_PER_LIST: usize = 200;
/// No more listings are made while those that slow clients have yet to read hold this much.
const MAX_BYTES_IN_FLIGHT: usize = 128 << 20;
/// The year 9999, past which dates cannot be formatted.
const MAX_UNIX_SECS: i64 = 253_370_764_800;

struct Row {
    name: Vec<u8>,
    /// `None` for a directory.
    len: Option<u64>,
    modified: SystemTime,
}

/// A page that counts against [`MAX_BYTES_IN_FLIGHT`] for as long as it lives.
struct CountedPage(Vec<u8>, Arc<AtomicUsize>);

pub fn response(page: Bytes) -> Response {
    Response {
        status: Status::OK,
        fields: Bytes::from_static(FIELDS),
        body: Body::Bytes(page),
    }
}

/// Lists the directory at `path`, which ends in a slash, under the title `shown`. Blocks.
pub fn page(
    shared: &SharedFiles,
    index: &Index,
    requester: Requester<'_>,
    path: &[u8],
    shown: &[u8],
) -> Result<Bytes, Miss> {
    if shared.listing_bytes.load(Ordering::Relaxed) > MAX_BYTES_IN_FLIGHT {
        return Err(Miss::Exhausted);
    }
    let mut rows = read_rows(index, requester, path)?;
    rows.sort_by_cached_key(|row| (row.len.is_some(), row.name.to_ascii_lowercase()));
    let mut page = TOP.replace("{path}", &escape(shown)).into_bytes();
    if shown != b"/" {
        page.extend_from_slice(b"<ul><li><a href=\"../\">../</a></ul>\n");
    }
    for list in rows.chunks(ROWS_PER_LIST) {
        page.extend_from_slice(b"<ul>\n");
        list.iter().for_each(|row| row.write(&mut page));
        page.extend_from_slice(b"</ul>\n");
    }
    shared
        .listing_bytes
        .fetch_add(page.len(), Ordering::Relaxed);
    Ok(Bytes::from_owner(CountedPage(
        page,
        Arc::clone(&shared.listing_bytes),
    )))
}

fn read_rows(index: &Index, requester: Requester<'_>, path: &[u8]) -> Result<Vec<Row>, Miss> {
    let (root, mut scratch) = (
        RootDir::by_name(requester.root, Instant::now()),
        Scratch::default(),
    );
    let mut check = |path: &[u8], location: &Location| {
        (index.check(requester, path, location, &mut scratch)).map_err(Miss::Withheld)
    };
    let directory = root.open_listing(path)?;
    let location = directory.location(FileId::of(&directory.status()?))?;
    check(path, &location)?;
    let mut rows = Vec::new();
    for entry in Dir::read_from(&directory.fd)? {
        let entry = entry?;
        let name = entry.file_name().to_bytes();
        let full_path = [path, name].concat();
        if path::is_hidden(&full_path) {
            continue;
        }
        let mut row = || {
            let mut status = statx(
                &directory.fd,
                name,
                AtFlags::SYMLINK_NOFOLLOW,
                FileId::FIELDS,
            )?;
            let location = if file_type(&status).is_symlink() {
                let target = root.find(&full_path, Wait::Allowed)?;
                status = target.status()?;
                target.location(FileId::of(&status))?
            } else {
                location.of_entry(name, FileId::of(&status))
            };
            check(&full_path, &location).map(|()| Row::new(name, &status))
        };
        match row() {
            // A passing shortage must not give a listing that looks complete.
            Err(Miss::Exhausted) => return Err(Miss::Exhausted),
            row => rows.extend(row.ok().flatten()),
        }
    }
    Ok(rows)
}

impl Row {
    fn new(name: &[u8], status: &Statx) -> Option<Self> {
        let len = match file_type(status) {
            FileType::RegularFile => Some(status.stx_size),
            FileType::Directory => None,
            _ => return None,
        };
        let modified = SystemTime::UNIX_EPOCH
            + Duration::from_secs(status.stx_mtime.tv_sec.clamp(0, MAX_UNIX_SECS) as u64);
        Some(Self {
            name: name.to_vec(),
            len,
            modified,
        })
    }

    fn write(&self, page: &mut Vec<u8>) {
        let slash = if self.len.is_none() { "/" } else { "" };
        page.extend_from_slice(b"<li><a href=\"");
        path::encode(&self.name, page);
        let _ = write!(page, "{slash}\">{}{slash}</a>", escape(&self.name));
        if let Some(len) = self.len {
            let _ = write!(page, "<span>{}</span>", ByteSize(len));
        }
        let time = humantime::format_rfc3339_seconds(self.modified).to_string();
        let _ = writeln!(page, "<time>{} {} UTC</time>", &time[..10], &time[11..16]);
    }
}

fn escape(name: &[u8]) -> String {
    let mut text = String::with_capacity(name.len());
    for character in String::from_utf8_lossy(name).chars() {
        match character {
            '&' => text.push_str("&amp;"),
            '<' => text.push_str("&lt;"),
            '>' => text.push_str("&gt;"),
            '"' => text.push_str("&quot;"),
            control if control.is_control() => text.push(char::REPLACEMENT_CHARACTER),
            other => text.push(other),
        }
    }
    text
}

impl AsRef<[u8]> for CountedPage {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for CountedPage {
    fn drop(&mut self) {
        self.1.fetch_sub(self.0.len(), Ordering::Relaxed);
    }
}
