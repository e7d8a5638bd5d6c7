//! The files that a case's servers serve.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rcgen::{CertificateParams, KeyPair, RsaKeySize};
use rustix::fs::{Advice, fadvise, syncfs};

use crate::study::spec::Files;
use crate::study::spec::template::{self, Values};
use crate::units;

#[derive(Clone, Debug, PartialEq)]
pub struct FileSet(Vec<Entry>);

#[derive(Clone, Debug, PartialEq)]
struct Entry {
    name: PathBuf,
    content: Content,
    count: Option<u32>,
    cold: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Content {
    RandomBytes(u64),
    /// With its key, which is RSA of this size or else ECDSA.
    Certificate(Option<RsaKeySize>),
}

impl FileSet {
    pub fn new(table: &BTreeMap<String, Files>, values: &Values) -> Result<Self> {
        let entry = |(name, files): (&String, &Files)| {
            let path = Path::new(name.trim_start_matches('/'));
            let plain = |part| matches!(part, Component::Normal(_));
            ensure!(
                path.file_name().is_some() && path.components().all(plain),
                "the file {name:?} must be a path inside the servers' root"
            );
            Ok(Entry {
                name: path.to_owned(),
                content: Content::of(files, values).with_context(|| format!("the file {name}"))?,
                count: files.count.map(u32::from),
                cold: files.cold,
            })
        };
        table.iter().map(entry).collect::<Result<_>>().map(Self)
    }

    pub fn has_cold_files(&self) -> bool {
        self.0.iter().any(|entry| entry.cold)
    }

    /// Fills the files with the same random bytes each time. Cold files are synced, since only
    /// clean pages can be evicted.
    pub fn write(&self, root: &Path) -> Result<()> {
        let mut sizes = BTreeMap::new();
        for entry in &self.0 {
            for name in entry.paths(Path::new("")) {
                match entry.content {
                    Content::RandomBytes(size_bytes) => _ = sizes.insert(name, size_bytes),
                    Content::Certificate(rsa) => write_certificate(&root.join(&name), rsa)
                        .with_context(|| format!("cannot write {}", name.display()))?,
                }
            }
        }
        crate::fileset::FileSet(sizes).write(root)?;
        if self.has_cold_files() {
            syncfs(File::open(root)?)?;
        }
        Ok(())
    }

    /// Drops the cold files' contents from the page cache.
    pub fn evict(&self, root: &Path) -> Result<()> {
        let cold = self.0.iter().filter(|entry| entry.cold);
        for path in cold.flat_map(|entry| entry.paths(root)) {
            fadvise(File::open(&path)?, 0, None, Advice::DontNeed)
                .with_context(|| format!("cannot evict {}", path.display()))?;
        }
        Ok(())
    }
}

impl Entry {
    fn paths(&self, root: &Path) -> impl Iterator<Item = PathBuf> {
        let path = root.join(&self.name);
        (1..=self.count.unwrap_or(1)).map(move |number| match self.count {
            Some(_) => path.join(number.to_string()),
            None => path.clone(),
        })
    }
}

impl Content {
    fn of(files: &Files, values: &Values) -> Result<Self> {
        Ok(match (&files.size, &files.certificate) {
            (Some(size), None) => {
                let size = units::parse_size(&template::fill(&size.0, values)?);
                Self::RandomBytes(size.map_err(|reason| anyhow!("{reason}"))?)
            }
            (None, Some(kind)) => Self::Certificate(match &*template::fill(kind, values)? {
                "ecdsa-p256" => None,
                "rsa-2048" => Some(RsaKeySize::_2048),
                "rsa-4096" => Some(RsaKeySize::_4096),
                other => bail!("{other:?} is not ecdsa-p256, rsa-2048 or rsa-4096"),
            }),
            _ => bail!("give either `size` or `certificate`"),
        })
    }
}

fn write_certificate(path: &Path, rsa: Option<RsaKeySize>) -> Result<()> {
    let key = match rsa {
        Some(size) => KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, size)?,
        None => KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?,
    };
    let names = ["localhost", "127.0.0.1"].map(String::from);
    let certificate = CertificateParams::new(names)?.self_signed(&key)?;
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    Ok(fs::write(path, certificate.pem() + &key.serialize_pem())?)
}
