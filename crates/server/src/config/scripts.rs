//! Routes that run scripts, by FastCGI or CGI.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::{Backends, Root, Sites};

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
    Cgi(Box<Cgi>),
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
    /// The same directory on the back end, if its path differs there.
    pub backend_root: Option<PathBuf>,
    /// With none, any file may be a script.
    pub suffixes: Vec<String>,
    /// The names of the script that stands for a directory.
    pub index: Vec<Box<[u8]>>,
    /// The path under the root of the script that takes what no other does.
    pub front_controller: Option<Vec<u8>>,
}

impl Gateway {
    pub fn cgi(&self) -> Option<&Cgi> {
        match &self.protocol {
            Protocol::Cgi(cgi) => Some(cgi),
            Protocol::FastCgi { .. } => None,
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

impl Sites {
    pub fn gateways(&self) -> impl Iterator<Item = &Gateway> {
        self.handlers().filter_map(|handler| handler.gateway())
    }
}
