//! Content that a route guards, wherever else in its site a request may find it.
//!
//! A mount is a directory that a handler serves. Each route that changes who is admitted marks a
//! place on disk in every mount around it. Within one mount the innermost mark decides, as the
//! longest route does, and a request must satisfy every mount that holds the file.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::Requester;
use super::names::{ancestors, originals};
use super::resolver::{FileId, RealPath, Resolver};
use crate::config::{Guards, Handler, Root, Route, Site};

/// The address of a handler, and the id of one of its roots.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Mount(usize, u64);

/// A mark at `rest` under `root`.
pub struct Rule {
    site: usize,
    root: PathBuf,
    rest: Vec<u8>,
    /// `None` for the file of an exact route that refuses.
    mark: Option<Mark>,
}

#[derive(Clone)]
struct Mark {
    mount: Mount,
    /// Whether it leaves out what lies under the place.
    is_exact: bool,
    /// `None` admits nobody.
    guards: Option<Guards>,
}

/// By [`Site::index`].
pub struct Index(HashMap<usize, Marks>);

#[derive(Default)]
struct Marks {
    by_path: HashMap<RealPath, Vec<Mark>>,
    /// For the hard links of single files.
    by_id: HashMap<FileId, Vec<Mark>>,
    /// Files whose copies and links are withheld.
    refused: HashSet<RealPath>,
}

pub fn rules(site: &Site) -> Vec<Rule> {
    let mut rules = Vec::new();
    if !(site.routes.iter())
        .any(|route| admitted(route) != Some(Guards::default()) || route.refusal().is_some())
    {
        return rules;
    }
    let prefixes = (site.routes.iter()).filter(|it| !it.is_exact && it.condition.is_none());
    let prefixes: HashMap<&[u8], &Route> = prefixes.map(|route| (&*route.path, route)).collect();
    for route in site.routes.iter() {
        let is_listed = !route.is_exact && route.condition.is_none();
        let outer = ancestors(&route.path).skip(usize::from(is_listed));
        let mut around = Vec::from_iter(outer.filter_map(|path| prefixes.get(path).copied()));
        let guards = admitted(route);
        let changes_guards = around.first().is_none_or(|outer| admitted(outer) != guards);
        if route.is_exact && route.condition.is_none() && route.refusal().is_some() {
            for Route { handler, .. } in &around {
                rules.extend(handler.roots().map(|root| Rule {
                    site: site.index,
                    root: root.path.clone(),
                    rest: route.path[handler.prefix.len()..].into(),
                    mark: None,
                }));
            }
        }
        around.insert(0, route);
        // Of the routes that share a handler, the outermost mounts it.
        around.reverse();
        around.dedup_by(|inner, outer| Arc::ptr_eq(&inner.handler, &outer.handler));
        // A route with `when` has the guards of its place, which the route without has marked.
        let changes_guards = changes_guards && route.condition.is_none();
        around.retain(|&mounting| changes_guards || std::ptr::eq(mounting, route));
        for mounting in around {
            for root in mounting.handler.roots() {
                rules.extend(places(route, mounting).map(|(rest, is_exact)| Rule {
                    site: site.index,
                    root: root.path.clone(),
                    rest,
                    mark: Some(Mark {
                        mount: Mount::of(&mounting.handler, root),
                        is_exact,
                        guards: guards.clone(),
                    }),
                }));
            }
        }
    }
    rules
}

/// Who may have a route's content. An exact route that refuses leaves its file within reach as a
/// front controller, an index, or the `.html` form of a clean URL.
/// One with `when` refuses only some requests.
fn admitted(route: &Route) -> Option<Guards> {
    (route.is_exact || route.condition.is_some() || route.refusal().is_none()).then(|| Guards {
        rate_limit: None,
        ..route.guards.as_deref().cloned().unwrap_or_default()
    })
}

