//! A file's media type, from its extension.

use std::fmt;
use std::iter::repeat;
use std::sync::LazyLock;

use foldhash::HashMap;
use highwater_http::coding::Coding;

/// Where the table of `mime_guess` lacks a format, or has a type that is out of date.
const CORRECTIONS: [(&str, &str); 33] = [
    ("js mjs cjs", "text/javascript"),
    ("map ipynb", "application/json"),
    ("jsonl ndjson", "application/x-ndjson"),
    ("yaml yml", "application/yaml"),
    ("toml", "application/toml"),
    ("vcf", "text/vcard"),
    ("diff patch go java rb tsx vue", "text/plain"),
    ("woff", "font/woff"),
    ("otf", "font/otf"),
    ("m4a m4b", "audio/mp4"),
    ("mid midi", "audio/midi"),
    ("m4v", "video/mp4"),
    ("m4s", "video/iso.segment"),
    ("ts m2t m2ts mts", "video/mp2t"),
    ("m3u8", "application/vnd.apple.mpegurl"),
    ("psd", "image/vnd.adobe.photoshop"),
    ("obj", "model/obj"),
    ("stl", "model/stl"),
    ("usdz", "model/vnd.usdz+zip"),
    ("mvt", "application/vnd.mapbox-vector-tile"),
    ("tgz", "application/gzip"),
    ("zst", "application/zstd"),
    ("rar", "application/vnd.rar"),
    ("whl", "application/zip"),
    ("deb", "application/vnd.debian.binary-package"),
    ("rpm", "application/x-rpm"),
    ("msix", "application/msix"),
    ("dmg", "application/x-apple-diskimage"),
    ("mobileconfig", "application/x-apple-aspen-config"),
    ("sqlite sqlite3", "application/vnd.sqlite3"),
    ("sql", "application/sql"),
    ("pem", "application/x-pem-file"),
    // Android bundles and `go.mod` are not Authorware or MPEG.
    ("aab mod", UNKNOWN),
];
const UNKNOWN: &str = "application/octet-stream";

static BY_EXTENSION: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
    let each = |(extensions, name): (&'static str, _)| extensions.split(' ').zip(repeat(name));
    CORRECTIONS.into_iter().flat_map(each).collect()
});

#[derive(Clone, Copy)]
pub struct MediaType {
    name: &'static str,
    coding: Option<Coding>,
}

/// The type that the path's extension stands for, if it has a known one.
pub fn known(path: &[u8]) -> Option<&'static str> {
    let extension = extension(path)?.to_ascii_lowercase();
    let corrected = BY_EXTENSION.get(&*extension).copied();
    corrected.or_else(|| mime_guess::from_ext(&extension).first_raw())
}

fn extension(path: &[u8]) -> Option<&str> {
    let name = path.rsplit(|&byte| byte == b'/').next()?;
    str::from_utf8(&name[memchr::memrchr(b'.', name)? + 1..]).ok()
}

/// `name` is in lower case, without parameters.
pub fn is_compressible(name: &str) -> bool {
    const ENDS: [&str; 12] = [
        "/x-ndjson",
        "/yaml",
        "/toml",
        "/sql",
        "/json",
        "+json",
        "/xml",
        "+xml",
        "/javascript",
        "/wasm",
        "font/ttf",
        "font/otf",
    ];
    name.starts_with("text/") || ENDS.iter().any(|end| name.ends_with(end))
}

impl MediaType {
    pub fn of(path: &[u8]) -> Self {
        let is_svgz = extension(path).is_some_and(|it| it.eq_ignore_ascii_case("svgz"));
        Self {
            name: known(path).unwrap_or(UNKNOWN),
            coding: is_svgz.then_some(Coding::Gzip),
        }
    }

    /// The coding in which files of this extension are stored.
    pub fn coding(self) -> Option<Coding> {
        self.coding
    }

    pub fn is_compressible(self) -> bool {
        self.coding.is_none() && is_compressible(self.name)
    }
}

impl fmt::Display for MediaType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)?;
        // XML declares its own encoding, which a parameter would override.
        if self.name.starts_with("text/") && self.name != "text/xml" {
            f.write_str("; charset=utf-8")?;
        }
        Ok(())
    }
}
