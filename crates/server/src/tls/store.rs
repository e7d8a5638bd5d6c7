//! The certificates that are not part of a `Config`, and so outlast a reload: those from ACME, the
//! self-signed ones, and the answers to ACME challenges. The session ticket keys live here too.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::UNIX_EPOCH;

use highwater_transport::tls::{Identity, Protocol, Server, Tickets};

use super::resolver::Resolver;
use super::{self_signed, validity};
use crate::config::{Certificate, Config, Site, Sites};

/// One for the server. Create and configure it before any fork, so that all processes agree.
#[derive(Debug, Default)]
pub struct CertificateStore {
    tickets: Arc<Tickets>,
    state: RwLock<State>,
}

#[derive(Debug, Default)]
struct State {
    /// Of the configuration in force.
    sites: Arc<Sites>,
    acme_hosts: Vec<String>,
    /// By host.
    issued: BTreeMap<String, Identity>,
    /// By host.
    challenges: BTreeMap<String, ChallengeAnswer>,
    /// By the site's hosts. Keeping them lets a browser's exception survive a reload.
    self_signed: BTreeMap<Vec<String>, Identity>,
}

/// The proof to an ACME authority that this server controls a host.
#[derive(Debug)]
pub(super) enum ChallengeAnswer {
    Tls(Identity),
    Http { token: String, text: String },
}

impl CertificateStore {
    /// Puts a configuration in force, and generates the self-signed certificates that it lacks.
    pub fn configure(&self, config: &Config) -> anyhow::Result<()> {
        for site in config.sites.all() {
            if matches!(site.https.certificate, Certificate::SelfSigned)
                && self.certificate(site, "").is_none()
            {
                let identity = self_signed::generate(&site.hosts)?;
                self.write()
                    .self_signed
                    .insert(site.hosts.clone(), identity);
            }
        }
        let mut state = self.write();
        state.sites = Arc::clone(&config.sites);
        state.acme_hosts = (config.acme.as_ref()).map_or(Vec::new(), |acme| acme.hosts.clone());
        Ok(())
    }

    /// The TLS server for these sites. `None` if no site has a certificate.
    pub fn server(self: &Arc<Self>, sites: &Arc<Sites>) -> Option<Server> {
        let resolver = Resolver::new(Arc::clone(sites), Arc::clone(self))?;
        let protocols = [Protocol::Http2, Protocol::Http1];
        Some(Server::new(resolver, &protocols, Arc::clone(&self.tickets)))
    }

    /// Each host's certificate expiry, in Unix seconds. 0 until its first certificate arrives.
    pub fn expiries(&self) -> BTreeMap<String, u64> {
        let expiry = |identity: Option<Identity>| {
            let end = validity(&identity?).ok()?.end;
            Some(end.duration_since(UNIX_EPOCH).ok()?.as_secs())
        };
        let state = self.read();
        let (sites, acme_hosts) = (Arc::clone(&state.sites), state.acme_hosts.clone());
        drop(state);
        let mut all = BTreeMap::new();
        for site in sites.all() {
            if let Some(expiry) = expiry(self.certificate(site, "")) {
                all.extend(site.hosts.iter().map(|host| (host.clone(), expiry)));
            }
        }
        for host in acme_hosts {
            let issued = self.read().issued.get(&host).cloned();
            all.insert(host, expiry(issued).unwrap_or(0));
        }
        all
    }

    /// The body that answers the `http-01` challenge with this token.
    pub fn http_answer(&self, asked: &[u8]) -> Option<String> {
        (self.read().challenges.values()).find_map(|answer| match answer {
            ChallengeAnswer::Http { token, text } if token.as_bytes() == asked => {
                Some(text.clone())
            }
            _ => None,
        })
    }

    /// The certificate that answers the `tls-alpn-01` challenge for this host.
    pub(super) fn tls_answer(&self, host: &str) -> Option<Identity> {
        match self.read().challenges.get(host)? {
            ChallengeAnswer::Tls(identity) => Some(identity.clone()),
            ChallengeAnswer::Http { .. } => None,
        }
    }

    /// The site's own certificate for `host`.
    pub(super) fn certificate(&self, site: &Site, host: &str) -> Option<Identity> {
        match &site.https.certificate {
            Certificate::Given(files) => Some(files.identity()),
            Certificate::SelfSigned => self.read().self_signed.get(&site.hosts).cloned(),
            Certificate::Managed => self.read().issued.get(host).cloned(),
            Certificate::Unspecified | Certificate::Off => None,
        }
    }

    pub(super) fn set_issued(&self, host: &str, identity: Identity) {
        self.write().issued.insert(host.into(), identity);
    }

    pub(super) fn set_challenge(&self, host: &str, answer: Option<ChallengeAnswer>) {
        match answer {
            Some(answer) => self.write().challenges.insert(host.into(), answer),
            None => self.write().challenges.remove(host),
        };
    }

    fn read(&self) -> RwLockReadGuard<'_, State> {
        self.state.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, State> {
        self.state.write().unwrap_or_else(PoisonError::into_inner)
    }
}
