//! Warnings about certificates that clients would probably refuse. None stops the server.

use std::collections::BTreeSet;
use std::time::SystemTime;

use highwater_transport::tls::Identity;

use super::validity;
use crate::config::{Certificate, Sites};
use crate::telemetry::error_log;

/// One line at most for each file, which thousands of sites may share.
pub fn warn(sites: &Sites) {
    let mut warned = BTreeSet::new();
    for site in sites.all() {
        if let Certificate::Given(files) = &site.https.certificate
            && !warned.contains(&files.key)
            && let Some(fault) = unfitness(&files.identity(), &site.hosts)
        {
            warned.insert(&files.key);
            let site = match &*site.hosts[0] {
                "*" => "the default site",
                host => host,
            };
            error_log::post(format!(
                "warning: the certificate of {site} {fault}, so clients will refuse it"
            ));
        }
    }
}

/// Why clients of these hosts would refuse the certificate.
pub(super) fn unfitness(identity: &Identity, hosts: &[String]) -> Option<String> {
    let (validity, now) = (validity(identity).ok()?, SystemTime::now());
    let date = humantime::format_rfc3339_seconds;
    if now > validity.end {
        return Some(format!("expired at {}", date(validity.end)));
    } else if now < validity.start {
        return Some(format!("is not valid before {}", date(validity.start)));
    }
    // Which of a wildcard's names are in use is not known.
    let mut names = hosts.iter().filter(|host| !host.starts_with('*'));
    let missing = names.find(|host| !identity.is_for(host.trim_matches(['[', ']'])))?;
    Some(format!("does not have the name {missing}"))
}
