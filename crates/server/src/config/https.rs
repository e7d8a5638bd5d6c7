//! What the operator chose about HTTPS.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::{CertificateFiles, values};

/// One site's HTTPS settings.
#[derive(Debug, Default)]
pub struct Https {
    pub certificate: Certificate,
    /// The port to which plain HTTP requests are redirected.
    pub redirect: Option<u16>,
    /// The value of `Strict-Transport-Security`.
    pub hsts: Option<String>,
    pub client_auth: Option<ClientAuth>,
}

/// Clients cannot forge it on any site, since their own `X-Forwarded-*` fields are dropped.
pub const SUBJECT_FIELD: &str = "X-Forwarded-Client-Subject";

/// A site's demand for client certificates.
#[derive(Debug)]
pub struct ClientAuth {
    pub verifier: highwater_transport::tls::ClientVerifier,
    /// Whether a client without one is served too.
    pub is_optional: bool,
}

#[derive(Debug, Default)]
pub enum Certificate {
    /// Becomes [`Self::Managed`] if an authority is named.
    #[default]
    Unspecified,
    Off,
    Given(Arc<CertificateFiles>),
    /// Generated at start, for the site's hosts and for loopback.
    SelfSigned,
    /// By ACME, one for each host.
    Managed,
}

#[derive(Clone, Debug)]
pub struct Acme {
    pub directory: String,
    pub email: Option<String>,
    /// The key identifier and MAC key for external account binding (RFC 8555, section 7.3.4).
    pub external_account: Option<(String, Vec<u8>)>,
    pub profile: Option<String>,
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
