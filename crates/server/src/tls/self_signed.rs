//! Self-signed certificates, for local work.

use highwater_transport::tls::Identity;
use rcgen::{CertificateParams, DnType, KeyPair};

const LOOPBACK_NAMES: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// A certificate for `hosts` and for loopback.
pub fn generate(hosts: &[String]) -> anyhow::Result<Identity> {
    let named = hosts.iter().map(|host| host.trim_matches(['[', ']']));
    let names = named.filter(|&name| name != "*" && !LOOPBACK_NAMES.contains(&name));
    let names: Vec<String> = names.chain(LOOPBACK_NAMES).map(String::from).collect();
    let mut params = CertificateParams::new(names)?;
    (params.distinguished_name).push(DnType::CommonName, "Highwater self-signed");
    let key = KeyPair::generate()?;
    let (chain, key) = (params.self_signed(&key)?.pem(), key.serialize_pem());
    Ok(Identity::from_pem(&chain, &key)?)
}
