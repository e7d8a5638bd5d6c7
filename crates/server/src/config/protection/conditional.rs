//! Content that a route with `when` guards or refuses. A condition is judged on a request's path, so
//! a symlink must not lead to such content from a path that the route would not have judged.

use std::collections::HashMap;
use std::sync::Arc;

use crate::config::{Condition, Site};

pub struct Rule {
    site: usize,
    /// The route's path, in lower case.
    path: Vec<u8>,
    is_exact: bool,
    condition: Arc<Condition>,
}

pub fn rules(site: &Site) -> impl Iterator<Item = Rule> {
    // Inner routes inherit a condition. The outermost comes last, and is where it was written.
    let mut rules = HashMap::new();
    for route in site.routes.iter() {
        let added = route.guards.iter().flat_map(|guards| &guards.conditional);
        let guarding = added
            .filter(|it| it.guards.restrict())
            .map(|it| &it.condition);
        let refusing = route.condition.iter().filter(|_| route.refusal().is_some());
        for condition in guarding.chain(refusing) {
            let rule = Rule {
                site: site.index,
                path: route.path.to_ascii_lowercase(),
                is_exact: route.is_exact,
                condition: Arc::clone(condition),
            };
            rules.insert(Arc::as_ptr(condition), rule);
        }
    }
    rules.into_values()
}

/// Whether a link at the path `link` hides that its file has the path `target`. Both follow `prefix`.
pub fn bar_link(rules: &[Rule], site: usize, prefix: &[u8], link: &[u8], target: &[u8]) -> bool {
    let mut rules = rules.iter().filter(|rule| rule.site == site).peekable();
    if rules.peek().is_none() {
        return false;
    }
    let [link, target] = [link, target].map(|rest| [prefix, rest].concat().to_ascii_lowercase());
    rules.any(|rule| rule.covers(&target) && !rule.covers(&link))
}

impl Rule {
    fn covers(&self, path: &[u8]) -> bool {
        let is_under = match path.strip_prefix(&*self.path) {
            Some([]) => true,
            Some([b'/', ..]) => !self.is_exact,
            _ => false,
        };
        let patterns = self.condition.path_patterns();
        is_under
            && (patterns.is_empty() || patterns.iter().any(|it| it.folded.matches_lossily(path)))
    }
}
