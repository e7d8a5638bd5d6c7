//! Where certificates come from, and which one a client is shown.

pub mod acme;
mod client_certificate;
mod resolver;
mod self_signed;
mod store;
mod warnings;
mod watch;

use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub use client_certificate::client_certificate;
use highwater_transport::tls::Identity;
pub use store::CertificateStore;
pub use warnings::warn;
pub use watch::Watcher;
use x509_parser::time::ASN1Time;

/// From the certificate's `notBefore` to its `notAfter`.
fn validity(identity: &Identity) -> anyhow::Result<Range<SystemTime>> {
    let (_, certificate) = x509_parser::parse_x509_certificate(identity.certificate())?;
    let time =
        |time: ASN1Time| UNIX_EPOCH + Duration::from_secs(time.timestamp().try_into().unwrap_or(0));
    let validity = certificate.validity();
    Ok(time(validity.not_before)..time(validity.not_after))
}
