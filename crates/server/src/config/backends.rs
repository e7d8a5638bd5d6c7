//! The applications behind a route, and how requests reach them.

use std::cell::RefCell;
use std::collections::hash_map::{Entry, HashMap};
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use highwater_transport::tls::{self, ClientOptions, Protocol, Trust};

use super::{FieldTemplate, Opener};

/// A route's back ends, over which its requests are balanced.
#[derive(Debug)]
pub struct Backends {
    pub members: Vec<BackendConfig>,
    pub limits: BackendLimits,
    pub health_check: Option<HealthCheck>,
}

/// The concurrency limit and the timeouts of each back end.
#[derive(Clone, Copy, Debug)]
pub struct BackendLimits {
    /// `None` is an adaptive limit.
    pub max_in_flight: Option<NonZeroUsize>,
    pub queue: Duration,
    pub connect: Duration,
    pub response: Duration,
    pub keep_alive: KeepAlive,
}

/// How long a connection stays in the pool.
#[derive(Clone, Copy, Debug)]
pub struct KeepAlive {
    pub idle: Duration,
    /// A connection older than this is not returned to the pool.
    pub age: Duration,
}

impl KeepAlive {
    /// Node.js, Apache and uvicorn close an idle connection after 5 s. The age limit lets a TCP
    /// balancer in between spread the load again.
    pub const HTTP: Self = Self {
        idle: Duration::from_secs(4),
        age: Duration::from_secs(300),
    };
    /// An idle FastCGI connection occupies one of the application's processes, and another
    /// server's request may be waiting for that process.
    pub const FASTCGI: Self = Self {
        idle: Duration::from_millis(10),
        age: Duration::from_millis(250),
    };
}

impl Default for BackendLimits {
    fn default() -> Self {
        Self {
            max_in_flight: None,
            queue: Duration::from_secs(10),
            connect: Duration::from_secs(5),
            response: Duration::from_secs(60),
            keep_alive: KeepAlive::HTTP,
        }
    }
}

#[derive(Clone, Debug)]
pub struct HealthCheck {
    pub target: String,
    /// `health-host`.
    pub host: Option<String>,
    pub interval: Duration,
}

#[derive(Clone, Debug)]
pub struct Caching {
    /// The lifetime of responses that state none.
    pub lifetime: Option<Duration>,
    /// A hash of the route's settings, so a reload keeps the responses of unchanged routes only.
    pub route_id: u64,
    /// The route's `affinity-cookie`, which says nothing of who the client is.
    pub affinity_cookie: Option<String>,
    /// The route's `trusted-headers`.
    pub trusted_headers: Arc<[String]>,
    /// The `request-headers` that differ for each client, in lower case.
    pub per_client_fields: Arc<[String]>,
}

/// When a request's body is received whole before the back end is given any of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestBuffering {
    /// For CGI, whose input is a file.
    Always,
    /// The default: a body with a length is streamed only when the spool cannot take it.
    UnlessFull,
    /// `buffer-requests = false` for FastCGI, which must be told the length first.
    UnlessSized,
    /// `buffer-requests = false` for the proxy.
    Never,
}

impl RequestBuffering {
    pub fn for_proxy(buffer_requests: bool) -> Self {
        match buffer_requests {
            true => Self::UnlessFull,
            false => Self::Never,
        }
    }
}

#[derive(Debug)]
pub struct Proxy {
    pub backends: Backends,
    /// `None` buffers for HTTP/1.1, and streams for HTTP/2.
    pub buffering: Option<RequestBuffering>,
    pub strips_prefix: bool,
    /// `request-headers`. Each replaces the client's fields of that name, and `None` removes them.
    pub request_fields: Vec<(String, Option<FieldTemplate>)>,
    /// Whether a cookie's `Path` stays as it is under a stripped prefix or a base path.
    pub keeps_cookie_path: bool,
}

impl Proxy {
    pub fn new(backends: Backends) -> Self {
        Self {
            backends,
            buffering: None,
            strips_prefix: false,
            request_fields: Vec::new(),
            keeps_cookie_path: false,
        }
    }

