//! The flags that put a command under TLS, and the checks that a file's keys get too.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::ArgGroup;

use super::acme::AcmeArgs;
use super::values::{self, ListenOn};
use crate::config::{Acme, Address, Certificate, Https, Listen, Model, Sites, file, max_age};
use crate::tls;

#[derive(clap::Args)]
#[command(next_help_heading = "TLS")]
#[command(group = ArgGroup::new("certificate").args(["tls_cert", "tls", "acme_host"]))]
pub struct TlsArgs {
    /// Serve HTTPS with this certificate chain, in PEM form
    #[arg(long, value_name = "PATH")]
    tls_cert: Option<PathBuf>,
    /// Its private key, in PEM form [default: the one in the certificate's file]
    #[arg(long, value_name = "PATH", requires = "tls_cert", conflicts_with_all = ["tls", "acme_host"])]
    tls_key: Option<PathBuf>,
    /// Serve HTTPS with a certificate that is made at start, for local work
    #[arg(long, value_enum, value_name = "KIND")]
    tls: Option<Made>,
    /// Serve HTTPS with a certificate for this name from --acme-directory; repeatable
    #[arg(long, value_name = "NAME", value_parser = file::host, requires = "acme_directory")]
    acme_host: Vec<String>,
    /// Listen for plain HTTP here too, and redirect it to HTTPS; repeatable
    #[arg(long, value_name = "ADDR", value_parser = values::listen, requires = "certificate")]
    redirect_http: Vec<ListenOn>,
    /// Have browsers use nothing but HTTPS for this long (Strict-Transport-Security)
    #[arg(long, value_name = "TIME", value_parser = max_age, requires = "certificate")]
    hsts: Option<Duration>,
    #[command(flatten)]
    acme: AcmeArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Made {
    SelfSigned,
}

impl TlsArgs {
    /// The files that it reads.
    pub fn inputs(&self) -> Vec<PathBuf> {
        self.tls_cert.iter().chain(&self.tls_key).cloned().collect()
    }

    /// Completes the listeners and the sites.
    pub fn apply(
        self,
        listens: &mut Vec<Listen>,
        sites: &mut Sites,
        model: Model,
    ) -> anyhow::Result<Option<Acme>> {
        if let Some(certificate) = self.certificate()? {
            let redirects = !self.redirect_http.is_empty();
            ensure!(
                !(redirects && model == Model::Inetd),
                "--redirect-http has no meaning with --model inetd: it serves standard input"
            );
            listens.iter_mut().for_each(|one| one.traits.tls = true);
            listens.extend(self.redirect_http.into_iter().flat_map(|on| on.0));
            // Flags make one site.
            sites.all_mut()[0].https = Https {
                certificate,
                key_file: self.tls_key.or(self.tls_cert),
                redirect: redirects.then_some(Https::LISTENERS_PORT),
                hsts: self.hsts.map(|age| Https::hsts_value(age, false)),
            };
        }
        tls::warn(sites);
        let acme = (self.acme).into_config(self.acme_host, sites, listens, model)?;
        if model != Model::Inetd {
            check_pairing(listens, sites)?;
        }
        settle_redirects(listens, sites)?;
        Ok(acme)
    }

    fn certificate(&self) -> anyhow::Result<Option<Certificate>> {
        Ok(Some(match (&self.tls_cert, self.tls) {
            (Some(chain), _) => {
                let key = self.tls_key.as_ref().unwrap_or(chain);
                Certificate::Given(tls::load(chain, key)?)
            }
            (None, Some(Made::SelfSigned)) => Certificate::Given(tls::self_signed(&[])?),
            (None, None) if self.acme_host.is_empty() => return Ok(None),
            (None, None) => Certificate::Managed,
        }))
    }
}

fn check_pairing(listens: &[Listen], sites: &Sites) -> anyhow::Result<()> {
    let has_listener = listens.iter().any(|listen| listen.traits.tls);
    let has_certificate = tls::any(sites);
    ensure!(
        has_listener || !has_certificate,
        "a site has a certificate, but no --listen has `tls = true`"
    );
    ensure!(
        has_certificate || !has_listener,
        "a --listen has `tls = true`, but no site has a certificate \
         (give it `cert` and `key`, or `tls = \"self-signed\"`, or set --acme-directory)"
    );
    Ok(())
}

/// Without a listener of our own, TLS ends at a proxy in front, on the usual port.
fn settle_redirects(listens: &[Listen], sites: &mut Sites) -> anyhow::Result<()> {
    let port = listens.iter().find_map(|listen| match listen.address {
        Address::Tcp(address) if listen.traits.tls => Some(address.port()),
        _ => None,
    });
    for site in sites.all_mut() {
        if site.https.redirect == Some(Https::LISTENERS_PORT) {
            let port = Some(port.unwrap_or(443)).filter(|&port| port != 0);
            site.https.redirect = Some(port.context("cannot redirect to a --listen on port 0")?);
        }
    }
    Ok(())
}
