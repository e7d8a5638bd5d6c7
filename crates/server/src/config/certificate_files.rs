//! A certificate that is read from files. The files may be renewed while their configuration is in
//! force, so the identity can be replaced.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLock};

use highwater_transport::tls::{Identity, PemError};

use super::Opener;

#[derive(Debug)]
pub struct CertificateFiles {
    pub chain: PathBuf,
    /// May be the same as `chain`.
    pub key: PathBuf,
    loaded: RwLock<(Identity, FileVersions)>,
}

/// Changes whenever either file is written or replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileVersions([FileVersion; 2]);

/// The device, inode, length and change time. `None` for a file that is missing or not regular.
type FileVersion = Option<(u64, u64, u64, i64, i64)>;

pub struct IdentityError {
    /// Whether the key's file is at fault, and not the chain's.
    pub in_key: bool,
    pub message: String,
}

impl CertificateFiles {
    pub fn load(chain: &Path, key: &Path, opener: &Opener) -> Result<Self, IdentityError> {
        // Taken first, so that a change during the read is seen as one later.
        let versions = FileVersions::of([chain, key], opener);
        Ok(Self {
            loaded: RwLock::new((read_identity(chain, key, opener)?, versions)),
            chain: chain.into(),
            key: key.into(),
        })
    }

    pub fn identity(&self) -> Identity {
        let loaded = self.loaded.read().unwrap_or_else(PoisonError::into_inner);
        loaded.0.clone()
    }

    /// The files' versions now, if they are not those of the identity. A pipe is read only once.
    pub fn changed(&self, opener: &Opener) -> Option<FileVersions> {
        let loaded = self.loaded.read().unwrap_or_else(PoisonError::into_inner).1;
        let now = FileVersions::of([&self.chain, &self.key], opener);
        (!loaded.0.contains(&None) && now != loaded).then_some(now)
    }

    pub fn read_again(&self, opener: &Opener) -> Result<Identity, IdentityError> {
        read_identity(&self.chain, &self.key, opener)
    }

    pub fn replace(&self, identity: Identity, versions: FileVersions) {
        *self.loaded.write().unwrap_or_else(PoisonError::into_inner) = (identity, versions);
    }
}

impl FileVersions {
    fn of(paths: [&Path; 2], opener: &Opener) -> Self {
        Self(paths.map(|path| {
            let it = opener.metadata(path).ok().filter(|it| it.is_file())?;
            Some((it.dev(), it.ino(), it.len(), it.ctime(), it.ctime_nsec()))
        }))
    }
}

fn read_identity(chain: &Path, key: &Path, opener: &Opener) -> Result<Identity, IdentityError> {
    let read = |path: &Path, in_key| {
        let text = opener.text(path).map_err(|error| IdentityError {
            in_key,
            message: format!("cannot read {}: {error}", path.display()),
        });
        text.map(|text| text.lossy)
    };
    Identity::from_pem(&read(chain, false)?, &read(key, true)?).map_err(|fault| {
        let (chain, key, in_key) = (chain.display(), key.display(), fault.concerns_key());
        let message = match fault {
            PemError::Mismatch => format!("cannot use {key} with {chain}: {fault}"),
            _ if in_key => format!("cannot use {key}: {fault}"),
            _ => format!("cannot use {chain}: {fault}"),
        };
        IdentityError { in_key, message }
    })
}
