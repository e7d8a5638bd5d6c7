//! `affinity-cookie`: a cookie that brings a client back to the back end that it had.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use highwater_http::RequestHead;

use super::{BackendConfig, Handler};

#[derive(Debug)]
pub struct Affinity {
    cookie: String,
    /// The cookie's value for each back end. It follows from the name alone, so it means the same
    /// after a reload or a restart, and to every replica.
    values: Vec<String>,
}

impl Affinity {
    pub fn new(cookie: &str, members: &[BackendConfig]) -> Result<Self, &'static str> {
        http::HeaderName::try_from(cookie).or(Err("give a cookie's name, such as \"server\""))?;
        let value = |member: &BackendConfig| {
            let mut digest = crc64fast::Digest::new();
            digest.write(member.name.as_bytes());
            format!("{:016x}", digest.sum64())
        };
        Ok(Self {
            cookie: cookie.into(),
            values: members.iter().map(value).collect(),
        })
    }

    pub fn cookie(&self) -> &str {
        &self.cookie
    }

    /// The name of a cookie that two of these handlers would overwrite for each other, since their
    /// back ends differ.
    pub fn clash<'a>(handlers: impl Iterator<Item = &'a Arc<Handler>>) -> Option<&'a str> {
        let mut groups = HashMap::new();
        let mut all = handlers.filter_map(|handler| handler.affinity.as_ref());
        let clashing = all.find(|&it| {
            let group = BTreeSet::from_iter(&it.values);
            *groups.entry(&it.cookie).or_insert_with(|| group.clone()) != group
        });
        clashing.map(Self::cookie)
    }

    /// The index of the back end that the request's cookie names.
    pub fn pinned(&self, request: &RequestHead<'_>) -> Option<usize> {
        let lines = request.fields.named("cookie");
        lines
            .flat_map(|line| line.split(|&byte| byte == b';'))
            .find_map(|pair| {
                let rest = pair.trim_ascii().strip_prefix(self.cookie.as_bytes())?;
                let given = rest.strip_prefix(b"=")?;
                self.values
                    .iter()
                    .position(|value| value.as_bytes() == given)
            })
    }

    /// The value of the `Set-Cookie` that pins a client to this back end.
    pub fn set_cookie(&self, index: usize, is_secure: bool) -> String {
        let secure = if is_secure { "; Secure" } else { "" };
        format!(
            "{}={}; Path=/; HttpOnly{secure}",
            self.cookie, self.values[index]
        )
    }
}
