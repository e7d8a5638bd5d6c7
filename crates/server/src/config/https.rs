//! What the operator chose about HTTPS.

use std::path::PathBuf;
use std::time::Duration;

use highwater_transport::tls::Identity;

/// A site's part.
#[derive(Debug, Default)]
pub struct Https {
    pub certificate: Certificate,
    /// Where the key of a given certificate was read.
    pub key_file: Option<PathBuf>,
    /// The port to which plain requests are sent on.
    pub redirect: Option<u16>,
    /// The value of `Strict-Transport-Security`.
    pub hsts: Option<String>,
}

#[derive(Debug, Default)]
pub enum Certificate {
    /// Becomes [`Self::Managed`] if an authority is named.
    #[default]
    Unsaid,
    Off,
    Given(Identity),
    /// By ACME, one for each host.
    Managed,
}

#[derive(Clone, Debug)]
pub struct Acme {
    pub directory: String,
    pub email: Option<String>,
    pub storage: PathBuf,
    /// What vouches for the directory's server, in place of the system's authorities.
    pub ca: Option<PathBuf>,
    pub hosts: Vec<String>,
    /// Those that a listener can answer, to be tried in turn. Never empty.
    pub challenges: Vec<Challenge>,
}

#[derive(Clone, Copy, Debug)]
pub enum Challenge {
    TlsAlpn,
    Http,
}

impl Https {
    /// As a redirect's port, until the listeners are known: that of the first with TLS.
    pub const LISTENERS_PORT: u16 = 0;

    pub fn hsts_value(max_age: Duration, covers_subdomains: bool) -> String {
        let more = covers_subdomains.then_some("; includeSubDomains");
        format!("max-age={}{}", max_age.as_secs(), more.unwrap_or_default())
    }
}

/// Zero is allowed: it has browsers forget the site.
pub fn max_age(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text).or(Err("give a time with its unit: 5m, 30d, 1y"))
}