    /// The `request-headers` for a request that has no client, such as a health check.
    pub fn fixed_request_fields(&self) -> Vec<(String, Option<String>)> {
        let fixed = self
            .request_fields
            .iter()
            .filter_map(|(name, value)| match value {
                Some(value) => Some((name.clone(), Some(value.as_text()?.into()))),
                None => Some((name.clone(), None)),
            });
        fixed.collect()
    }
}

#[derive(Clone)]
pub struct BackendConfig {
    /// As logs and metrics give it.
    pub name: String,
    pub endpoint: Endpoint,
    /// Goes before each request's path. It is percent-encoded, and has no final slash.
    pub base_path: String,
    pub tls: Option<tls::Client>,
    /// `None` is whichever the back end chooses by ALPN.
    pub protocol: Option<Protocol>,
    /// Its share of the requests, where the weights of a route's back ends differ.
    pub weight: u32,
    pub is_backup: bool,
}

#[derive(Clone, Debug)]
pub enum Endpoint {
    Ip(SocketAddr),
    Name(String, u16),
    Unix(PathBuf),
    /// A CGI program, which is started for each request.
    Program,
}

/// How the certificate of an `https://` back end is verified.
#[derive(Clone, Copy)]
pub struct BackendTls<'a> {
    /// A PEM file to trust in place of the system's authorities.
    pub ca: Option<&'a Path>,
    /// Accepts any certificate.
    pub is_insecure: bool,
    /// The name that the certificate must have, if not the back end's host.
    pub name: Option<&'a str>,
    pub trust_stores: &'a TrustStores,
}

/// The sets of trusted certificates that one configuration has loaded, so that each is loaded once
/// however many back ends use it. The key is a PEM file's path, or `None` for the system's set.
pub struct TrustStores {
    loaded: RefCell<HashMap<Option<PathBuf>, tls::Client>>,
    opener: Opener,
}

impl TrustStores {
    pub fn new(opener: &Opener) -> Self {
        Self {
            loaded: RefCell::default(),
            opener: opener.clone(),
        }
    }
}

impl BackendTls<'_> {
    fn client(&self, host: &str) -> io::Result<tls::Client> {
        let server_name = self.name.unwrap_or(host);
        let new = |trust: Trust<'_>| {
            tls::Client::new(ClientOptions {
                server_name,
                trust,
                protocol: Protocol::Http1,
                resume: true,
            })
        };
        let load = || match self.ca {
            Some(path) => (self
                .trust_stores
                .opener
                .text(path)
                .and_then(|text| new(Trust::Pem(&text.lossy))))
            .map_err(|error| io::Error::other(format!("cannot read {}: {error}", path.display()))),
            None => new(Trust::System),
        };
        match self
            .trust_stores
            .loaded
            .borrow_mut()
            .entry(self.ca.map(Path::to_owned))
        {
            _ if self.is_insecure => new(Trust::Anyone),
            Entry::Occupied(loaded) => loaded.get().for_server(server_name),
            Entry::Vacant(unloaded) => Ok(unloaded.insert(load()?).clone()),
        }
    }
}

