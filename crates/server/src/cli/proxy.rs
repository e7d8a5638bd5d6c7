//! The flags of `highwater proxy`.

use std::net::Ipv4Addr;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{anyhow, ensure};

use super::{Request, ServerArgs};
use crate::config::{
    Action, Address, BackendConfig, BackendLimits, BackendTls, Backends, Endpoint, HealthCheck,
    Opener, Proxy, RequestBuffering, Sites, TrustStores, health_host, health_target, values,
};

#[derive(clap::Args)]
#[group(id = "proxy")]
pub struct Args {
    /// The back ends: http://HOST[:PORT], https://HOST[:PORT], h2c://HOST[:PORT], HOST:PORT or unix:PATH
    #[arg(required = true, value_name = "BACKEND", num_args = 1..=64)]
    members: Vec<String>,
    /// A fixed limit on the requests that each back end has at once [default: learnt]
    #[arg(long, value_name = "N")]
    max_in_flight: Option<NonZeroUsize>,
    /// The longest wait for a place under that limit; then 503 [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    queue_timeout: Option<Duration>,
    /// Time to connect to a back end; then 504 [default: 5s]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    connect_timeout: Option<Duration>,
    /// Time that a back end may be silent; then 504 [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    response_timeout: Option<Duration>,
    /// Receive a request's body whole before a back end gets it [default: on for HTTP/1.1 back ends]
    #[arg(long, value_name = "WHEN", value_parser = ["on", "off"])]
    buffer_requests: Option<String>,
    /// Ask each back end for this path, and pass over one that fails
    #[arg(long, value_name = "PATH", value_parser = health_target)]
    health_path: Option<String>,
    /// The Host field of those checks [default: the back end's own]
    #[arg(long, value_name = "HOST", value_parser = health_host, requires = "health_path")]
    health_host: Option<String>,
    /// Time between those checks
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = values::duration, requires = "health_path")]
    health_interval: Duration,
    /// Trust the certificates in this PEM file, and not the system's authorities
    #[arg(long, value_name = "FILE")]
    backend_ca: Option<PathBuf>,
    /// The name that a back end's certificate must have [default: its host]
    #[arg(long, value_name = "NAME")]
    backend_name: Option<String>,
    /// Accept any certificate from a back end
    #[arg(long, conflicts_with = "backend_ca")]
    backend_insecure: bool,
    #[command(flatten)]
    server: ServerArgs,
}

impl Args {
    pub fn into_request(self, opener: &Opener) -> anyhow::Result<Request> {
        let defaults = BackendLimits::default();
        let backends = Backends {
            members: self.members(opener)?,
            limits: BackendLimits {
                max_in_flight: self.max_in_flight,
                queue: self.queue_timeout.unwrap_or(defaults.queue),
                connect: self.connect_timeout.unwrap_or(defaults.connect),
                response: self.response_timeout.unwrap_or(defaults.response),
                ..defaults
            },
            health_check: self.health_path.map(|target| HealthCheck {
                target,
                host: self.health_host,
                interval: self.health_interval,
            }),
        };
        let members = backends.members.clone();
        let action = Action::Proxy(Proxy {
            buffering: (self.buffer_requests.as_ref())
                .map(|it| RequestBuffering::for_proxy(it == "on")),
            ..Proxy::new(backends)
        });
        let mut request = self
            .server
            .into_request(Sites::only(None, Some(action)), opener)?;
        if let Request::Serve(config) = &mut request {
            config.inputs.extend(self.backend_ca);
            for member in members {
                ensure!(
                    !config
                        .listen
                        .iter()
                        .any(|listen| leads_to(&member.endpoint, &listen.address)),
                    "the back end {} is where this proxy listens (choose another address with --listen)",
                    member.name
                );
            }
        }
        Ok(request)
    }

    fn members(&self, opener: &Opener) -> anyhow::Result<Vec<BackendConfig>> {
        let tls = BackendTls {
            ca: self.backend_ca.as_deref(),
            is_insecure: self.backend_insecure,
            name: self.backend_name.as_deref(),
            trust_stores: &TrustStores::new(opener),
        };
        let parse = |url: &String| {
            BackendConfig::from_url(url, Path::new(""), tls)
                .map_err(|cause| anyhow!("cannot use the back end {url:?}: {cause}"))
        };
        let members: Vec<_> = self.members.iter().map(parse).collect::<Result<_, _>>()?;
        ensure!(
            members.iter().any(|member| member.tls.is_some())
                || (self.backend_ca.is_none()
                    && self.backend_name.is_none()
                    && !self.backend_insecure),
            "--backend-ca, --backend-name and --backend-insecure have no meaning without an https:// back end"
        );
        Ok(members)
    }
}

/// As far as can be told without resolving a name.
fn leads_to(endpoint: &Endpoint, listener: &Address) -> bool {
    match (endpoint, listener) {
        (Endpoint::Ip(to), Address::Tcp(at)) => {
            let has_all = at.ip().is_unspecified() && at.is_ipv4() == to.is_ipv4();
            to == at || (has_all && to.ip().is_loopback() && to.port() == at.port())
        }
        (Endpoint::Name(name, port), _) => {
            let loopback = Endpoint::Ip((Ipv4Addr::LOCALHOST, *port).into());
            name.eq_ignore_ascii_case("localhost") && leads_to(&loopback, listener)
        }
        (Endpoint::Unix(to), Address::Unix(at)) => to == at,
        _ => false,
    }
}
