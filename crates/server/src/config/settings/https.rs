//! Completes the listeners and sites for HTTPS, and checks that they fit each other.

use std::path::PathBuf;
use std::time::Duration;

use clap::ArgGroup;

use super::Settings;
use super::error::{Result, refuse, require};
use crate::config::values::{self, ListenOn};
use crate::config::{
    Acme, Address, Certificate, CertificateFiles, Https, Listen, Model, Opener, Sites, file,
    max_age,
};

// Flags without a top-level key. In a file, these are keys of a listener or a site.
#[derive(clap::Args)]
#[command(next_help_heading = "TLS")]
#[command(group = ArgGroup::new("certificate").args(["tls_cert", "tls", "acme_host"]))]
pub struct ListenerFlags {
    /// Serve HTTPS with this certificate chain, in PEM form
    #[arg(long, value_name = "PATH")]
    tls_cert: Option<PathBuf>,
    /// Its private key, in PEM form [default: the one in the certificate's file]
    #[arg(long, value_name = "PATH", requires = "tls_cert", conflicts_with_all = ["tls", "acme_host"])]
    tls_key: Option<PathBuf>,
    /// Serve HTTPS with a certificate that is made at start, for local work
    #[arg(long, value_enum, value_name = "KIND")]
    tls: Option<Generated>,
    /// Serve HTTPS with a certificate for this name from --acme-directory; repeatable
    #[arg(long, value_name = "NAME", value_parser = file::host, requires = "acme_directory")]
    acme_host: Vec<String>,
    /// Listen for plain HTTP here too, and redirect it to HTTPS; repeatable
    #[arg(long, value_name = "ADDR", value_parser = values::listen, requires = "certificate")]
    redirect_http: Vec<ListenOn>,
    /// Have browsers use nothing but HTTPS for this long (Strict-Transport-Security)
    #[arg(long, value_name = "TIME", value_parser = max_age, requires = "certificate")]
    hsts: Option<Duration>,
    /// Expect every connection to begin with a PROXY header, version 1 or 2
    #[arg(long, help_heading = "Behind a proxy")]
    pub proxy_protocol: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Generated {
    SelfSigned,
}

impl ListenerFlags {
    /// The files that these flags read.
    pub fn inputs(&self) -> Vec<PathBuf> {
        self.tls_cert.iter().chain(&self.tls_key).cloned().collect()
    }

    fn apply(
        &self,
        listens: &mut Vec<Listen>,
        sites: &mut Sites,
        model: Model,
        opener: &Opener,
    ) -> Result<()> {
        let certificate = match (&self.tls_cert, self.tls) {
            (Some(chain), _) => {
                match CertificateFiles::load(chain, self.tls_key.as_ref().unwrap_or(chain), opener)
                {
                    Ok(files) => Certificate::Given(files.into()),
                    Err(error) => refuse!("tls-cert", "{}", error.message),
                }
            }
            (None, Some(Generated::SelfSigned)) => Certificate::SelfSigned,
            (None, None) if self.acme_host.is_empty() => return Ok(()),
            (None, None) => Certificate::Managed,
        };
        let redirects = !self.redirect_http.is_empty();
        require!(
            !(redirects && model == Model::Inetd),
            "model",
            "--redirect-http has no meaning with `model` inetd: it serves standard input"
        );
        listens.iter_mut().for_each(|one| one.options.tls = true);
        listens.extend(self.redirect_http.iter().flat_map(|on| on.0.clone()));
        // A command line has exactly one site.
        sites.all_mut()[0].https = Https {
            client_auth: None,
            certificate,
            redirect: redirects.then_some(Https::LISTENERS_PORT),
            hsts: self.hsts.map(|age| Https::hsts_value(age, false)),
        };
        Ok(())
    }
}

impl Settings {
    pub(super) fn apply_https(
        &self,
        listens: &mut Vec<Listen>,
        sites: &mut Sites,
        model: Model,
        opener: &Opener,
    ) -> Result<Option<Acme>> {
        self.listener_flags.apply(listens, sites, model, opener)?;
        let acme = self.acme(
            self.listener_flags.acme_host.clone(),
            sites,
            listens,
            model,
            opener,
        )?;
        if model != Model::Inetd {
            check_pairing(listens, sites)?;
        }
        resolve_redirect_ports(listens, sites)?;
        Ok(acme)
    }
}

fn check_pairing(listens: &[Listen], sites: &Sites) -> Result<()> {
    let has_listener = listens.iter().any(|listen| listen.options.tls);
    let has_certificate = sites.first_with_certificate().is_some();
    require!(
        has_listener || !has_certificate,
        "listen",
        "a site has a certificate, but no `listen` has `tls = true`"
    );
    require!(
        has_certificate || !has_listener,
        "listen",
        "a `listen` has `tls = true`, but no site has a certificate \
         (give it `cert` and `key`, or `tls = \"self-signed\"`, or set `acme-directory`)"
    );
    Ok(())
}

/// Redirects go to the first TLS listener. With none, a proxy in front ends TLS, on port 443.
fn resolve_redirect_ports(listens: &[Listen], sites: &mut Sites) -> Result<()> {
    let port = listens.iter().find_map(|listen| match listen.address {
        Address::Tcp(address) if listen.options.tls => Some(address.port()),
        _ => None,
    });
    for site in sites.all_mut() {
        if site.https.redirect == Some(Https::LISTENERS_PORT) {
            require!(
                port != Some(0),
                "listen",
                "cannot redirect to a `listen` on port 0"
            );
            site.https.redirect = Some(port.unwrap_or(443));
        }
    }
    Ok(())
}
