//! What a response allows a shared cache to do with it (RFC 9111, 5861 and 9213).

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::{FieldLines, Status, date, decimal, list};

/// RFC 9111, section 1.2.2.
const MAX_SECONDS: u64 = 1 << 31;

/// A message's Cache-Control. Of a repeated directive the first counts, and a time that is not a
/// number is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Directives {
    /// Also for `private`, with or without a list of fields.
    pub no_store: bool,
    pub no_cache: bool,
    pub public: bool,
    pub must_revalidate: bool,
    pub must_understand: bool,
    pub no_transform: bool,
    pub max_age: Option<Duration>,
    pub shared_max_age: Option<Duration>,
    pub stale_while_revalidate: Option<Duration>,
    pub stale_if_error: Option<Duration>,
}

/// For how long a stored response may be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Freshness {
    pub lifetime: Duration,
    /// Whether the response stated no lifetime, so that this is the route's default.
    pub is_assumed: bool,
    /// Whether it says `public`, which lets a response to an authorised request be shared.
    pub is_public: bool,
    /// The response's age on arrival.
    pub age: Duration,
    /// `stale-while-revalidate`.
    pub while_revalidating: Duration,
    /// `stale-if-error`.
    pub if_error: Duration,
}

impl Directives {
    pub fn of<'a>(values: impl Iterator<Item = &'a [u8]>) -> Self {
        let mut all = Self::default();
        for line in values {
            let is_unclosed = split_directives(line, |one| all.add(one));
            // An open quote may have hidden a `private`.
            all.no_store |= is_unclosed;
        }
        all
    }

    /// The directives that bind a shared cache in front of an application, and whether `Expires`
    /// still counts. A valid `CDN-Cache-Control` replaces both standard fields (RFC 9213, section
    /// 2.2). A ban on storing is obeyed even where that field is malformed or names no lifetime.
    fn for_gateway(lines: FieldLines<'_>) -> (Self, bool) {
        let standard = Self::of(lines.named("cache-control"));
        let (mut targeted, mut count, mut is_valid) = (Self::default(), 0, true);
        for line in lines.named("cdn-cache-control") {
            let is_unclosed = split_directives(line, |member| {
                let member = member.trim_ascii();
                let directive = member.split(|&byte| byte == b';').next().unwrap_or(member);
                (count, is_valid) = (count + 1, is_valid && is_dictionary_member(directive));
                targeted.add(directive);
            });
            targeted.no_store |= is_unclosed;
        }
        let is_targeted = count > 0 && is_valid;
        let mut chosen = if is_targeted { targeted } else { standard };
        let has_lifetime = chosen.max_age.or(chosen.shared_max_age).is_some();
        chosen.no_store |= targeted.no_store
            || (standard.no_store && !has_lifetime)
            || Self::of(lines.named("surrogate-control")).no_store;
        (chosen, !is_targeted)
    }

    fn add(&mut self, directive: &[u8]) {
        let mut parts = directive.splitn(2, |&byte| byte == b'=');
        let name = parts.next().unwrap_or_default().trim_ascii();
        let time = match &name.to_ascii_lowercase()[..] {
            b"no-store" | b"private" => return self.no_store = true,
            b"public" => return self.public = true,
            b"no-cache" => return self.no_cache = true,
            b"must-revalidate" | b"proxy-revalidate" => return self.must_revalidate = true,
            b"must-understand" => return self.must_understand = true,
            b"no-transform" => return self.no_transform = true,
            b"max-age" => &mut self.max_age,
            b"s-maxage" => &mut self.shared_max_age,
            b"stale-while-revalidate" => &mut self.stale_while_revalidate,
            b"stale-if-error" => &mut self.stale_if_error,
            _ => return,
        };
        time.get_or_insert(parts.next().and_then(seconds).unwrap_or_default());
    }
}

