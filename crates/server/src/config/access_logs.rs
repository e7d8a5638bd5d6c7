//! The access logs, and which one each site's requests go to.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Sites;

#[derive(Clone, Debug)]
pub struct AccessLogs {
    /// Never empty, and no two are equal. The indices below point into it.
    pub all: Vec<AccessLog>,
    server: Option<usize>,
    /// By the site's index. Empty if every site has the server's log.
    by_site: Vec<Option<usize>>,
    sites: Arc<Sites>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AccessLog {
    /// `None` is standard output.
    pub path: Option<PathBuf>,
    pub format: LogFormat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, clap::ValueEnum)]
pub enum LogFormat {
    Combined,
    Json,
}

/// A site's `access-log`.
#[derive(Debug, Default, PartialEq)]
pub enum SiteLog {
    #[default]
    OfServer,
    Off,
    /// Without a format of its own, it has the server's.
    Own(PathBuf, Option<LogFormat>),
}

impl AccessLogs {
    /// Takes the server's own settings. `None` if nothing is logged.
    pub fn new(path: Option<&Path>, format: LogFormat, sites: &Arc<Sites>) -> Option<Self> {
        let (mut all, mut indices) = (Vec::new(), HashMap::new());
        let mut add = |path: &Path, format| {
            let path = (path != Path::new("-")).then(|| path.into());
            *(indices.entry(AccessLog { path, format })).or_insert_with_key(|log| {
                all.push(log.clone());
                all.len() - 1
            })
        };
        let server = path.map(|path| add(path, format));
        let by_site = sites.all().iter().map(|site| match &site.access_log {
            SiteLog::OfServer => server,
            SiteLog::Off => None,
            SiteLog::Own(path, own) => Some(add(path, own.unwrap_or(format))),
        });
        let mut by_site = Vec::from_iter(by_site);
        if by_site.iter().all(|log| *log == server) {
            by_site.clear();
        }
        (!all.is_empty()).then(|| Self {
            all,
            server,
            by_site,
            sites: Arc::clone(sites),
        })
    }

    /// The log of a request for `host`. That is `None` if the request could not be understood.
    #[inline]
    pub fn index_for(&self, host: Option<&[u8]>) -> Option<usize> {
        let host = host.filter(|_| !self.by_site.is_empty());
        let site = host.and_then(|host| self.sites.find(host));
        site.map_or(self.server, |site| self.by_site[site.index])
    }
}
