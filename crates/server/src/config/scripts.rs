//! Routes that run scripts, by FastCGI or CGI, and the files that are therefore never served.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::{Backends, Root, Sites};

/// What compressors and editors add to a name, and what some file systems ignore at its end.
const COPY_ENDINGS: [&str; 10] = [
    ".gz", ".br", ".zst", ".bak", ".old", ".orig", ".save", "~", ".", " ",
];

/// What FastCGI and CGI have in common.
#[derive(Debug)]
pub struct Gateway {
    pub backends: Backends,
    pub buffering: super::RequestBuffering,
    /// `None` if one application has the whole route.
    pub scripts: Option<Scripts>,
    /// Each replaces the variable of its name.
    pub variables: Vec<(String, String)>,
    pub protocol: Protocol,
}

#[derive(Debug)]
pub enum Protocol {
    FastCgi { keep_alive: bool },
    Cgi(Cgi),
}

#[derive(Debug)]
pub struct Cgi {
    /// The program, or the directory of scripts.
    pub path: PathBuf,
    /// One back end, whose places are the processes.
    pub processes: Backends,
    pub run_timeout: Duration,
}

/// A directory, and how paths lead to its scripts.
#[derive(Debug)]
pub struct Scripts {
    pub root: Arc<Root>,
    /// The same directory, as the application finds it.
    pub seen_as: PathBuf,
    /// With none, any file may be a script.
    pub suffixes: Vec<String>,
    /// The path under the root of the script that takes what no other does.
    pub front_controller: Option<Vec<u8>>,
}

/// Where a directory of files holds scripts.
#[derive(Debug, PartialEq, Eq)]
pub struct Sources {
    /// Under that directory, without a final slash.
    path: Vec<u8>,
    suffixes: Vec<String>,
}

impl Gateway {
    pub fn cgi(&self) -> Option<&Cgi> {
        match &self.protocol {
            Protocol::Cgi(cgi) => Some(cgi),
            Protocol::FastCgi { .. } => None,
        }
    }
    /// The file or directory that holds the scripts' source, and the endings of their names.
    fn source(&self) -> Option<(&Path, &[String])> {
        match &self.scripts {
            Some(scripts) => Some((&scripts.root.path, &scripts.suffixes)),
            None => Some((&self.cgi()?.path, &[])),
        }
    }
}

impl Scripts {
    /// Each start of `path` that may name a script, the shortest first.
    pub fn candidates<'a>(&self, path: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        let ends = memchr::memchr_iter(b'/', path).chain([path.len()]);
        ends.map(|end| &path[..end])
            .filter(|start| self.may_be_named(start))
    }

    pub fn may_be_named(&self, path: &[u8]) -> bool {
        let mut suffixes = self.suffixes.iter();
        match self.suffixes.is_empty() {
            true => !path.is_empty() && !path.ends_with(b"/"),
            false => suffixes.any(|suffix| path.ends_with(suffix.as_bytes())),
        }
    }
}

impl Sources {
    /// Whether the file at this path is a script or a copy of one, in any letter case.
    pub fn include(&self, file: &[u8]) -> bool {
        let is_in_place = |file: &[u8]| {
            let parts = file.split_at_checked(self.path.len());
            parts.is_some_and(|(start, rest)| {
                start.eq_ignore_ascii_case(&self.path) && matches!(rest, [] | [b'/', ..])
            })
        };
        let has_suffix = |file| self.suffixes.iter().any(|it| without(file, it).is_some());
        std::iter::successors(Some(file), |copy| {
            COPY_ENDINGS.iter().find_map(|it| without(copy, it))
        })
        .any(|file| is_in_place(file) && (self.suffixes.is_empty() || has_suffix(file)))
    }
}

fn without<'a>(path: &'a [u8], ending: &str) -> Option<&'a [u8]> {
    let (start, end) = path.split_at(path.len().checked_sub(ending.len())?);
    end.eq_ignore_ascii_case(ending.as_bytes()).then_some(start)
}

impl Sites {
    pub fn gateways(&self) -> impl Iterator<Item = &Gateway> {
        self.handlers().filter_map(|handler| handler.gateway())
    }

    /// Tells each directory of files about the scripts in it, of whichever route or site.
    pub fn withhold_sources(&self) {
        let mut all: BTreeMap<PathBuf, Vec<&[String]>> = BTreeMap::new();
        for (path, suffixes) in self.gateways().filter_map(Gateway::source) {
            for name in names(path) {
                let known = all.entry(name).or_default();
                if !known.contains(&suffixes) {
                    known.push(suffixes);
                }
            }
        }
        if all.is_empty() {
            return;
        }
        for directory in self.handlers().filter_map(|handler| handler.files.as_ref()) {
            directory
                .sources
                .get_or_init(|| sources_in(&directory.root.path, &all));
        }
    }
}

fn sources_in(directory: &Path, all: &BTreeMap<PathBuf, Vec<&[String]>>) -> Vec<Sources> {
    let mut found = Vec::new();
    for name in names(directory) {
        let around = name
            .ancestors()
            .filter_map(|outer| Some((Vec::new(), all.get(outer)?)));
        let later = all.range::<Path, _>((Bound::Excluded(&*name), Bound::Unbounded));
        let within = later.map_while(|(inner, kinds)| {
            let rest = inner.strip_prefix(&name).ok()?;
            Some(([b"/", rest.as_os_str().as_bytes()].concat(), kinds))
        });
        for (path, kinds) in around.chain(within) {
            for suffixes in kinds {
                let sources = Sources {
                    path: path.clone(),
                    suffixes: suffixes.to_vec(),
                };
                if !found.contains(&sources) {
                    found.push(sources);
                }
            }
        }
    }
    found
}

/// With its links resolved, and as it was written if that says where it lies.
fn names(path: &Path) -> impl Iterator<Item = PathBuf> {
    let climbs = path.components().any(|part| part == Component::ParentDir);
    path.canonicalize()
        .into_iter()
        .chain((!climbs).then(|| path.into()))
}
