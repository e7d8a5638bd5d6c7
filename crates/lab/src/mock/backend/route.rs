//! `--route`: paths with a service time of their own.

use std::str::FromStr;
use std::time::Duration;

use crate::units;

#[derive(Clone, Debug, Default)]
pub struct Route {
    /// A prefix of the path, in which a segment `*` stands for any one segment.
    pub prefix: String,
    pub service_time: Duration,
    /// The request needs no worker, as for a static file or a long poll.
    pub skips_queue: bool,
    /// The reply is an event stream that lasts for the service time.
    pub streams: bool,
    /// `None` for `--body-size`.
    pub body_bytes: Option<usize>,
}

impl Route {
    pub fn matches(&self, path: &[u8]) -> bool {
        let mut segments = path.split(|&byte| byte == b'/');
        let mut patterns = self.prefix.split('/').peekable();
        while let Some(pattern) = patterns.next() {
            let is_last = patterns.peek().is_none();
            let fits = segments.next().is_some_and(|segment| {
                pattern == "*"
                    || segment == pattern.as_bytes()
                    || is_last && segment.starts_with(pattern.as_bytes())
            });
            if !fits {
                return false;
            }
        }
        true
    }
}

impl FromStr for Route {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (prefix, settings) = (text.split_once('='))
            .filter(|(prefix, _)| prefix.starts_with('/') && !prefix.contains('?'))
            .ok_or("write PATH=TIME, such as /search=200ms or /assets/=1ms,skip-queue")?;
        if (prefix.split('/')).any(|segment| segment != "*" && segment.contains('*')) {
            return Err("a * stands for a whole segment, as in /users/*/edit".into());
        }
        let mut settings = settings.split(',').map(str::trim);
        let mut route = Self {
            prefix: prefix.into(),
            service_time: units::parse_duration(settings.next().unwrap_or_default())?,
            ..Self::default()
        };
        for setting in settings {
            match (setting, setting.strip_prefix("size=")) {
                ("skip-queue", _) => route.skips_queue = true,
                ("stream", _) => route.streams = true,
                (_, Some(size)) => route.body_bytes = Some(parse_body_size(size)?),
                _ => {
                    return Err(format!(
                        "{setting:?} is not skip-queue, stream or size=SIZE"
                    ));
                }
            }
        }
        if route.streams && route.body_bytes.is_some() {
            return Err("a stream has no size".into());
        }
        Ok(route)
    }
}

pub fn parse_body_size(text: &str) -> Result<usize, String> {
    match units::parse_size(text)? {
        size @ ..=0x4000_0000 => Ok(size as usize),
        _ => Err(format!("{text:?} is more than 1GiB")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_matches_by_prefix_and_a_star_is_one_segment() {
        for (prefix, path, expected) in [
            ("/", "/", true),
            ("/a", "/ab/c", true),
            ("/a/", "/a", false),
            ("/a/", "/ab/", false),
            ("/a/*", "/a/b/c", true),
            ("/*/*/blame/", "/x/y/blame/z", true),
            ("/*/*/blame/", "/x/y/issues/blame/", false),
        ] {
            let route: Route = format!("{prefix}=1ms").parse().unwrap();
            assert_eq!(route.matches(path.as_bytes()), expected, "{prefix} {path}");
        }
    }

    #[test]
    fn a_malformed_route_is_refused() {
        for text in [
            "/a",
            "a=1s",
            "/a=",
            "/*.css=1s",
            "/a=1s,fast",
            "/a=1s,stream,size=1",
        ] {
            assert!(text.parse::<Route>().is_err(), "{text}");
        }
    }
}
