//! A site's keys for HTTPS.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use highwater_transport::tls::ClientVerifier;

use super::{Result, Table, Value};
use crate::config::{Certificate, CertificateFiles, ClientAuth, Https, Text, max_age};

pub const KEYS: &[&str] = &[
    "cert",
    "key",
    "tls",
    "redirect-to-https",
    "hsts",
    "hsts-subdomains",
    "client-ca",
    "client-crl",
    "client-cert-optional",
];

/// By the paths of the chain and the key, since many sites may share them.
pub type Loaded = HashMap<[PathBuf; 2], Arc<CertificateFiles>>;

pub fn read(site: &mut Table<'_>, loaded: &mut Loaded) -> Result<Https> {
    let hsts = match site.get("hsts", |value| value.parse(max_age))? {
        Some(age) => Some(Https::hsts_value(age, site.flag("hsts-subdomains")?)),
        None => None,
    };
    let (chain, key) = (site.take("cert"), site.take("key"));
    Ok(Https {
        certificate: certificate(chain, key, site.take("tls"), loaded)?,
        redirect: site.get("redirect-to-https", redirect)?.flatten(),
        hsts,
        client_auth: client_auth(site)?,
    })
}

fn certificate<'a>(
    chain: Option<Value<'a>>,
    key: Option<Value<'a>>,
    tls: Option<Value<'a>>,
    loaded: &mut Loaded,
) -> Result<Certificate> {
    match (chain, key, tls) {
        (None, Some(key), _) => Err(key.error("it needs `cert` too")),
        (Some(_), _, Some(tls)) => Err(tls.error("it cannot be given beside `cert`")),
        (Some(chain), key, None) => load(chain, key.unwrap_or(chain), loaded),
        (None, None, Some(tls)) if tls.as_bool() == Some(false) => Ok(Certificate::Off),
        (None, None, Some(tls)) => match tls.string().as_deref() {
            Ok("off") => Ok(Certificate::Off),
            Ok("self-signed") => Ok(Certificate::SelfSigned),
            _ => Err(
                tls.error("give \"self-signed\" or \"off\" (`tls = true` belongs to a [[listen]])")
            ),
        },
        (None, None, None) => Ok(Certificate::Unspecified),
    }
}

fn load(chain: Value<'_>, key: Value<'_>, loaded: &mut Loaded) -> Result<Certificate> {
    let paths = [chain.path()?, key.path()?];
    if !loaded.contains_key(&paths) {
        paths.iter().for_each(|path| chain.document.add_input(path));
        let files = CertificateFiles::load(&paths[0], &paths[1], &chain.document.shared.opener)
            .map_err(|error| if error.in_key { key } else { chain }.error(error.message))?;
        loaded.insert(paths.clone(), Arc::new(files));
    }
    Ok(Certificate::Given(loaded[&paths].clone()))
}

fn client_auth(site: &mut Table<'_>) -> Result<Option<ClientAuth>> {
    let Some(authorities) = site.take("client-ca") else {
        return Ok(None);
    };
    let text = |file: &Value<'_>| Ok(Text::decode(&file.contents()?).lossy);
    let load = |file: &Value<'_>, revocations: Option<&str>| {
        let (path, loaded) = (
            file.path()?,
            ClientVerifier::from_pem(&text(&authorities)?, revocations),
        );
        loaded.map_err(|cause| file.error(format_args!("cannot use {}: {cause}", path.display())))
    };
    let mut verifier = load(&authorities, None)?;
    if let Some(revocations) = site.take("client-crl") {
        verifier = load(&revocations, Some(&text(&revocations)?))?;
    }
    Ok(Some(ClientAuth {
        verifier,
        is_optional: site.flag("client-cert-optional")?,
    }))
}

/// A switch, or the port by which clients reach HTTPS.
fn redirect(value: &Value<'_>) -> Result<Option<u16>> {
    match value.boolean() {
        Ok(is_on) => Ok(is_on.then_some(Https::LISTENERS_PORT)),
        Err(_) => Ok(Some(value.number(1..=u16::MAX.into())? as u16)),
    }
}
