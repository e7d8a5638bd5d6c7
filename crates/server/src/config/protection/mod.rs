//! Files that a request may not have although they lie in a served directory: the server's own
//! files, the source of scripts, and content that another route guards.
//!
//! A file is judged by where it really is, with symlinks resolved, so no second name leads to it.
//! The configured paths are resolved into an [`Index`], which is rebuilt when one of them comes to
//! name another file, as after a deploy or a log rotation.

mod conditional;
mod guarded;
mod names;
mod own;
mod resolver;
mod sources;

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use foldhash::HashMap;

use super::{Config, Guards, Handler, Root, Route, Site};
pub use names::originals;
pub use resolver::FileId;
use resolver::{RealPath, Resolver};

/// The rules of one configuration, and their latest index.
pub struct Protection {
    rules: Rules,
    /// Locked only to clone or replace the pointer, so an event loop may take it.
    index: Mutex<Arc<Index>>,
    /// When the last refresh began. Held during a refresh.
    refreshed_at: Mutex<Instant>,
}

struct Rules {
    own: own::Rules,
    sources: sources::Rules,
    guarded: Vec<guarded::Rule>,
    conditional: Arc<[conditional::Rule]>,
    roots: Vec<Arc<Root>>,
}

/// The rules, with their paths resolved at one moment.
pub struct Index {
    /// Differs between any two indexes.
    pub id: u64,
    watched: Vec<(PathBuf, Option<FileId>)>,
    /// By [`Root::id`].
    real_roots: HashMap<u64, RealPath>,
    own: own::Index,
    sources: sources::Index,
    guarded: guarded::Index,
    conditional: Arc<[conditional::Rule]>,
}

/// Why a file is not served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Withheld {
    OwnFile,
    ScriptSource,
    Guarded,
}

/// The route through which a file is requested.
#[derive(Clone, Copy)]
pub struct Requester<'a> {
    /// Its [`Site::index`].
    pub site: usize,
    pub handler: &'a Arc<Handler>,
    /// The guards that the request has passed.
    pub guards: Option<&'a Guards>,
    pub root: &'a Root,
    /// Set when the file is to be run as a script, and not sent.
    pub runs_file: bool,
}

/// What a path under a root led to. The default is for a path that has not been opened yet.
#[derive(Clone, Default)]
pub struct Location {
    pub id: Option<FileId>,
    pub link_target: Option<LinkTarget>,
}

/// Where a path that holds a symlink really leads.
#[derive(Clone)]
pub enum LinkTarget {
    /// The part of the real path that follows the root.
    InRoot(Box<[u8]>),
    Elsewhere(Box<[u8]>),
}

/// Buffers that spare a check any allocation.
#[derive(Default)]
pub struct Scratch {
    path: Vec<u8>,
    mounts: Vec<guarded::Mount>,
}

impl Config {
    /// Gives the sites their [`Protection`], which they need before they serve. The own files of
    /// an `earlier` configuration stay protected.
    pub fn protect(&self, earlier: Option<&Self>) {
        let mut rules = Rules {
            own: own::Rules::of(self),
            sources: sources::Rules::of(&self.sites),
            guarded: self.sites.all().iter().flat_map(guarded::rules).collect(),
            conditional: self
                .sites
                .all()
                .iter()
                .flat_map(conditional::rules)
                .collect(),
            roots: Vec::new(),
        };
        if !(rules.own.is_empty() && rules.sources.is_empty() && rules.guarded.is_empty()) {
            let roots = self.sites.handlers().flat_map(|handler| handler.roots());
            rules.roots = roots.cloned().collect();
        }
        let earlier = earlier.map(|config| config.protection().index());
        let protection = Arc::new(Protection {
            refreshed_at: Mutex::new(Instant::now()),
            index: Mutex::new(Arc::new(rules.resolve(earlier.as_deref()))),
            rules,
        });
        for site in self.sites.all() {
            site.protection.get_or_init(|| Arc::clone(&protection));
        }
    }

    /// Takes note of files that the server has just created, such as its log. Blocks.
    pub fn refresh_protection(&self) {
        self.protection().refresh(Instant::now());
    }

    fn protection(&self) -> &Protection {
        self.sites.all()[0].protection()
    }
}

impl Site {
    #[inline]
    pub fn protection(&self) -> &Arc<Protection> {
        self.protection.get().expect("`Config::protect` was called")
    }
}

impl Protection {
    pub fn index(&self) -> Arc<Index> {
        Arc::clone(&lock(&self.index))
    }

