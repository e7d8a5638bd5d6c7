//! Where a redirect or a rewrite leads: a URL with placeholders. What fills them is escaped, so a
//! request cannot choose the host, add a parameter or end a header.

use highwater_http::path;

use super::Captures;

/// These mean nothing special in a path, and applications expect to see them unescaped.
const KEPT_IN_PATH: &[u8] = b"!$&'()*+,:=@";

#[derive(Debug)]
pub struct Template {
    /// Up to the query.
    base: Vec<Part>,
    /// An empty one drops the request's query.
    query: Option<Vec<Part>>,
    /// With its `#`.
    fragment: Vec<u8>,
}

#[derive(Debug, PartialEq, Eq)]
enum Part {
    Text(Vec<u8>),
    Host,
    Path,
    Rest,
    Capture(usize),
}

/// Which placeholders a template may use beside `{host}` and `{path}`.
#[derive(Clone, Copy)]
pub enum Scope {
    Route,
    Captures(usize),
}

/// The placeholders' values, decoded, and the request's query as it was written.
#[derive(Default)]
pub struct TemplateVariables<'a> {
    pub host: &'a [u8],
    pub path: &'a [u8],
    pub rest: &'a [u8],
    pub captures: Captures<'a>,
    pub query: Option<&'a [u8]>,
}

impl Template {
    pub fn parse(text: &str, scope: Scope) -> Result<Self, String> {
        let (text, fragment) = text.split_at(text.find('#').unwrap_or(text.len()));
        let (base, query) = text
            .split_once('?')
            .map_or((text, None), |(base, query)| (base, Some(query)));
        if let Some((_, after)) = base
            .split_once("://")
            .filter(|_| !base.starts_with(['/', '{']))
        {
            let after = after.replace("{path}", "/").replace("{host}", "host");
            let authority = after.split('/').next().unwrap_or_default();
            if authority.is_empty() || authority.contains('{') {
                return Err("give a host, and a slash before any placeholder but {path}".into());
            }
        } else if base.starts_with("//") || !(base.starts_with('/') || base.starts_with("{path}")) {
            return Err("give a path that starts with one slash, or a whole URL".into());
        }
        if fragment.contains('{') {
            return Err("a placeholder cannot follow #".into());
        }
        Ok(Self {
            base: parts(base, scope)?,
            query: query.map(|query| parts(query, scope)).transpose()?,
            fragment: literal(fragment)?,
        })
    }

    /// Whether it could be a request's target.
    pub fn is_local(&self) -> bool {
        self.fragment.is_empty() && !matches!(&self.base[0], Part::Text(text) if text[0] != b'/')
    }

    /// The text before the captured part, if its path is made of those two.
    pub fn before_capture(&self) -> Option<&[u8]> {
        match &self.base[..] {
            [Part::Text(text), Part::Capture(_), ..] => Some(text),
            _ => None,
        }
    }

    /// Replaces the contents of `out`.
    pub fn fill(&self, variables: &TemplateVariables<'_>, out: &mut Vec<u8>) {
        out.clear();
        write(&self.base, variables, KEPT_IN_PATH, out);
        // A client would read what follows two slashes as a host.
        let slashes = out.iter().take_while(|&&byte| byte == b'/').count();
        out.drain(..slashes.saturating_sub(1));
        let mut separator = b'?';
        match &self.query {
            Some(own) if own.is_empty() => return out.extend_from_slice(&self.fragment),
            Some(own) => {
                out.push(std::mem::replace(&mut separator, b'&'));
                write(own, variables, b"", out);
            }
            None => {}
        }
        if let Some(query) = variables.query.filter(|query| !query.is_empty()) {
            out.push(separator);
            out.extend_from_slice(query);
        }
        out.extend_from_slice(&self.fragment);
    }
}

fn write(parts: &[Part], variables: &TemplateVariables<'_>, kept: &[u8], out: &mut Vec<u8>) {
    for part in parts {
        let (value, kept) = match part {
            Part::Text(text) => {
                out.extend_from_slice(text);
                continue;
            }
            Part::Host => (variables.host, &b"[:]"[..]),
            Part::Path => (variables.path, kept),
            Part::Rest => (variables.rest, kept),
            Part::Capture(index) => (variables.captures[*index], kept),
        };
        for &byte in value {
            if kept.contains(&byte) {
                out.push(byte);
            } else {
                path::encode(&[byte], out);
            }
        }
    }
}

fn parts(mut text: &str, scope: Scope) -> Result<Vec<Part>, String> {
    let mut parts = Vec::new();
    while !text.is_empty() {
        let Some(after) = text.strip_prefix('{') else {
            let plain;
            (plain, text) = text.split_at(text.find('{').unwrap_or(text.len()));
            parts.push(Part::Text(literal(plain)?));
            continue;
        };
        let name;
        (name, text) = after.split_once('}').ok_or("a { has no }")?;
        parts.push(match (name, name.parse::<usize>(), scope) {
            ("host", ..) => Part::Host,
            ("path", ..) => Part::Path,
            ("rest", _, Scope::Route) => Part::Rest,
            (_, Ok(number @ 1..), Scope::Captures(count)) if number <= count => Part::Capture(number - 1),
            (.., Scope::Route) => return Err(format!("{{{name}}} is not {{host}}, {{path}} or {{rest}}")),
            (.., Scope::Captures(count)) => {
                return Err(format!(
                    "{{{name}}} is not {{host}} or {{path}}, and the pattern captures {count} part(s)"
                ));
            }
        });
    }
    Ok(parts)
}

/// Escapes what a URL cannot hold.
fn literal(text: &str) -> Result<Vec<u8>, String> {
    let is_foreign = |pair: &[u8]| matches!(pair, [b'$', b'1'..=b'9']);
    if text.as_bytes().windows(2).any(is_foreign) {
        return Err("write {1} for the first captured part, and %24 for a dollar sign".into());
    }
    let mut escaped = Vec::new();
    for byte in text.bytes() {
        match byte {
            _ if byte.is_ascii_control() => return Err("it holds a control character".into()),
            b' ' | b'\\' | 0x80.. => path::encode(&[byte], &mut escaped),
            _ => escaped.push(byte),
        }
    }
    Ok(escaped)
}
