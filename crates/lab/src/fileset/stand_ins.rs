//! The files that would answer a recording's requests with replies of the recorded sizes.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::set::FileSet;
use crate::units::format_count;
use crate::workload::{Entry, Recording, Selection, SharedReading};

/// Bounds the memory that the names take.
const MAX_NAME_BYTES: usize = 256 << 20;
const MAX_FILES: usize = 2_000_000;
/// Linux allows 255 bytes in a name and 4,096 in a path, of which the root takes some.
const NAME_MAX: usize = 255;
const PATH_MAX: usize = 2048;

/// Gives the files, and an account of what got none.
pub fn collect(path: &Path, selection: &Selection) -> Result<(FileSet, String)> {
    let recording = Recording::open(path, selection)?;
    ensure!(
        recording.has_times(),
        "a list of URLs has no sizes: --from takes an access log or a HAR file"
    );
    let (reading, mut sizes) = (SharedReading::default(), BTreeMap::new());
    let [mut failed, mut unfit, mut shadowed] = [(); 3].map(|()| Skipped::default());
    let mut name_bytes = 0;
    for entry in recording.entries(&reading) {
        if !matches!(entry.status, Some(200..=299 | 304)) {
            failed.add(path_of(&entry));
        } else if let Some(name) = file_name(path_of(&entry)) {
            let size = sizes.entry(name).or_insert_with_key(|name| {
                name_bytes += name.as_os_str().len();
                0
            });
            *size = entry.reply_bytes.unwrap_or(0).max(*size);
        } else {
            unfit.add(path_of(&entry));
        }
        ensure!(
            sizes.len() <= MAX_FILES && name_bytes <= MAX_NAME_BYTES,
            "{} names too many different files: use a part of it",
            path.display()
        );
    }
    for name in directories(&sizes) {
        sizes.remove(&name);
        shadowed.add(Path::new("/").join(name).to_string_lossy().as_ref());
    }
    let account = [
        reading.borrow().to_string(),
        failed.describe("requests get no file, since their status was not 2xx or 304"),
        unfit.describe("requests have a path that no file can have"),
        shadowed.describe("paths are directories of others, and get no file"),
    ];
    Ok((FileSet(sizes), account.concat()))
}

/// A count, and the first few.
#[derive(Default)]
struct Skipped(u64, String);

impl Skipped {
    fn add(&mut self, path: &str) {
        self.0 += 1;
        if self.0 <= 3 {
            self.1 += &format!("\n    {:.120}", path.escape_debug().to_string());
        }
    }

    fn describe(&self, what: &str) -> String {
        match self.0 {
            0 => String::new(),
            count => format!("\n  {} {what}{}", format_count(count), self.1),
        }
    }
}

fn path_of(entry: &Entry) -> &str {
    entry.call.target.split('?').next().unwrap_or_default()
}

/// Decoding leaves no `..` and no empty segment, so the name stays inside the root.
fn file_name(path: &str) -> Option<PathBuf> {
    let mut decoded = Vec::new();
    highwater_http::path::decode(path.as_bytes(), &mut decoded).ok()?;
    if decoded.ends_with(b"/") {
        decoded.extend_from_slice(b"index.html");
    }
    let name = Path::new(OsStr::from_bytes(&decoded[1..]));
    let fits = decoded.len() <= PATH_MAX && name.iter().all(|part| part.len() <= NAME_MAX);
    fits.then(|| name.to_owned())
}

/// Paths are ordered by their parts, so what lies inside one comes straight after it.
fn directories(sizes: &BTreeMap<PathBuf, u64>) -> Vec<PathBuf> {
    let holds_another = |name: &&PathBuf| {
        let mut after = sizes.range::<PathBuf, _>((Bound::Excluded(*name), Bound::Unbounded));
        after.next().is_some_and(|(next, _)| next.starts_with(name))
    };
    sizes.keys().filter(holds_another).cloned().collect()
}