    /// Returns an index that matched the disk at some time after `since`. Blocks.
    pub fn refresh(&self, since: Instant) -> Arc<Index> {
        let mut refreshed_at = lock(&self.refreshed_at);
        let index = self.index();
        if *refreshed_at > since {
            return index;
        }
        *refreshed_at = Instant::now();
        if index.is_current(|path| Some(FileId::at(path))) {
            return index;
        }
        let rebuilt = Arc::new(self.rules.resolve(Some(&index)));
        *lock(&self.index) = Arc::clone(&rebuilt);
        rebuilt
    }
}

impl Rules {
    fn resolve(&self, earlier: Option<&Index>) -> Index {
        let mut resolver = Resolver::default();
        let roots = self.roots.iter();
        Index {
            id: RandomState::new().hash_one(()),
            real_roots: (roots.map(|root| (root.id, resolver.resolve(&root.path).0))).collect(),
            own: (self.own).resolve(earlier.map(|index| &index.own), &mut resolver),
            sources: self.sources.resolve(&mut resolver),
            guarded: guarded::Index::new(&self.guarded, &mut resolver),
            conditional: Arc::clone(&self.conditional),
            watched: resolver.into_watched(),
        }
    }
}

impl Index {
    /// How many paths [`Self::is_current`] looks at.
    pub fn watched_paths(&self) -> usize {
        self.watched.len()
    }

    /// Whether each configured path still names the same file, or still none. `identify` returns
    /// `None` if it cannot tell.
    pub fn is_current(&self, identify: impl Fn(&Path) -> Option<Option<FileId>>) -> bool {
        (self.watched.iter()).all(|(path, id)| identify(path) == Some(*id))
    }

    /// Checks the file or directory at `path` under the requester's root.
    pub fn check(
        &self,
        requester: Requester<'_>,
        path: &[u8],
        location: &Location,
        scratch: &mut Scratch,
    ) -> Result<(), Withheld> {
        if let Some(id) = location.id {
            if self.own.has_id(id) && !requester.runs_file {
                return Err(Withheld::OwnFile);
            }
            if self.guarded.bars_id(requester, id) {
                return Err(Withheld::Guarded);
            }
        }
        if let Some(LinkTarget::InRoot(target)) = &location.link_target {
            let (site, prefix) = (requester.site, &requester.handler.prefix);
            if conditional::bar_link(&self.conditional, site, prefix, path, target) {
                return Err(Withheld::Guarded);
            }
        }
        // Without any rule that names a path, the roots were not resolved.
        let Some(root) = self.real_roots.get(&requester.root.id) else {
            return Ok(());
        };
        self.check_path(requester, Some(root), path, scratch)?;
        match &location.link_target {
            None => {}
            Some(LinkTarget::InRoot(path)) => {
                self.check_path(requester, Some(root), path, scratch)?
            }
            Some(LinkTarget::Elsewhere(path)) => self.check_path(requester, None, path, scratch)?,
        }
        let (real, is_linked) = (&scratch.path, location.link_target.is_some());
        match !requester.runs_file
            && self
                .guarded
                .is_alias_of_refused(requester.site, real, is_linked)
        {
            true => Err(Withheld::Guarded),
            false => Ok(()),
        }
    }

    /// `path` follows `root`, or is absolute if there is none. Leaves the real path in `scratch`.
    fn check_path(
        &self,
        requester: Requester<'_>,
        root: Option<&[u8]>,
        path: &[u8],
        scratch: &mut Scratch,
    ) -> Result<(), Withheld> {
        let Scratch { path: real, mounts } = scratch;
        real.clear();
        real.extend_from_slice(root.unwrap_or_default());
        real.extend_from_slice(path.strip_suffix(b"/").unwrap_or(path));
        real.make_ascii_lowercase();
        let root_len = root.map(<[u8]>::len);
        if !requester.runs_file && self.own.has_path(real) {
            Err(Withheld::OwnFile)
        } else if self.guarded.bars_path(requester, real, root_len, mounts) {
            Err(Withheld::Guarded)
        } else if !requester.runs_file && self.sources.include(real) {
            Err(Withheld::ScriptSource)
        } else {
            Ok(())
        }
    }
}

impl<'a> Requester<'a> {
    pub fn new(site: &Site, route: &'a Route, root: &'a Root) -> Self {
        Self {
            site: site.index,
            handler: &route.handler,
            guards: route.guards.as_deref(),
            root,
            runs_file: false,
        }
    }
}

impl Location {
    /// The location of an entry in this directory that is no symlink itself.
    pub fn of_entry(&self, name: &[u8], id: FileId) -> Self {
        let mut link_target = self.link_target.clone();
        if let Some(LinkTarget::InRoot(path) | LinkTarget::Elsewhere(path)) = &mut link_target {
            *path = [path, &b"/"[..], name].concat().into();
        }
        Self {
            id: Some(id),
            link_target,
        }
    }
}

impl fmt::Debug for Protection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Protection").finish_non_exhaustive()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
