//! The settings that have certificates obtained from an ACME authority.

use std::net::IpAddr;
use std::path::{self, Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::Settings;
use super::error::{Result, refuse, require};
use crate::config::{Acme, Certificate, Challenge, Listen, Model, Opener, Sites};

impl Settings {
    /// ACME manages `hosts`, and the hosts of every site that configures no certificate.
    pub(super) fn acme(
        &self,
        mut hosts: Vec<String>,
        sites: &mut Sites,
        listens: &[Listen],
        model: Model,
        opener: &Opener,
    ) -> Result<Option<Acme>> {
        let Some((directory, storage)) = self.acme_directory.clone().zip(self.acme_storage.clone())
        else {
            require!(
                self.acme_eab_id.is_none(),
                "acme-eab-id",
                "`acme-eab-id` has no meaning without `acme-directory`"
            );
            return Ok(None);
        };
        for site in sites.all_mut() {
            let named = site.hosts.iter().filter(|host| *host != "*");
            if matches!(site.https.certificate, Certificate::Unspecified)
                && named.clone().count() > 0
            {
                site.https.certificate = Certificate::Managed;
                hosts.extend(named.cloned());
            }
        }
        require!(
            !hosts.is_empty(),
            "acme-directory",
            "`acme-directory` has no host to obtain a certificate for"
        );
        hosts.iter().try_for_each(|host| check_host(host))?;
        require!(
            !model.forks() && model != Model::Inetd,
            "acme-directory",
            "`acme-directory` cannot be used with `model` {model}: its processes share no certificates"
        );
        let real_storage = resolved(&storage);
        if let Some(root) =
            (sites.roots()).find(|root| real_storage.starts_with(resolved(&root.path)))
        {
            let root = root.path.display();
            refuse!(
                "acme-storage",
                "`acme-storage` is inside {root}, so its private keys would be served"
            );
        }
        if let Some(path) = &self.acme_ca
            && let Err(error) = opener.bytes(path)
        {
            refuse!(
                "acme-ca",
                "`acme-ca`: cannot read {}: {error}",
                path.display()
            );
        }
        let mut challenges = vec![Challenge::TlsAlpn];
        if listens.iter().any(|listen| !listen.options.tls) {
            challenges.push(Challenge::Http);
        }
        Ok(Some(Acme {
            directory,
            email: self.acme_email.clone(),
            external_account: self.external_account()?,
            profile: self.acme_profile.clone(),
            storage,
            ca: self.acme_ca.clone(),
            hosts,
            challenges,
        }))
    }

    /// The key is checked here, and not by a parser, whose error would show the secret.
    fn external_account(&self) -> Result<Option<(String, Vec<u8>)>> {
        let (Some(id), Some(key)) = (&self.acme_eab_id, &self.acme_eab_key) else {
            return Ok(None);
        };
        // Some authorities give it with padding, or in the standard alphabet.
        let key = key.trim().replace('+', "-").replace('/', "_");
        match URL_SAFE_NO_PAD.decode(key.trim_end_matches('=')) {
            Ok(key) if !key.is_empty() => Ok(Some((id.trim().into(), key))),
            _ => refuse!(
                "acme-eab-key",
                "`acme-eab-key` is not in base64url (give it as the authority does)"
            ),
        }
    }
}

/// Absolute, and without symbolic links as far as it exists.
fn resolved(path: &Path) -> PathBuf {
    let path = path::absolute(path).unwrap_or_else(|_| path.into());
    let real = |part: &Path| {
        Some(
            part.canonicalize()
                .ok()?
                .join(path.strip_prefix(part).ok()?),
        )
    };
    path.ancestors().find_map(real).unwrap_or(path.clone())
}

fn check_host(host: &str) -> Result<()> {
    require!(
        !host.starts_with(['*', '[']) && host.parse::<IpAddr>().is_err(),
        "acme-directory",
        "`acme-directory` obtains no certificate for a wildcard or an address, such as {host} \
         (give its site a `cert`, or `tls = \"off\"`)"
    );
    Ok(())
}

pub fn directory_url(text: &str) -> std::result::Result<String, &'static str> {
    let is_valid = (text.parse::<http::Uri>()).is_ok_and(|url| url.scheme_str() == Some("https"));
    (is_valid.then(|| text.into())).ok_or("give the https:// address of the authority's directory")
}
