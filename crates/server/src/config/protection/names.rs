//! Recognises copies of a file by their names. All names and paths here are in lower case.

use std::iter::successors;

/// What compressors, editors and package managers add to a name, and what some file systems ignore
/// at its end. A number, as in `.1`, counts too.
const COPY_ENDINGS: &str = ".gz .br .zst .bz2 .xz .zip .bak .backup .old .orig .save .swp .swo \
                            .tmp .dpkg-old .rpmsave ~ # .";

/// What people add to the name of a backup, before its extension or in place of it.
const BACKUP_WORDS: [&str; 6] = ["bak", "backup", "copy", "old", "orig", "save"];

/// A name with one of these endings is a web asset, whatever comes before: `mode.php.js`.
const ASSET_ENDINGS: &str = ".js .mjs .map .css .html .htm .svg .png .jpg .jpeg .gif .webp .avif \
                             .ico .woff .woff2 .mp4 .webm .pdf";

/// The path, and then each directory around it up to the root, whose path is empty.
pub fn ancestors(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    successors(Some(path), |path| {
        Some(&path[..memchr::memrchr(b'/', path)?])
    })
}

/// The directory and the last name of a path.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    memchr::memrchr(b'/', path).map_or((&[], path), |at| (&path[..at], &path[at + 1..]))
}

/// The path, and then each that it may be a copy of: `a.txt.1.gz`, `a.txt.1`, `a.txt`.
pub fn originals(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    successors(Some(path), |path| {
        let unnumbered = without_digits(path);
        let mut endings = COPY_ENDINGS.split(' ').chain([" "]);
        match unnumbered.len() < path.len() {
            true if unnumbered.ends_with(b".") => unnumbered.strip_suffix(b"."),
            _ => endings.find_map(|ending| path.strip_suffix(ending.as_bytes())),
        }
    })
}

/// Whether `name` goes on after its first `len` bytes as a copy's name would: with nothing, or
/// with a number or a separator and anything but an asset's ending.
pub fn is_copy_after(name: &[u8], len: usize) -> bool {
    let is_asset = || {
        let original = originals(name).last().unwrap_or(name);
        let mut endings = ASSET_ENDINGS.split(' ');
        original.len() > len && endings.any(|ending| original.ends_with(ending.as_bytes()))
    };
    (name.get(len)).is_none_or(|next| !next.is_ascii_alphabetic() && !is_asset())
}

/// Whether `name` ends as a backup's does, which may have lost its extension: `wp-config.bak`.
pub fn is_backup(name: &[u8]) -> bool {
    let mut extensions =
        originals(name).filter_map(|name| Some(&name[memchr::memrchr(b'.', name)? + 1..]));
    extensions.any(is_backup_word)
}

/// Whether `name` is `original` or another version of it: `access.log.1`, `access.log-20300101.gz`,
/// `access.2.log`, `site-old.toml`, `site.bak`, `#site.toml#`, or `privkey3.pem` beside
/// `privkey4.pem`.
pub fn is_version_of(name: &[u8], original: &[u8]) -> bool {
    let name = name.strip_prefix(b"#").unwrap_or(name);
    if name.starts_with(original) {
        return is_copy_after(name, original.len());
    }
    let Some(dot) = memchr::memrchr(b'.', original) else {
        return false;
    };
    let (stem, extension) = (without_digits(&original[..dot]), &original[dot..]);
    let is_number = |byte: &u8| byte.is_ascii_digit() || b".-_ ()".contains(byte);
    let is_mark =
        |mark: &[u8]| (mark.split(is_number)).all(|word| word.is_empty() || is_backup_word(word));
    let mut rests = originals(name).filter_map(|name| name.strip_prefix(stem));
    !stem.is_empty()
        && rests.any(|rest| match rest.strip_suffix(extension) {
            Some(mark) => is_mark(mark),
            None => is_backup(rest) && is_mark(rest),
        })
}

fn is_backup_word(word: &[u8]) -> bool {
    BACKUP_WORDS.iter().any(|known| known.as_bytes() == word)
}

fn without_digits(name: &[u8]) -> &[u8] {
    let digits = name.iter().rev().take_while(|byte| byte.is_ascii_digit());
    &name[..name.len() - digits.count()]
}
