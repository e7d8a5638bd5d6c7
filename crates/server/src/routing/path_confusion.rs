//! Defends routes against path confusion: an application that reads a path differently from us.
//!
//! Files are found by our own reading of a path. A back end gets the path as the client wrote it,
//! so the request must also satisfy every route that a lenient reading could lead to.

use highwater_http::lenient_path::{self, Reading};
use highwater_http::{Refusal, Status, path};

use super::Matched;
use super::aliases::{aliases, refusing_patterns};
use super::condition::{Readings, Subject};
use crate::config::protection::originals;
use crate::config::{Action, Guards, Pattern, Route, Site};

/// A path with more segments that could name a script is taken to match any pattern, and none.
const MAX_SCRIPT_NAMES: usize = 8;

pub const TRAVERSAL: Refusal = Refusal::new(Status::BAD_REQUEST, "the path holds a .. segment");

/// Refuses a request whose application could take it for one outside its route, or for one that
/// another route refuses. `space` is a scratch buffer.
pub fn confine(subject: Subject<'_>, space: &mut Vec<u8>) -> Result<(), Refusal> {
    let matched = subject.matched;
    let handler = &matched.route.handler;
    if matched.site.has_refusals {
        let mut others = other_routes(subject, space)?;
        others.extend(refusing_patterns(matched, space));
        let status = others.into_iter().find_map(|route| {
            let condition = route.condition.as_ref();
            (route.refusal())
                .filter(|_| condition.is_none_or(|it| subject.meets(it, Readings::Any, space)))
        });
        return status.map_or(Ok(()), |status| {
            Err(Refusal::new(status, "this path is not served"))
        });
    }
    if handler.prefix.is_empty() && !matched.route.is_exact && !handler.has_base_path() {
        return Ok(());
    }
    // Where the prefix is stripped, the `..` segments that we resolve do not lead out of it.
    let mut encoded = Vec::new();
    let sent = if handler.strips_prefix() && matched.raw_path != matched.path {
        path::encode(matched.path, &mut encoded);
        &encoded
    } else {
        matched.raw_path
    };
    match lenient_path::normalise(sent, space) {
        Reading::Traversal => Err(TRAVERSAL),
        _ => Ok(()),
    }
}

/// The guards of the routes, beside its own, that the request could be taken for.
pub fn other_guards<'a>(
    subject: Subject<'a>,
    space: &mut Vec<u8>,
) -> Result<Vec<&'a Guards>, Refusal> {
    let others = other_routes(subject, space)?.into_iter();
    Ok(others.filter_map(|route| route.guards.as_deref()).collect())
}

/// Whether the route's files or application could take the path for one that matches `folded`.
pub fn may_match(matched: &Matched<'_>, folded: &Pattern, space: &mut Vec<u8>) -> bool {
    let handler = &matched.route.handler;
    let mut is_file = |ending: &[u8]| {
        space.clear();
        space.extend(
            matched
                .path
                .iter()
                .chain(ending)
                .map(u8::to_ascii_lowercase),
        );
        originals(space).any(|path| folded.matches_lossily(path))
    };
    if is_file(b"")
        || handler
            .files
            .as_ref()
            .is_some_and(|files| files.endings(matched.path).any(is_file))
    {
        return true;
    }
    let indexes = handler.scripts().into_iter().flat_map(|it| &it.index);
    let mut is_match = |reading: &mut Vec<u8>| {
        reading.make_ascii_lowercase();
        let len = reading.len();
        let mut is_with = |parts: &[&[u8]]| {
            reading.extend(parts.iter().copied().flatten());
            let is_match = folded.matches_lossily(reading);
            reading.truncate(len);
            is_match
        };
        is_with(&[])
            || is_with(&[b"/"])
            || (indexes.clone()).any(|name| is_with(&[b"/", &name.to_ascii_lowercase()]))
    };
    handler.action.is_some()
        && (any_reading(matched, space, &mut is_match).unwrap_or(true)
            || (aliases(matched, space).iter_mut()).any(|alias| is_match(&mut alias.path)))
}

