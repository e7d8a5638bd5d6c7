//! Certificates from the operator's files, and those of our own making.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, anyhow};
use highwater_transport::tls::{Fault, Identity};
use rcgen::{CertificateParams, DnType, KeyPair};

/// Far more than any chain, and a bound on a path that names the wrong thing.
const LONGEST_FILE: u64 = 1 << 20;
const OWN_NAMES: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

pub fn load(chain: &Path, key: &Path) -> anyhow::Result<Identity> {
    Identity::from_pem(&read(chain)?, &read(key)?)
        .map_err(|fault| anyhow!(explain(fault, chain, key)))
}

pub fn explain(fault: Fault, chain: &Path, key: &Path) -> String {
    let (chain, key) = (chain.display(), key.display());
    match fault {
        Fault::Mismatch => format!("cannot use {key} with {chain}: {fault}"),
        _ if fault.is_the_keys() => format!("cannot use {key}: {fault}"),
        _ => format!("cannot use {chain}: {fault}"),
    }
}

/// For a site's hosts and for loopback. It lasts as long as the process, so that a browser's
/// exception outlives a reload.
pub fn self_signed(hosts: &[String]) -> anyhow::Result<Identity> {
    static MADE: Mutex<BTreeMap<Vec<String>, Identity>> = Mutex::new(BTreeMap::new());
    let mut made = MADE.lock().unwrap_or_else(PoisonError::into_inner);
    if !made.contains_key(hosts) {
        made.insert(hosts.into(), make_self_signed(hosts)?);
    }
    Ok(made[hosts].clone())
}

fn make_self_signed(hosts: &[String]) -> anyhow::Result<Identity> {
    let named = hosts.iter().map(|host| host.trim_matches(['[', ']']));
    let names = named.filter(|&name| name != "*" && !OWN_NAMES.contains(&name));
    let names: Vec<String> = names.chain(OWN_NAMES).map(String::from).collect();
    let mut params = CertificateParams::new(names)?;
    (params.distinguished_name).push(DnType::CommonName, "Highwater self-signed");
    let key = KeyPair::generate()?;
    let (chain, key) = (params.self_signed(&key)?.pem(), key.serialize_pem());
    Ok(Identity::from_pem(chain.as_bytes(), key.as_bytes())?)
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LONGEST_FILE).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    Ok(bytes)
}
