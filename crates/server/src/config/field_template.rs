//! A header's value, with placeholders. Braces around anything else are text, as in JSON.

const PLACEHOLDERS: [(&str, Placeholder); 6] = [
    ("client", Placeholder::Client),
    ("host", Placeholder::Host),
    ("scheme", Placeholder::Scheme),
    ("uri", Placeholder::Uri),
    ("user", Placeholder::User),
    ("request-id", Placeholder::RequestId),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placeholder {
    Client,
    Host,
    Scheme,
    Uri,
    User,
    RequestId,
}

#[derive(Clone, Debug)]
pub struct FieldTemplate {
    /// Each placeholder, with the text before it.
    pub parts: Vec<(String, Placeholder)>,
    pub end: String,
}

impl FieldTemplate {
    /// `{{host}}` is the text `{host}`.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        if text.contains(|c: char| c.is_control() && c != '\t') {
            return Err("a header's value cannot hold a line break or control character");
        }
        let inner = text.strip_prefix('{').and_then(|it| it.strip_suffix('}'));
        if let Some(inner) = inner.filter(|inner| is_one_placeholder(inner)) {
            return Ok(Self {
                parts: Vec::new(),
                end: inner.into(),
            });
        }
        let (mut parts, mut end, mut rest) = (Vec::new(), String::new(), text.trim());
        while let Some((before, after)) = rest.split_once('{') {
            end.push_str(before);
            rest = after;
            let Some((name, placeholder, after)) = placeholder_at(after) else {
                end.push('{');
                continue;
            };
            match after.strip_prefix('}').filter(|_| end.ends_with('{')) {
                Some(after) => {
                    end.extend([name, "}"]);
                    rest = after;
                }
                None => {
                    parts.push((std::mem::take(&mut end), placeholder));
                    rest = after;
                }
            }
        }
        end.push_str(rest);
        if parts.is_empty() && is_foreign(text) {
            return Err(
                "a header's placeholders are {client}, {host}, {scheme}, {uri}, {user} and {request-id}",
            );
        }
        Ok(Self { parts, end })
    }

    /// Its value, if that is the same for every request.
    #[inline]
    pub fn as_text(&self) -> Option<&str> {
        self.parts.is_empty().then_some(&self.end)
    }

    /// Whether two requests for one URL can give it different values.
    pub fn is_per_client(&self) -> bool {
        use Placeholder::{Client, RequestId, User};
        (self.parts.iter()).any(|(_, it)| matches!(it, Client | User | RequestId))
    }
}

/// Whether `text` is a placeholder of Caddy's or of a redirect, and so is surely not meant as text.
fn is_foreign(text: &str) -> bool {
    is_one_placeholder(text) && (text.contains(['.', '_']) || matches!(text, "{path}" | "{rest}"))
}

/// Whether all of `text` looks like a placeholder, such as Caddy's `{remote_host}`.
pub fn is_one_placeholder(text: &str) -> bool {
    let name = text.strip_prefix('{').and_then(|it| it.strip_suffix('}'));
    let is_allowed = |c: char| c.is_ascii_lowercase() || "._".contains(c);
    name.is_some_and(|name| !name.is_empty() && name.chars().all(is_allowed))
}

/// The placeholder whose name and closing brace `text` starts with, and what follows.
fn placeholder_at(text: &str) -> Option<(&'static str, Placeholder, &str)> {
    PLACEHOLDERS.into_iter().find_map(|(name, placeholder)| {
        Some((
            name,
            placeholder,
            text.strip_prefix(name)?.strip_prefix('}')?,
        ))
    })
}
