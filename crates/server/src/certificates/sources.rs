//! Certificates from the operator's files, and one of our own making.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, anyhow};
use highwater_transport::tls::{Fault, Identity};
use rcgen::{CertificateParams, DnType, KeyPair};

/// Far more than any chain, and a bound on a path that names the wrong thing.
const LONGEST_FILE: u64 = 1 << 20;

pub fn load(chain: &Path, key: &Path) -> anyhow::Result<Identity> {
    Identity::from_pem(&read(chain)?, &read(key)?).map_err(|fault| {
        let (chain, key) = (chain.display(), key.display());
        match fault {
            Fault::NoCertificate | Fault::BadCertificate => anyhow!("cannot use {chain}: {fault}"),
            Fault::Mismatch => anyhow!("cannot use {key} with {chain}: {fault}"),
            _ => anyhow!("cannot use {key}: {fault}"),
        }
    })
}

/// For this machine's own names. It lasts as long as the process, so that a browser's exception
/// outlives a reload.
pub fn self_signed() -> Identity {
    static MADE: LazyLock<Identity> =
        LazyLock::new(|| make_self_signed().expect("the names and the algorithm are valid"));
    MADE.clone()
}

fn make_self_signed() -> anyhow::Result<Identity> {
    let mut params = CertificateParams::new(["localhost", "127.0.0.1", "::1"].map(String::from))?;
    // Firefox refuses a second certificate with the issuer and serial number of an earlier one.
    // The number is derived from the key, which is new.
    let name = &mut params.distinguished_name;
    name.push(DnType::CommonName, "Highwater self-signed");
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
