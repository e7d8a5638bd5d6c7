//! The server's own files: its configuration, keys, passwords, logs and ACME storage.

use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use foldhash::{HashMap, HashSet};
use rustix::fs::{AtFlags, statx};

use super::names::{ancestors, is_version_of, split};
use super::resolver::{FileId, RealPath, Resolver};
use crate::config::{Acme, Config, Use};

/// These name a descriptor or a device, and no file in a directory.
const NOT_FILES: [&str; 5] = [
    "/dev/null",
    "/dev/stdout",
    "/dev/stderr",
    "/dev/fd",
    "/proc",
];

pub struct Rules {
    files: Vec<PathBuf>,
    acme: Option<Acme>,
    roots: Vec<PathBuf>,
}

#[derive(Default)]
pub struct Index {
    /// Also those of files that have since been rotated or replaced.
    ids: HashSet<FileId>,
    /// The names of own files, by their directories.
    names: HashMap<RealPath, Vec<Box<[u8]>>>,
    /// Everything under these is withheld.
    directories: HashSet<RealPath>,
}

impl Rules {
    pub fn of(config: &Config) -> Self {
        let pages = (config.sites.all().iter()).flat_map(|site| &site.error_pages);
        let public: HashSet<&PathBuf> = pages.map(|page| &page.path).collect();
        let is_own = |(path, what): &(PathBuf, Use)| {
            matches!(what, Use::Load | Use::Log)
                && !public.contains(path)
                && !NOT_FILES.iter().any(|start| path.starts_with(start))
        };
        let files = config.paths().into_iter().filter(is_own);
        let roots = config.sites.roots().filter(|_| config.acme.is_some());
        Self {
            files: files.map(|(path, _)| path).collect(),
            acme: config.acme.clone(),
            roots: roots.map(|root| root.path.clone()).collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.acme.is_none()
    }

    pub fn resolve(&self, earlier: Option<&Index>, resolver: &mut Resolver) -> Index {
        let mut index = Index::default();
        let earlier_ids = earlier.into_iter().flat_map(|index| &index.ids);
        index.ids.extend(earlier_ids.filter(|id| id.is_unique()));
        // Either may be redirected to a file in a served directory, as by `nohup`.
        for output in [io::stdout().as_fd(), io::stderr().as_fd()] {
            let status = statx(output, c"", AtFlags::EMPTY_PATH, FileId::FIELDS);
            index.add_id(status.ok().as_ref().map(FileId::of));
        }
        for path in &self.files {
            index.add_file(path, resolver);
        }
        if let Some(acme) = &self.acme {
            index.directories.insert(resolver.resolve(&acme.folder()).0);
            for file in fs::read_dir(acme.folder()).into_iter().flatten().flatten() {
                index.add_id(FileId::at(&file.path()));
            }
            // The storage may hold other authorities' folders, unless a site lives in it.
            let storage = resolver.resolve(&acme.storage).0;
            let mut roots = self.roots.iter().map(|root| resolver.join(root, b""));
            if !roots.any(|root| ancestors(&root).any(|outer| *outer == *storage)) {
                index.directories.insert(storage);
            }
        }
        index
    }
}

impl Index {
    pub fn has_id(&self, id: FileId) -> bool {
        self.ids.contains(&id)
    }

    pub fn has_path(&self, real: &[u8]) -> bool {
        let (directory, name) = split(real);
        let mut beside = self.names.get(directory).into_iter().flatten();
        beside.any(|own| is_version_of(name, own))
            || (!self.directories.is_empty()
                && ancestors(real).any(|outer| self.directories.contains(outer)))
    }

    fn add_id(&mut self, id: Option<FileId>) {
        self.ids.extend(id.filter(|id| id.is_regular));
    }

    /// If the path is a symlink, both its name and its target's are kept.
    fn add_file(&mut self, path: &Path, resolver: &mut Resolver) {
        let (target, id) = resolver.resolve(path);
        self.add_id(id);
        let name = [b"/", path.file_name().unwrap_or_default().as_bytes()].concat();
        let link = resolver.join(&Path::new(".").join(path.parent().unwrap_or(path)), &name);
        for real in HashSet::from_iter([link, target]) {
            let (directory, name) = split(&real);
            (self.names.entry(directory.into()).or_default()).push(name.into());
        }
    }
}
