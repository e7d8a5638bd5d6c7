//! The settings that have certificates obtained from an ACME authority.

use std::net::IpAddr;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, bail, ensure};

use crate::config::{Acme, Certificate, Challenge, Listen, Model, Sites};

#[derive(clap::Args)]
#[command(next_help_heading = "Automatic certificates")]
pub struct AcmeArgs {
    /// Obtain certificates from this ACME authority, and agree to its terms of service
    #[arg(long, value_name = "URL", value_parser = directory, requires = "acme_storage")]
    acme_directory: Option<String>,
    /// The directory in which the account and the certificates are kept
    #[arg(long, value_name = "DIR", requires = "acme_directory")]
    acme_storage: Option<PathBuf>,
    /// An address at which the authority can reach you
    #[arg(long, value_name = "ADDRESS", requires = "acme_directory")]
    acme_email: Option<String>,
    /// For a private authority: the certificate, in PEM form, that vouches for its server
    #[arg(long, value_name = "PATH", requires = "acme_directory")]
    acme_ca: Option<PathBuf>,
}

impl AcmeArgs {
    /// Takes on `hosts`, and those of every site that has said nothing of its certificate.
    pub fn into_config(
        self,
        mut hosts: Vec<String>,
        sites: &mut Sites,
        listens: &[Listen],
        model: Model,
    ) -> anyhow::Result<Option<Acme>> {
        let Some((directory, storage)) = self.acme_directory.zip(self.acme_storage) else {
            return Ok(None);
        };
        for site in sites.all_mut() {
            let named = site.hosts.iter().filter(|host| *host != "*");
            if matches!(site.https.certificate, Certificate::Unsaid) && named.clone().count() > 0 {
                site.https.certificate = Certificate::Managed;
                hosts.extend(named.cloned());
            }
        }
        ensure!(
            !hosts.is_empty(),
            "--acme-directory has no host to obtain a certificate for"
        );
        hosts.iter().try_for_each(|host| check_host(host))?;
        ensure!(
            !model.forks() && model != Model::Inetd,
            "--acme-directory cannot be used with --model {model}: its processes share no certificates"
        );
        let place = resolved(&storage);
        if let Some(root) = (sites.roots()).find(|root| place.starts_with(resolved(&root.path))) {
            let root = root.path.display();
            bail!("--acme-storage is inside {root}, so its private keys would be served");
        }
        if let Some(path) = &self.acme_ca {
            std::fs::File::open(path)
                .with_context(|| format!("--acme-ca: cannot read {}", path.display()))?;
        }
        let mut challenges = vec![Challenge::TlsAlpn];
        if listens.iter().any(|listen| !listen.traits.tls) {
            challenges.push(Challenge::Http);
        }
        Ok(Some(Acme {
            directory,
            email: self.acme_email,
            storage,
            ca: self.acme_ca,
            hosts,
            challenges,
        }))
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

fn check_host(host: &str) -> anyhow::Result<()> {
    ensure!(
        !host.starts_with(['*', '[']) && host.parse::<IpAddr>().is_err(),
        "--acme-directory obtains no certificate for a wildcard or an address, such as {host} \
         (give its site a `cert`, or `tls = \"off\"`)"
    );
    Ok(())
}

fn directory(text: &str) -> Result<String, &'static str> {
    let is_valid = (text.parse::<http::Uri>()).is_ok_and(|url| url.scheme_str() == Some("https"));
    (is_valid.then(|| text.into())).ok_or("give the https:// address of the authority's directory")
}
