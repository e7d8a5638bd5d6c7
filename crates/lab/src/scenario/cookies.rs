//! One visitor's cookies (RFC 6265). A run has one server, so `Domain` and `Secure` are ignored.

use std::time::{Duration, SystemTime};

/// RFC 6265, section 6.1, asks for at least 50. Past this number the oldest cookie is dropped.
const MAX_COOKIES: usize = 180;

/// Oldest first.
#[derive(Default)]
pub struct Jar(Vec<Cookie>);

struct Cookie {
    name: String,
    value: String,
    path: String,
    expires: Option<SystemTime>,
}

impl Jar {
    /// Applies a `Set-Cookie` from the reply to a request for `target`.
    pub fn store(&mut self, set_cookie: &str, target: &str) {
        let Ok(parsed) = cookie::Cookie::parse(set_cookie) else {
            return;
        };
        let directory = path_of(target).rsplit_once('/').map(|(before, _)| before);
        let path = (parsed.path().filter(|path| path.starts_with('/')))
            .or(directory.filter(|directory| !directory.is_empty()));
        let expires = match parsed.max_age() {
            Some(age) => SystemTime::now().checked_add(Duration::try_from(age).unwrap_or_default()),
            None => parsed.expires_datetime().map(SystemTime::from),
        };
        let cookie = Cookie {
            name: parsed.name().into(),
            value: parsed.value().into(),
            path: path.unwrap_or("/").into(),
            expires,
        };
        (self.0).retain(|old| old.name != cookie.name || old.path != cookie.path);
        if cookie.is_live() {
            self.0.push(cookie);
            self.0.drain(..self.0.len().saturating_sub(MAX_COOKIES));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn value(&self, name: &str) -> Option<&str> {
        let cookie = (self.0.iter()).rfind(|cookie| cookie.name == name && cookie.is_live());
        Some(&cookie?.value)
    }

    /// Appends the cookies for `target` to the value of a `Cookie` header, longest path first.
    pub fn write(&self, target: &str, header: &mut Vec<u8>) {
        let path = path_of(target);
        let applies = |cookie: &&Cookie| cookie.covers(path) && cookie.is_live();
        let mut cookies: Vec<_> = self.0.iter().filter(applies).collect();
        cookies.sort_by_key(|cookie| std::cmp::Reverse(cookie.path.len()));
        for cookie in cookies {
            let separator = if header.is_empty() { "" } else { "; " };
            for part in [separator, &cookie.name, "=", &cookie.value] {
                header.extend_from_slice(part.as_bytes());
            }
        }
    }
}

impl Cookie {
    fn is_live(&self) -> bool {
        self.expires.is_none_or(|at| at > SystemTime::now())
    }

    /// RFC 6265, section 5.1.4.
    fn covers(&self, path: &str) -> bool {
        path.strip_prefix(&self.path).is_some_and(|rest| {
            rest.is_empty() || rest.starts_with('/') || self.path.ends_with('/')
        })
    }
}

fn path_of(target: &str) -> &str {
    target.split_once('?').map_or(target, |(path, _)| path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cookies_follow_their_paths_and_can_be_replaced_or_deleted() {
        let mut jar = Jar::default();
        for (set_cookie, target) in [
            ("a=old", "/login?next=/x/y"),
            ("a=\"1\"; Secure; HttpOnly; Max-Age=3600", "/"),
            ("b=2", "/shop/cart"),
            ("c=3; Path=/", "/shop/cart"),
            ("c=; path=/; expires=Thu, 01 Jan 1970 00:00:00 GMT", "/"),
            ("d=4; Max-Age=0; Expires=Fri, 01 Jan 2100 00:00:00 GMT", "/"),
            ("no pair", "/"),
        ] {
            jar.store(set_cookie, target);
        }
        for (target, expected) in [
            ("/", "a=\"1\""),
            ("/shop?q", "b=2; a=\"1\""),
            ("/shop/x", "b=2; a=\"1\""),
            ("/shopping", "a=\"1\""),
        ] {
            let mut header = Vec::new();
            jar.write(target, &mut header);
            assert_eq!(header, expected.as_bytes(), "{target}");
        }
    }

    #[test]
    fn the_jar_is_bounded() {
        let mut jar = Jar::default();
        (0..1000).for_each(|number| jar.store(&format!("c{number}=x"), "/"));
        assert_eq!((jar.0.len(), jar.value("c999")), (MAX_COOKIES, Some("x")));
    }
}
