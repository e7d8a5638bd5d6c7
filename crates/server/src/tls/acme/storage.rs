//! The account, the certificates and the unfinished orders on disk, in a folder for each authority.
//!
//! A key and its chain share a file, which is replaced atomically, so they match after any crash.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Context;
use highwater_transport::tls::Identity;
use instant_acme::AccountCredentials;
use tempfile::NamedTempFile;

use super::schedule::Progress;
use crate::config::{Acme, Text};
use crate::tls;

const ACCOUNT: &str = "account.json";

#[derive(PartialEq)]
pub struct Storage(PathBuf);

pub struct Issued {
    pub identity: Identity,
    pub validity: Range<SystemTime>,
    pem: String,
}

impl Issued {
    /// `pem` holds the chain and its key.
    pub fn parse(pem: String) -> anyhow::Result<Self> {
        let identity = Identity::from_pem(&pem, &pem)?;
        Ok(Self {
            validity: tls::validity(&identity)?,
            identity,
            pem,
        })
    }
}

impl Storage {
    pub fn new(acme: &Acme) -> Self {
        Self(acme.folder())
    }

    pub fn certificate(&self, host: &str) -> anyhow::Result<Option<Issued>> {
        read(&self.0.join(format!("{host}.pem")), Issued::parse)
    }

    pub fn keep_certificate(&self, host: &str, issued: &Issued) -> anyhow::Result<()> {
        self.write(&self.0.join(format!("{host}.pem")), &issued.pem)
    }

    pub fn account(&self) -> anyhow::Result<Option<AccountCredentials>> {
        read(&self.0.join(ACCOUNT), |json| {
            Ok(serde_json::from_str(&json)?)
        })
    }

    pub fn keep_account(&self, account: &AccountCredentials) -> anyhow::Result<()> {
        self.write(&self.0.join(ACCOUNT), &serde_json::to_string(account)?)
    }

    pub fn progress_path(&self, host: &str) -> PathBuf {
        self.0.join(format!("{host}.order.json"))
    }

    pub fn progress(&self, host: &str) -> anyhow::Result<Progress> {
        let parse = |json: String| Ok(serde_json::from_str(&json)?);
        Ok(read(&self.progress_path(host), parse)?.unwrap_or_default())
    }

    /// With nothing to remember, there is no file.
    pub fn keep_progress(&self, host: &str, progress: &Progress) -> anyhow::Result<()> {
        let path = self.progress_path(host);
        match *progress == Progress::default() {
            true => Ok(fs::remove_file(path)?),
            false => self.write(&path, &serde_json::to_string(progress)?),
        }
    }

    /// Fails if nothing could be stored, before an order counts against the authority's limits.
    pub fn check_writable(&self) -> anyhow::Result<()> {
        let draft = self.draft("probe").map(drop);
        draft.with_context(|| format!("cannot write in {}", self.0.display()))
    }

    fn write(&self, path: &Path, text: &str) -> anyhow::Result<()> {
        let replace = || {
            self.draft(text)?.persist(path)?;
            File::open(&self.0)?.sync_all()
        };
        replace().with_context(|| format!("cannot write {}", path.display()))
    }

    /// A synced temporary file of mode 600 that holds `text`.
    fn draft(&self, text: &str) -> io::Result<NamedTempFile> {
        (DirBuilder::new().recursive(true).mode(0o700)).create(&self.0)?;
        let mut draft = NamedTempFile::new_in(&self.0)?;
        draft.write_all(text.as_bytes())?;
        draft.as_file().sync_all()?;
        Ok(draft)
    }
}

fn read<T>(
    path: &Path,
    parse: impl FnOnce(String) -> anyhow::Result<T>,
) -> anyhow::Result<Option<T>> {
    match Text::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => (read.map_err(Into::into).and_then(|text| parse(text.lossy)))
            .map(Some)
            .with_context(|| format!("cannot use {}", path.display())),
    }
}