impl BackendConfig {
    /// `http://HOST[:PORT]`, `https://HOST[:PORT]`, `h2c://HOST[:PORT]`, `h2c://unix:PATH`, or an
    /// address as [`Self::at`] takes it. A base path may follow a host and port.
    pub fn from_url(text: &str, base: &Path, tls: BackendTls<'_>) -> Result<Self, String> {
        let Some((scheme, rest)) = text
            .split_once("://")
            .filter(|_| !text.starts_with("unix:"))
        else {
            return Self::at(text, base);
        };
        let scheme = scheme.to_ascii_lowercase();
        if scheme == "h2c" && rest.starts_with("unix:") {
            return Self::at(rest, base).map(Self::over_http2);
        }
        let (authority, base_path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        if rest.contains(['?', '#']) || authority.contains('@') {
            return Err("a back end's URL has only a scheme, a host, a port and a path".into());
        }
        let is_odd = |byte: u8| !byte.is_ascii_graphic() || b"{$".contains(&byte);
        if base_path.bytes().any(is_odd) || base_path.contains("/.") || base_path.contains("//") {
            return Err(
                "give a plain, percent-encoded path, which goes before each request's".into(),
            );
        }
        let backend = match &*scheme {
            "http" => Ok(Self::plain(Endpoint::tcp(authority, Some(80))?)),
            "https" => Self::plain(Endpoint::tcp(authority, Some(443))?).secured(tls),
            "h2c" => Ok(Self::plain(Endpoint::tcp(authority, Some(80))?).over_http2()),
            "grpc" | "grpcs" => Err("for gRPC write h2c://, or https:// with TLS".into()),
            _ => Err("the scheme is http, https or h2c".into()),
        }?;
        Ok(Self {
            base_path: base_path.trim_end_matches('/').into(),
            ..backend
        })
    }

    /// `HOST:PORT` or `unix:PATH`. A relative path starts from `base`.
    pub fn at(text: &str, base: &Path) -> Result<Self, String> {
        const MAX_SOCKET_PATH_BYTES: usize = 107;
        let Some(path) = text.strip_prefix("unix:") else {
            return Endpoint::tcp(text, None).map(Self::plain);
        };
        let whole = base.join(path);
        if path.is_empty() || whole.as_os_str().len() > MAX_SOCKET_PATH_BYTES {
            return Err(format!(
                "a socket's path has 1 to {MAX_SOCKET_PATH_BYTES} bytes"
            ));
        }
        Ok(Self::plain(Endpoint::Unix(whole)))
    }

    /// CGI's stand-in for a back end, named `kind:PATH`.
    pub fn program(kind: &str, path: &Path) -> Self {
        Self {
            name: format!("{kind}:{}", path.display()),
            ..Self::plain(Endpoint::Program)
        }
    }

    /// The back end's name as a Host field gives it.
    pub fn authority(&self) -> &str {
        match self.endpoint {
            Endpoint::Unix(_) => "localhost",
            _ => &self.name,
        }
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    fn over_http2(self) -> Self {
        Self {
            protocol: Some(Protocol::Http2),
            ..self
        }
    }

    fn plain(endpoint: Endpoint) -> Self {
        let name = match &endpoint {
            Endpoint::Ip(address) => address.to_string(),
            Endpoint::Name(host, port) => format!("{host}:{port}"),
            Endpoint::Unix(path) => format!("unix:{}", path.display()),
            Endpoint::Program => String::new(),
        };
        Self {
            name,
            endpoint,
            base_path: String::new(),
            tls: None,
            protocol: Some(Protocol::Http1),
            weight: 1,
            is_backup: false,
        }
    }

    fn secured(self, tls: BackendTls<'_>) -> Result<Self, String> {
        let host = self.name.rsplit_once(':').map_or("", |(host, _)| host);
        let client = tls.client(host.trim_matches(['[', ']']));
        Ok(Self {
            tls: Some(client.map_err(|error| error.to_string())?),
            protocol: None,
            ..self
        })
    }
}

impl fmt::Debug for BackendConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.name, self.base_path)
    }
}

impl Endpoint {
    fn tcp(authority: &str, default_port: Option<u16>) -> Result<Self, String> {
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => (host, port.parse().ok()),
            _ => (authority, default_port),
        };
        let is_name = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
        let endpoint = port.filter(|&port| port != 0).and_then(|port| {
            match format!("{host}:{port}").parse() {
                Ok(address) => Some(Self::Ip(address)),
                Err(_) => (!host.is_empty() && host.bytes().all(is_name))
                    .then(|| Self::Name(host.to_ascii_lowercase(), port)),
            }
        });
        endpoint.ok_or_else(|| "give HOST:PORT, with a port from 1 to 65535, or unix:PATH".into())
    }
}

/// The target of a health check, which goes into a request line as it is.
pub fn health_target(text: &str) -> Result<String, &'static str> {
    let is_target = text.starts_with('/') && text.bytes().all(|byte| byte.is_ascii_graphic());
    is_target
        .then(|| text.into())
        .ok_or("give a path that starts with a slash, without spaces")
}

pub fn health_host(text: &str) -> Result<String, &'static str> {
    let is_host = !text.contains('@') && text.parse::<http::uri::Authority>().is_ok();
    (is_host.then(|| text.into())).ok_or("give a host's name, with a port if it needs one")
}
