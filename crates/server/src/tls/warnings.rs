//! What is probably wrong with the operator's certificates and keys, and stops no server.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::SystemTime;

use highwater_transport::tls::Identity;

use super::validity;
use crate::config::{Certificate, Sites};
use crate::telemetry::notice;

pub fn warn(sites: &Sites) {
    of_unfit_certificates(sites);
    of_served_keys(sites);
}

/// One line at most for each file, which thousands of sites may share.
fn of_unfit_certificates(sites: &Sites) {
    let mut warned = BTreeSet::new();
    for site in sites.all() {
        if let (Certificate::Given(identity), Some(file)) =
            (&site.https.certificate, &site.https.key_file)
            && !warned.contains(file)
            && let Some(fault) = unfitness(identity, &site.hosts)
        {
            warned.insert(file);
            let site = match &*site.hosts[0] {
                "*" => "the default site",
                host => host,
            };
            notice::post(format!(
                "warning: the certificate of {site} {fault}, so clients will refuse it"
            ));
        }
    }
}

fn unfitness(identity: &Identity, hosts: &[String]) -> Option<String> {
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

/// It is no error, since a guard or another route may stand in the way.
fn of_served_keys(sites: &Sites) {
    let keys: BTreeSet<_> = (sites.all().iter())
        .filter_map(|site| site.https.key_file.as_ref())
        .collect();
    if keys.is_empty() {
        return;
    }
    let roots: BTreeSet<_> = sites.roots().map(|root| &root.path).collect();
    let roots: BTreeSet<_> = roots.iter().flat_map(|root| root.canonicalize()).collect();
    let is_hidden = |path: &Path| {
        path.file_name()
            .is_some_and(|name| name.as_bytes().starts_with(b"."))
    };
    for key in keys.iter().flat_map(|key| key.canonicalize()) {
        let visible = key.ancestors().take_while(|path| !is_hidden(path));
        if let Some(root) = visible
            .filter_map(Path::parent)
            .find(|path| roots.contains(*path))
        {
            notice::post(format!(
                "warning: the private key {} is inside {}, which is served, so clients can download it (move it out)",
                key.display(),
                root.display()
            ));
        }
    }
}
