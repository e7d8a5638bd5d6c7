//! The account and the certificates on disk, in a folder for each authority.
//!
//! A key and its chain share a file, which is replaced whole. So they match after any crash.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::config::Acme;
use crate::tls;
use anyhow::Context;
use highwater_transport::tls::Identity;
use instant_acme::AccountCredentials;

const ACCOUNT: &str = "account.json";

pub struct Storage(PathBuf);

pub struct Issued {
    pub identity: Identity,
    pub validity: Range<SystemTime>,
    pem: Vec<u8>,
}

impl Issued {
    /// `pem` holds the chain and its key.
    pub fn parse(pem: Vec<u8>) -> anyhow::Result<Self> {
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
        let name = acme.directory.trim_start_matches("https://");
        let is_odd = |c: char| !c.is_ascii_alphanumeric() && c != '.';
        Self(acme.storage.join(name.replace(is_odd, "-")))
    }

    pub fn certificate(&self, host: &str) -> anyhow::Result<Option<Issued>> {
        self.read(&format!("{host}.pem"), Issued::parse)
    }

    pub fn keep_certificate(&self, host: &str, issued: &Issued) -> anyhow::Result<()> {
        self.write(&format!("{host}.pem"), &issued.pem)
    }

    pub fn account(&self) -> anyhow::Result<Option<AccountCredentials>> {
        self.read(ACCOUNT, |json| Ok(serde_json::from_slice(&json)?))
    }

    pub fn keep_account(&self, account: &AccountCredentials) -> anyhow::Result<()> {
        self.write(ACCOUNT, &serde_json::to_vec(account)?)
    }

    /// Fails where nothing could be kept, before an authority's limits are spent on it.
    pub fn check_writable(&self) -> anyhow::Result<()> {
        self.write(".probe", b"probe")?;
        Ok(fs::remove_file(self.0.join(".probe"))?)
    }

    fn read<T>(
        &self,
        name: &str,
        parse: impl FnOnce(Vec<u8>) -> anyhow::Result<T>,
    ) -> anyhow::Result<Option<T>> {
        let path = self.0.join(name);
        match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => (read.map_err(Into::into).and_then(parse).map(Some))
                .with_context(|| format!("cannot use {}", path.display())),
        }
    }

    fn write(&self, name: &str, bytes: &[u8]) -> anyhow::Result<()> {
        let path = self.0.join(name);
        let draft = self.0.join(format!(".draft-{}", std::process::id()));
        let written = self.replace(&path, &draft, bytes);
        let _ = fs::remove_file(draft);
        written.with_context(|| format!("cannot write {}", path.display()))
    }

    fn replace(&self, path: &Path, draft: &Path, bytes: &[u8]) -> io::Result<()> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.0)?;
        let _ = fs::remove_file(draft);
        let mut file = (File::options().write(true).create_new(true).mode(0o600)).open(draft)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(draft, path)?;
        File::open(&self.0)?.sync_all()
    }
}