/// Whether the path matches `pattern` however the route's application reads it.
pub fn must_match(matched: &Matched<'_>, pattern: &Pattern, space: &mut Vec<u8>) -> bool {
    let differs = |reading: &mut Vec<u8>| {
        !pattern.matches_lossily(reading) && {
            reading.push(b'/');
            let is_match = matched.path.ends_with(b"/") && pattern.matches_lossily(reading);
            reading.pop();
            !is_match
        }
    };
    pattern.matches_lossily(matched.path)
        && (matched.route.handler.action.is_none()
            || any_reading(matched, space, differs) == Some(false))
}

/// Whether `test` holds for any lenient reading of the path, which it is given without a final
/// slash. `None` if the path could mean anything.
fn any_reading(
    matched: &Matched<'_>,
    space: &mut Vec<u8>,
    mut test: impl FnMut(&mut Vec<u8>) -> bool,
) -> Option<bool> {
    let shorter = shorter_readings(matched);
    for raw in std::iter::once(matched.raw_path).chain(shorter.iter().map(Vec::as_slice)) {
        if lenient_path::normalise(raw, space) != Reading::Whole {
            return None;
        }
        // `/a.php/b` runs the script `/a.php`.
        for scripts_left in (0..=MAX_SCRIPT_NAMES).rev() {
            if test(space) {
                return Some(true);
            }
            match last_script_end(space) {
                Some(_) if scripts_left == 0 => return None,
                Some(end) => space.truncate(end),
                None => break,
            }
        }
    }
    Some(false)
}

/// Where the last segment ends that has an extension such as `.php` and is followed by another.
fn last_script_end(path: &[u8]) -> Option<usize> {
    memchr::memrchr_iter(b'/', path).find(|&end| {
        let name = path[..end]
            .rsplit(|&byte| byte == b'/')
            .next()
            .unwrap_or_default();
        let dot = memchr::memrchr(b'.', name).filter(|&at| at > 0);
        dot.is_some_and(|at| name.get(at + 1).is_some_and(u8::is_ascii_alphabetic))
    })
}

fn other_routes<'a>(subject: Subject<'a>, space: &mut Vec<u8>) -> Result<Vec<&'a Route>, Refusal> {
    let Subject {
        request, matched, ..
    } = subject;
    let (site, mut others) = (matched.site, Vec::new());
    let has_action = matched.route.handler.action.is_some();
    if has_action {
        let own = match &matched.route.condition {
            Some(it) if !subject.meets(it, Readings::All, space) => site.route(matched.path),
            _ => Some(matched.route),
        };
        others.extend(own.filter(|own| own.index != matched.route.index));
        reachable(site, matched.raw_path, own, space, &mut others)?;
        for shorter in shorter_readings(matched) {
            reachable(site, &shorter, own, space, &mut others)?;
        }
    }
    for alias in aliases(matched, space) {
        let (mut found, own) = (Vec::new(), site.route(&alias.path));
        let overruling = own.filter(|_| alias.is_plain);
        collect(
            site,
            &alias.encoded(),
            &alias.path,
            alias.reading,
            overruling,
            &mut found,
        );
        found.extend(overruling);
        others.extend(
            found
                .into_iter()
                .filter(|it| alias.is_restricted_by(it, matched.route)),
        );
    }
    // A rewrite can pass the old path on, and scripts are told it.
    if matched.raw_path != request.path {
        let asked = site.route(matched.asked_path);
        // A rewrite away from a path that is refused is how the operator lets it through.
        others.extend(asked.filter(|asked| asked.refusal().is_none()));
        if has_action {
            reachable(site, request.path, asked, space, &mut others)?;
        }
    }
    Ok(others)
}

