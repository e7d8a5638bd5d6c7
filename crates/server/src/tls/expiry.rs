//! For how long certificates are valid.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use highwater_transport::tls::Identity;
use x509_parser::time::ASN1Time;

use crate::config::{Certificate, Sites};
use crate::tls::acme::shelf;

/// The last that lives is in force, since a configuration that a reload refuses is dropped.
static CONFIGURED: Mutex<Vec<Weak<Sites>>> = Mutex::new(Vec::new());

pub fn validity(identity: &Identity) -> anyhow::Result<Range<SystemTime>> {
    let (_, certificate) = x509_parser::parse_x509_certificate(identity.certificate())?;
    let time =
        |time: ASN1Time| UNIX_EPOCH + Duration::from_secs(time.timestamp().try_into().unwrap_or(0));
    let validity = certificate.validity();
    Ok(time(validity.not_before)..time(validity.not_after))
}

/// Each host that is to have a certificate, and when that expires, in seconds since the Unix epoch.
/// One that has none yet has 0.
pub fn expiries() -> BTreeMap<String, u64> {
    let mut all = BTreeMap::new();
    let sites = configured().iter().rev().find_map(Weak::upgrade);
    for site in sites.iter().flat_map(|sites| sites.all()) {
        if let Certificate::Given(identity) = &site.https.certificate {
            let expiry = expiry(identity);
            all.extend(site.hosts.iter().map(|host| (host.clone(), expiry)));
        }
    }
    for host in shelf::hosts() {
        let expiry = shelf::certificate(&host).as_ref().map_or(0, expiry);
        all.insert(host, expiry);
    }
    all
}

pub(super) fn watch(sites: &Arc<Sites>) {
    let mut configured = configured();
    configured.retain(|sites| sites.strong_count() > 0);
    configured.push(Arc::downgrade(sites));
}

fn expiry(identity: &Identity) -> u64 {
    let end = validity(identity).map_or(UNIX_EPOCH, |validity| validity.end);
    end.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

fn configured() -> MutexGuard<'static, Vec<Weak<Sites>>> {
    CONFIGURED.lock().unwrap_or_else(PoisonError::into_inner)
}
