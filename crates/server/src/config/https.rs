//! What the operator chose about HTTPS.

use std::path::{Path, PathBuf};
use std::time::Duration;

use highwater_transport::tls::{Identity, PemError};

use super::{Opener, values};

/// One site's HTTPS settings.
#[derive(Debug, Default)]
pub struct Https {
    pub certificate: Certificate,
    /// Where the key of a given certificate was read.
    pub key_file: Option<PathBuf>,
    /// The port to which plain HTTP requests are redirected.
    pub redirect: Option<u16>,
    /// The value of `Strict-Transport-Security`.
    pub hsts: Option<String>,
}

#[derive(Debug, Default)]
pub enum Certificate {
    /// Becomes [`Self::Managed`] if an authority is named.
    #[default]
    Unspecified,
    Off,
    Given(Identity),
    /// Generated at start, for the site's hosts and for loopback.
    SelfSigned,
    /// By ACME, one for each host.
    Managed,
}

#[derive(Clone, Debug)]
pub struct Acme {
    pub directory: String,
    pub email: Option<String>,
    pub storage: PathBuf,
    /// A PEM file to trust for the directory's server, in place of the system's authorities.
    pub ca: Option<PathBuf>,
    pub hosts: Vec<String>,
    /// The challenge types that a listener can answer, to be tried in turn. Never empty.
    pub challenges: Vec<Challenge>,
}

impl Acme {
    /// Where the account and the certificates of this authority are kept.
    pub fn folder(&self) -> PathBuf {
        let name = self.directory.trim_start_matches("https://");
        let is_odd = |c: char| !c.is_ascii_alphanumeric() && c != '.';
        self.storage.join(name.replace(is_odd, "-"))
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Challenge {
    TlsAlpn,
    Http,
}

impl Https {
    /// A placeholder for a redirect's port. It is replaced by that of the first TLS listener.
    pub const LISTENERS_PORT: u16 = 0;

    pub fn hsts_value(max_age: Duration, covers_subdomains: bool) -> String {
        let more = covers_subdomains.then_some("; includeSubDomains");
        format!("max-age={}{}", max_age.as_secs(), more.unwrap_or_default())
    }
}

/// Zero is allowed: it has browsers forget the site.
pub fn max_age(text: &str) -> Result<Duration, &'static str> {
    values::time(values::unambiguous(text)?).ok_or("give a time with its unit: 5m, 30d, 1y")
}

pub struct IdentityError {
    /// Whether the key's file is at fault, and not the chain's.
    pub in_key: bool,
    pub message: String,
}

/// Reads a certificate chain and its private key. The two paths may be the same.
pub fn load_identity(chain: &Path, key: &Path, opener: &Opener) -> Result<Identity, IdentityError> {
    let read = |path: &Path, in_key| {
        opener
            .text(path)
            .map(|text| text.lossy)
            .map_err(|error| IdentityError {
                in_key,
                message: format!("cannot read {}: {error}", path.display()),
            })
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