/// What is left of the path for a program that takes its first segment for a host or a script.
pub fn shorter_readings(matched: &Matched<'_>) -> Vec<Vec<u8>> {
    let handler = &matched.route.handler;
    let (raw, prefix) = (matched.raw_path, &*handler.prefix);
    // The path from before a rewrite need not have the prefix.
    let rest = matched.path.strip_prefix(prefix).unwrap_or_default();
    let mut readings = Vec::from_iter(after_authority(raw).map(Vec::from));
    let mut add = |tail: &[u8], is_raw: bool| {
        let mut reading = Vec::new();
        path::encode(prefix, &mut reading);
        match is_raw {
            true => reading.extend_from_slice(tail),
            false => path::encode(tail, &mut reading),
        }
        readings.push(reading);
    };
    // The prefix may be stripped.
    if let Some(tail) = raw.strip_prefix(prefix).and_then(after_authority) {
        add(tail, true);
    }
    if let Some(tail) = after_authority(rest) {
        add(tail, false);
    }
    // Frameworks route `/index.php/a` as `/a`.
    if let Some(Action::Gateway(gateway)) = &handler.action
        && let Some(scripts) = &gateway.scripts
        && let Some(tail) = (scripts.front_controller.as_ref()).and_then(|name| after(rest, name))
    {
        add(tail, false);
    }
    readings
}

/// To a browser's URL parser, which Node.js has too, `//x/a` is the path `/a` on the host `x`.
fn after_authority(path: &[u8]) -> Option<&[u8]> {
    let is_slash = |byte: &u8| matches!(byte, b'/' | b'\\');
    let host = path
        .iter()
        .position(|byte| !is_slash(byte))
        .filter(|&at| at > 1)?;
    Some(&path[host + path[host..].iter().position(is_slash)?..])
}

/// Adds the restricted routes that some reading of `raw` leads to, other than `own`.
fn reachable<'a>(
    site: &'a Site,
    raw: &[u8],
    own: Option<&Route>,
    lenient: &mut Vec<u8>,
    found: &mut Vec<&'a Route>,
) -> Result<(), Refusal> {
    let reading = lenient_path::normalise(raw, lenient);
    if reading == Reading::Traversal {
        return Err(TRAVERSAL);
    }
    collect(site, raw, lenient, reading, own, found);
    Ok(())
}

/// As [`reachable`], given the lenient reading of `raw`.
fn collect<'a>(
    site: &'a Site,
    raw: &[u8],
    lenient: &[u8],
    reading: Reading,
    own: Option<&Route>,
    found: &mut Vec<&'a Route>,
) {
    let is_open_ended = reading != Reading::Whole;
    site.routes.visit_guarded(lenient, is_open_ended, |route| {
        let path = route.path.strip_suffix(b"/").unwrap_or(&route.path);
        let may_reach = match after(lenient, path) {
            Some([]) => true,
            // An exact route for `/setup.php` also covers `/setup.php/x`, which runs that script.
            Some(_) => {
                !route.is_exact
                    || path
                        .rsplit(|&byte| byte == b'/')
                        .next()
                        .is_some_and(|name| name.contains(&b'.'))
            }
            None => is_open_ended && after(path, lenient).is_some(),
        };
        // An inner route's guards replace these, but only if every program reads the path as its.
        let is_overruled = |own: &Route| {
            std::ptr::eq(own, route)
                || (own.index > route.index
                    && (!route.is_exact || own.condition.is_some())
                    && route.covers(&own.path)
                    && is_plainly_in(raw, own))
        };
        if may_reach && !own.is_some_and(is_overruled) {
            found.push(route);
        }
    });
}

/// What follows `segments` in `path`, if it begins with them whole, in any letter case.
pub fn after<'a>(path: &'a [u8], segments: &[u8]) -> Option<&'a [u8]> {
    let (start, rest) = path.split_at_checked(segments.len())?;
    (start.eq_ignore_ascii_case(segments) && matches!(rest, [] | [b'/', ..])).then_some(rest)
}

/// Whether `raw` begins with the route's path in its plain or its standard encoded form.
fn is_plainly_in(raw: &[u8], route: &Route) -> bool {
    route.covers(raw) || {
        let mut encoded = Vec::new();
        path::encode(&route.path, &mut encoded);
        matches!(raw.strip_prefix(&*encoded), Some([] | [b'/', ..]))
    }
}
