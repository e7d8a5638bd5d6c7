//! Redirects, which routing, files and scripts all give.

use highwater_http::{Refusal, Status, path};

use super::Response;
use crate::config::{Template, TemplateVariables};

impl Response {
    pub fn redirect(to: &Template, variables: &TemplateVariables<'_>, status: Status) -> Self {
        let mut location = Vec::new();
        to.fill(variables, &mut location);
        Self::refusal(Refusal::new(status, "this is at another address"))
            .with_field("Location", &location)
    }

    /// Redirects to a directory's path with its final slash. A decoded path has no empty segment,
    /// and encoding escapes a backslash, so no client can read the location as another host's.
    pub fn add_slash(decoded: &[u8], query: Option<&[u8]>) -> Self {
        let mut location = Vec::new();
        path::encode(decoded, &mut location);
        location.push(b'/');
        if let Some(query) = query {
            location.push(b'?');
            location.extend_from_slice(query);
        }
        let reason = "a directory's path ends in a slash";
        Self::refusal(Refusal::new(Status::MOVED_PERMANENTLY, reason))
            .with_field("Location", &location)
    }
}
