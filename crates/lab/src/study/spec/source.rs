//! Where a study and its templates come from: the binary itself, or the user's files.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::StudyFile;

macro_rules! embed {
    ($($path:literal),* $(,)?) => {
        &[$(($path, include_str!(concat!("../../../../../studies/", $path)))),*]
    };
}

const EMBEDDED: &[(&str, &str)] = embed![
    "peers.toml",
    "overload.toml",
    "traffic.toml",
    "generators.toml",
    "twins.toml",
    "wan-peers.toml",
    "soak.toml",
    "papers.toml",
    "select-servers.toml",
    "accept-limit.toml",
    "idle-connections.toml",
    "wan.toml",
    "scalability.toml",
    "default/apache.conf",
    "tuned/nginx.conf",
    "tuned/lighttpd.conf",
    "tuned/h2o.conf",
    "tuned/Caddyfile",
    "tls/nginx.conf",
    "tls/lighttpd.conf",
    "tls/h2o.conf",
    "tls/Caddyfile",
    "tls-proxy/nginx.conf",
    "tls-proxy/lighttpd.conf",
    "tls-proxy/h2o.conf",
    "tls-proxy/Caddyfile",
    "generators/visits.toml",
    "sites/highwater.toml",
    "soak/highwater.toml",
    "overload/spike.toml",
    "traffic/assets.toml",
    "traffic/closed.toml",
    "traffic/costs.toml",
    "traffic/crawlers.toml",
    "traffic/heavy.toml",
    "traffic/highwater.toml",
    "traffic/nginx-http1.conf",
    "traffic/nginx-http2.conf",
    "traffic/pages.toml",
    "traffic/polls.toml",
    "traffic/priority.toml",
    "traffic/retries.toml",
    "traffic/segments.toml",
    "traffic/step.toml",
    "traffic/visits.toml",
    "proxy/nginx.conf",
    "proxy/haproxy.cfg",
    "proxy/h2o.conf",
    "proxy/lighttpd.conf",
    "proxy/Caddyfile",
    "proxy/highwater.toml",
    "default/nginx.conf",
    "default/lighttpd.conf",
    "default/h2o.conf",
];

pub struct Source {
    pub name: String,
    pub file: StudyFile,
    /// The directory that commands run in, and that relative paths start from.
    pub here: PathBuf,
    built_in: bool,
}

/// A file's text, before it is known to be a study or a list of them.
pub struct StudyText {
    pub name: String,
    /// The name or path as the user typed it, for messages.
    pub label: String,
    pub text: String,
    pub here: PathBuf,
    built_in: bool,
}

impl StudyText {
    /// A built-in study's name wins over a file of that name, which `./NAME` reaches.
    pub fn find(study: &Path, from: &Path) -> Result<Self> {
        let path = from.join(study);
        let (text, here, built_in) = match built_in().find(|(name, _)| study.as_os_str() == *name) {
            Some((_, text)) => (text.to_owned(), env::current_dir()?, true),
            None if path.exists() => {
                let mut here = std::path::absolute(&path)?;
                here.pop();
                (read_text(&path)?, here, false)
            }
            None => {
                let names: Vec<&str> = built_in().map(|(name, _)| name).collect();
                let (study, names) = (study.display(), names.join(", "));
                bail!("{study} is neither a file nor a built-in study ({names})")
            }
        };
        let name = study.file_stem().unwrap_or_default().to_string_lossy();
        Ok(Self {
            name: name.into_owned(),
            label: study.display().to_string(),
            text,
            here,
            built_in,
        })
    }

    pub fn parse(self) -> Result<Source> {
        Ok(Source {
            name: self.name,
            file: StudyFile::parse(&self.text).context(self.label)?,
            here: self.here,
            built_in: self.built_in,
        })
    }
}

impl Source {
    pub fn template(&self, path: &str) -> Result<String> {
        match EMBEDDED.iter().find(|file| self.built_in && file.0 == path) {
            Some((_, text)) => Ok((*text).to_owned()),
            None => read_text(&self.here.join(path)),
        }
    }
}

/// Each built-in study's name and text.
pub fn built_in() -> impl Iterator<Item = (&'static str, &'static str)> {
    // Files in subdirectories are configuration templates.
    let files = EMBEDDED.iter().filter(|(path, _)| !path.contains('/'));
    files.filter_map(|&(path, text)| Some((path.strip_suffix(".toml")?, text)))
}

/// Converts CRLF line ends, which few servers accept in their configuration.
fn read_text(path: &Path) -> Result<String> {
    let text = crate::text::read(path);
    let text = text.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.replace("\r\n", "\n"))
}