impl Freshness {
    /// `None` if the response may not be stored, or would be of no use. `delay` is the time from the
    /// request to the response, and `assumed` is the lifetime of a response that states none.
    pub fn of(
        status: Status,
        lines: FieldLines<'_>,
        arrived: SystemTime,
        delay: Duration,
        assumed: Option<Duration>,
    ) -> Option<Self> {
        let (directives, obeys_expires) = Directives::for_gateway(lines);
        let accelerated =
            (lines.named("x-accel-expires").next()).map(|it| accel_expires(it, arrived));
        if directives.no_store
            || accelerated == Some(Duration::ZERO)
            || status.is_interim()
            || matches!(status.0, 206 | 304 | 412 | 416)
            || (directives.must_understand && status.reason().is_empty())
        {
            return None;
        }
        let until_expiry = || {
            let expires = lines.named("expires").next().filter(|_| obeys_expires)?;
            let made = lines.named("date").next().and_then(date).unwrap_or(arrived);
            let left = date(expires).and_then(|expires| expires.duration_since(made).ok());
            Some(left.unwrap_or_default())
        };
        let explicit = accelerated
            .or(directives.shared_max_age)
            .or(directives.max_age)
            .or_else(until_expiry);
        // RFC 9110, section 15.1.
        let is_heuristically_cacheable = matches!(
            status.0,
            200 | 203 | 204 | 300 | 301 | 308 | 404 | 405 | 410 | 414 | 501
        );
        // RFC 9111, section 3.
        if explicit.is_none() && !is_heuristically_cacheable {
            return None;
        }
        let named = directives.no_cache.then_some(Duration::ZERO).or(explicit);
        // By section 4.2.4 `s-maxage` forbids stale responses too, but applications that send it
        // beside `stale-while-revalidate` or `stale-if-error` mean both.
        let may_be_stale = !(directives.no_cache || directives.must_revalidate);
        let grace = |time: Option<Duration>| time.filter(|_| may_be_stale).unwrap_or_default();
        // Section 4.2.3 lets a cache trust `Age` alone. `Date` is ignored, since its one-second
        // steps would eat a one-second lifetime. The delay counts only beside an `Age`, or a page
        // that takes longer to make than it lives would never be fresh.
        let age = lines
            .named("age")
            .next()
            .and_then(|ages| seconds(list(ages).next()?));
        let freshness = Self {
            lifetime: named.or(assumed)?,
            is_assumed: named.is_none(),
            is_public: directives.public,
            age: age.map_or(Duration::ZERO, |age| age + delay),
            while_revalidating: grace(directives.stale_while_revalidate),
            if_error: grace(directives.stale_if_error),
        };
        let longest = freshness.lifetime + freshness.while_revalidating.max(freshness.if_error);
        (longest > freshness.age || lines.has("etag") || lines.has("last-modified"))
            .then_some(freshness)
    }
}

/// Splits at commas outside quoted strings. Returns whether a quote was left open.
fn split_directives(line: &[u8], each: impl FnMut(&[u8])) -> bool {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let separates = |byte: &u8| {
        is_quoted ^= *byte == b'"' && !is_escaped;
        is_escaped = is_quoted && *byte == b'\\' && !is_escaped;
        *byte == b',' && !is_quoted
    };
    line.split(separates).for_each(each);
    is_quoted
}

/// Whether a directive has the form of a Structured Fields dictionary member: a key in lower case,
/// and no space around any `=` (RFC 8941, section 3.2).
fn is_dictionary_member(directive: &[u8]) -> bool {
    let is_key_byte =
        |byte: &&u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-' | b'.' | b'*');
    let key_len = directive.iter().take_while(is_key_byte).count();
    matches!(directive.first(), Some(b'a'..=b'z' | b'*'))
        && matches!(directive[key_len..], [] | [b'=', b'!'..=b'~', ..])
}

/// The lifetime that nginx's `X-Accel-Expires` gives: seconds, or `@` and a Unix time. Zero for any
/// other value, such as `off`.
fn accel_expires(value: &[u8], now: SystemTime) -> Duration {
    let lifetime = match value.strip_prefix(b"@") {
        Some(time) => decimal(time).and_then(|time| {
            let left = Duration::from_secs(time).checked_sub(now.duration_since(UNIX_EPOCH).ok()?);
            Some(left?.min(Duration::from_secs(MAX_SECONDS)))
        }),
        None => seconds(value),
    };
    lifetime.unwrap_or_default()
}

fn seconds(text: &[u8]) -> Option<Duration> {
    let digits = match text.trim_ascii() {
        [b'"', quoted @ .., b'"'] => quoted,
        token => token,
    };
    Some(Duration::from_secs(decimal(digits)?.min(MAX_SECONDS)))
}
