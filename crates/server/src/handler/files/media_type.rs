//! A file's media type, from its extension.

use std::fmt;

#[derive(Clone, Copy)]
pub struct MediaType(&'static str);

/// The type that the path's extension stands for, if it has a known one.
pub fn known(path: &[u8]) -> Option<&'static str> {
    let name = path.rsplit(|&byte| byte == b'/').next()?;
    let extension = str::from_utf8(&name[memchr::memrchr(b'.', name)? + 1..]).ok()?;
    match extension.to_ascii_lowercase().as_str() {
        // Where the table differs from what browsers want (RFC 9239, RFC 8081).
        "js" | "mjs" | "cjs" => Some("text/javascript"),
        "map" => Some("application/json"),
        "woff" => Some("font/woff"),
        "otf" => Some("font/otf"),
        other => mime_guess::from_ext(other).first_raw(),
    }
}

/// `name` is in lower case, without parameters.
pub fn is_compressible(name: &str) -> bool {
    const ENDS: [&str; 8] = [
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
        Self(known(path).unwrap_or("application/octet-stream"))
    }

    pub fn is_compressible(self) -> bool {
        is_compressible(self.0)
    }
}

impl fmt::Display for MediaType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)?;
        // XML declares its own encoding, which a parameter would override.
        if self.0.starts_with("text/") && self.0 != "text/xml" {
            f.write_str("; charset=utf-8")?;
        }
        Ok(())
    }
}
