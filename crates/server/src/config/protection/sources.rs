//! The source of scripts, which is run and never sent.

use std::path::PathBuf;

use foldhash::{HashMap, HashSet};
use memchr::memmem;

use super::names::{ancestors, is_backup, is_copy_after, originals, split};
use super::resolver::{RealPath, Resolver};
use crate::config::{Handler, Sites};

/// PHP applications keep their source among their assets. These also cover `.php5` and the like.
const PHP_SUFFIXES: [&str; 3] = [".php", ".phtml", ".pht"];
/// Other files that only a server runs.
const SERVER_SUFFIXES: [&str; 14] = [
    ".phps", ".phar", ".inc", ".py", ".pyc", ".wsgi", ".rb", ".pl", ".cgi", ".fcgi", ".asp",
    ".aspx", ".jsp", ".cfm",
];

/// Which files at or under a path are source.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Sources {
    All,
    /// Names with this suffix, and anything after it that a copy's name may have.
    Suffix(Box<str>),
    /// Names with one of [`SERVER_SUFFIXES`]. These are also found within the names of documents,
    /// as in `terms.pl.txt`, so only the usual endings of copies may follow. Also any backup.
    ServerSide,
}

#[derive(Default)]
pub struct Rules(HashSet<(PathBuf, Sources)>);

#[derive(Default)]
pub struct Index(HashMap<RealPath, Vec<Sources>>);

impl Rules {
    pub fn of(sites: &Sites) -> Self {
        let mut rules = Self::default();
        for site in sites.all() {
            let handlers = || site.routes.iter().map(|route| &route.handler);
            if handlers().any(|handler| handler.has_application()) {
                // A directory of protected downloads holds users' files, whatever their names.
                let routes = (site.routes.iter())
                    .filter(|it| !it.is_internal() || it.handler.has_application());
                routes.for_each(|route| rules.add(&route.handler));
            }
        }
        rules
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn resolve(&self, resolver: &mut Resolver) -> Index {
        let mut index = Index::default();
        for (path, sources) in &self.0 {
            let real = resolver.resolve(path).0;
            index.0.entry(real).or_default().push(sources.clone());
        }
        index
    }

    /// For any handler of a site that has an application.
    fn add(&mut self, handler: &Handler) {
        let mut add = |path: &PathBuf, sources| self.0.insert((path.clone(), sources));
        let suffix = |suffix: &str| Sources::Suffix(suffix.to_ascii_lowercase().into());
        for root in handler.roots() {
            for php in PHP_SUFFIXES {
                add(&root.path, suffix(php));
            }
            if handler.has_application() {
                add(&root.path, Sources::ServerSide);
            }
        }
        let Some(gateway) = handler.gateway() else {
            return;
        };
        match (&gateway.scripts, gateway.cgi()) {
            (Some(scripts), _) if !scripts.suffixes.is_empty() => {
                for own in &scripts.suffixes {
                    add(&scripts.root.path, suffix(own));
                }
            }
            (_, Some(cgi)) => drop(add(&cgi.path, Sources::All)),
            _ => {}
        }
    }
}

impl Index {
    pub fn include(&self, real: &[u8]) -> bool {
        if self.0.is_empty() {
            return false;
        }
        let name = split(real).1;
        // A copy of a single CGI program lies beside it, and not under it.
        let places = ancestors(real).chain(originals(real).skip(1));
        let mut rules = places.filter_map(|place| self.0.get(place)).flatten();
        rules.any(|sources| match sources {
            Sources::All => true,
            Sources::Suffix(suffix) => memmem::find_iter(name, suffix.as_bytes())
                .any(|at| is_copy_after(name, at + suffix.len())),
            Sources::ServerSide if is_backup(name) => true,
            Sources::ServerSide => originals(name).any(|name| {
                SERVER_SUFFIXES
                    .iter()
                    .any(|it| name.ends_with(it.as_bytes()))
            }),
        })
    }
}
