//! Which URI comes next, and the bytes of a request.

use std::cell::Cell;

use super::logs::Call;
use super::plan::Plan;

pub enum Uris {
    Fixed(Vec<u8>),
    Log {
        uris: Vec<Vec<u8>>,
        wrap: bool,
        next: Cell<usize>,
    },
    Set(WorkingSet),
}

/// `--wset`: numbered files such as `/1/2/3.html`. Each of N clients takes every Nth file.
pub struct WorkingSet {
    prefix: Vec<u8>,
    files: u64,
    stride: u64,
    new_share: f64,
    current: Cell<u64>,
    owed: Cell<f64>,
}

impl Uris {
    pub fn log(uris: Vec<Vec<u8>>, wrap: bool) -> Self {
        Self::Log {
            uris,
            wrap,
            next: Cell::new(0),
        }
    }

    pub fn set(prefix: &[u8], files: u64, new_share: f64, (client, clients): (u64, u64)) -> Self {
        Self::Set(WorkingSet {
            prefix: prefix.strip_suffix(b"/").unwrap_or(prefix).into(),
            files,
            stride: clients,
            new_share,
            current: Cell::new(client % files),
            owed: Cell::new(0.0),
        })
    }

    /// Whether a log that does not wrap is at its end.
    pub fn exhausted(&self) -> bool {
        matches!(self, Self::Log { uris, wrap: false, next } if next.get() >= uris.len())
    }

    pub fn next(&self) -> Option<Vec<u8>> {
        match self {
            _ if self.exhausted() => None,
            Self::Fixed(uri) => Some(uri.clone()),
            Self::Log { uris, next, .. } => {
                Some(uris[next.replace(next.get() + 1) % uris.len()].clone())
            }
            Self::Set(set) => Some(set.next()),
        }
    }
}

impl WorkingSet {
    fn next(&self) -> Vec<u8> {
        let owed = self.owed.get() + self.new_share;
        self.owed.set(owed.fract());
        if owed >= 1.0 {
            self.current
                .set(self.current.get().wrapping_add(self.stride) % self.files);
        }
        let width = (self.files - 1).to_string().len();
        let number = format!("{:0width$}", self.current.get());
        let path = number.bytes().flat_map(|digit| [b'/', digit]);
        self.prefix
            .iter()
            .copied()
            .chain(path)
            .chain(*b".html")
            .collect()
    }
}

impl Call {
    pub fn method<'a>(&'a self, plan: &'a Plan) -> &'a str {
        self.method.as_deref().unwrap_or(&plan.method)
    }

    pub fn write(&self, plan: &Plan, cookies: &Cookies, out: &mut Vec<u8>) {
        let (method, version) = (self.method(plan).as_bytes(), plan.version.as_bytes());
        for part in [
            method,
            b" ",
            &self.uri,
            b" HTTP/",
            version,
            b"\r\n",
            &plan.fields,
        ] {
            out.extend_from_slice(part);
        }
        cookies.write(out);
        if let Some(contents) = &self.contents {
            out.extend(format!("Content-length: {}\r\n", contents.len()).bytes());
        }
        out.extend(b"\r\n");
        out.extend(self.contents.iter().flatten());
    }
}

/// A session's cookies, as `name=value`. Their paths, domains and lifetimes are not heeded.
#[derive(Default)]
pub struct Cookies(Vec<Vec<u8>>);

impl Cookies {
    /// The least that RFC 6265, section 6.1 asks a client to keep.
    const MAX_COOKIES: usize = 50;
    const MAX_COOKIE_BYTES: usize = 4096;

    /// Takes the value of a `Set-Cookie` field.
    pub fn set(&mut self, field: &[u8]) {
        let before = |text: &[u8], end| memchr::memchr(end, text).unwrap_or(text.len());
        let pair = field[..before(field, b';')].trim_ascii();
        if pair.is_empty()
            || pair.len() > Self::MAX_COOKIE_BYTES
            || pair.iter().any(u8::is_ascii_control)
        {
            return;
        }
        self.0
            .retain(|old| old[..before(old, b'=')] != pair[..before(pair, b'=')]);
        if self.0.len() == Self::MAX_COOKIES {
            self.0.remove(0);
        }
        self.0.push(pair.into());
    }

    fn write(&self, out: &mut Vec<u8>) {
        if !self.0.is_empty() {
            out.extend([&b"Cookie: "[..], &self.0.join(&b"; "[..]), b"\r\n"].concat());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cookie_replaces_its_namesake_and_the_jar_is_bounded() {
        let mut cookies = Cookies::default();
        for field in ["a=1; Path=/", "b=2", " a=3 ;HttpOnly", "c=\r\nX: y", ""] {
            cookies.set(field.as_bytes());
        }
        let mut out = Vec::new();
        cookies.write(&mut out);
        assert_eq!(out, b"Cookie: b=2; a=3\r\n");
        (0..1000).for_each(|n| cookies.set(format!("c{n}=1").as_bytes()));
        assert_eq!(cookies.0.len(), Cookies::MAX_COOKIES);
    }
}