/// The paths under a mount that hold the content of `route`, and whether each is exact.
fn places(route: &Route, mounting: &Route) -> impl Iterator<Item = (Vec<u8>, bool)> {
    let rest = &route.path[mounting.handler.prefix.len()..];
    let endings: Vec<&[u8]> = match &mounting.handler.files {
        Some(files) if !rest.is_empty() => files.endings(rest).collect(),
        _ => Vec::new(),
    };
    let files = (endings.into_iter()).map(move |ending| ([rest, ending].concat(), true));
    files.chain([(
        rest.strip_suffix(b"/").unwrap_or(rest).into(),
        route.is_exact,
    )])
}

impl Mount {
    fn of(handler: &Arc<Handler>, root: &Root) -> Self {
        Self(Arc::as_ptr(handler).addr(), root.id)
    }
}

impl Index {
    pub fn new(rules: &[Rule], resolver: &mut Resolver) -> Self {
        let mut sites = HashMap::<usize, Marks>::default();
        for rule in rules {
            let marks = sites.entry(rule.site).or_default();
            let Some(mark) = &rule.mark else {
                marks.refused.insert(resolver.join(&rule.root, &rule.rest));
                continue;
            };
            let whole = [rule.root.as_os_str().as_bytes(), &rule.rest].concat();
            let (real, id) = resolver.resolve(OsStr::from_bytes(&whole).as_ref());
            let mut paths = vec![resolver.join(&rule.root, &rule.rest), real];
            paths.dedup();
            for path in paths {
                (marks.by_path.entry(path).or_default()).push(mark.clone());
            }
            if let Some(id) = id.filter(|id| id.is_regular) {
                marks.by_id.entry(id).or_default().push(mark.clone());
            }
        }
        Self(sites)
    }

    pub fn bars_id(&self, requester: Requester<'_>, id: FileId) -> bool {
        let marks = self.0.get(&requester.site);
        (marks.and_then(|marks| marks.by_id.get(&id))).is_some_and(|marks| bar(marks, requester))
    }

    /// Whether `real` is a copy of a file that an exact route refuses or, if a symlink led to it,
    /// that file itself.
    pub fn is_alias_of_refused(&self, site: usize, real: &[u8], is_linked: bool) -> bool {
        let mut names = originals(real).skip(usize::from(!is_linked));
        (self.0.get(&site)).is_some_and(|marks| names.any(|name| marks.refused.contains(name)))
    }

    /// `root_len` is the length of the requester's root within `real`, if the file lies under it.
    pub fn bars_path(
        &self,
        requester: Requester<'_>,
        real: &[u8],
        root_len: Option<usize>,
        decided: &mut Vec<Mount>,
    ) -> bool {
        let Some(Marks { by_path, .. }) = self.0.get(&requester.site) else {
            return false;
        };
        let own_mount = Mount::of(requester.handler, requester.root);
        decided.clear();
        for place in ancestors(real) {
            let marks = by_path.get(place).into_iter().flatten();
            let marks = marks.filter(|mark| !mark.is_exact || place.len() == real.len());
            // A route that names a guarded directory, or one within it, publishes it on purpose.
            let is_published = root_len.is_some_and(|len| place.len() <= len);
            for Mark { mount, .. } in marks.clone() {
                if (is_published && *mount != own_mount) || decided.contains(mount) {
                    continue;
                }
                decided.push(*mount);
                if bar(marks.clone().filter(|mark| mark.mount == *mount), requester) {
                    return true;
                }
            }
        }
        let is_in_root = |original: &&[u8]| root_len.is_none_or(|len| original.len() > len);
        let originals = originals(real).skip(1).filter(is_in_root);
        (originals.filter_map(|original| by_path.get(original))).any(|marks| bar(marks, requester))
    }
}

/// Where several routes mark one place, passing the guards of any of them is enough.
fn bar<'a>(marks: impl IntoIterator<Item = &'a Mark>, requester: Requester<'_>) -> bool {
    let none = Guards::default();
    let passed = requester.guards.unwrap_or(&none);
    let mut guards = marks.into_iter().filter_map(|mark| mark.guards.as_ref());
    !guards.any(|guards| guards.admits_all_of(passed))
}
