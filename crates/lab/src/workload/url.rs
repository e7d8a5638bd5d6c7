//! A URL as the user typed it: a server, and a path that may hold placeholders.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail, ensure};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Url {
    pub origin: Origin,
    /// With the query and without the fragment. It starts with a slash.
    pub path: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub tls: bool,
    /// A name or an address, without brackets.
    pub host: String,
    pub port: u16,
}

impl FromStr for Url {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(text).with_context(|| format!("cannot use the URL {text:?}"))
    }
}

impl Origin {
    /// The value of `Host`.
    pub fn authority(&self) -> String {
        let Self { host, port, tls } = self;
        let host = if host.contains(':') {
            format!("[{host}]")
        } else {
            host.clone()
        };
        if *port == default_port(*tls) {
            host
        } else {
            format!("{host}:{port}")
        }
    }

    /// Reads `HOST` or `HOST:PORT`.
    pub fn host_and_port(text: &str, default_port: u16) -> Result<(String, u16)> {
        // The scheme has no default port, so that none is dropped.
        let url = url::Url::parse(&format!("any://{text}")).map_err(|error| match error {
            url::ParseError::InvalidPort => {
                anyhow!("{text:?} ends in what is not a port from 1 to 65535")
            }
            other => anyhow!("{text:?} is not HOST or HOST:PORT: {other}"),
        })?;
        ensure!(url.port() != Some(0), "0 is not a port from 1 to 65535");
        let in_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        let host = match url.host().filter(|_| !text.contains(['/', '?', '#', '@'])) {
            Some(url::Host::Ipv6(address)) => address.to_string(),
            Some(url::Host::Domain(name)) if name.chars().all(in_name) => name.to_ascii_lowercase(),
            _ => bail!("{text:?} is not a host name, an IPv4 address or an [IPv6] address"),
        };
        Ok((host, url.port().unwrap_or(default_port)))
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}://{}",
            if self.tls { "https" } else { "http" },
            self.authority()
        )
    }
}

/// Keeps the path as it was typed, where a URL library would normalise it.
fn parse(text: &str) -> Result<Url> {
    let (scheme, rest) = match text.split_once("://") {
        Some((scheme, rest)) if !scheme.contains(['/', '?']) => (scheme, rest),
        _ => ("http", text),
    };
    let tls = scheme.eq_ignore_ascii_case("https");
    ensure!(
        tls || scheme.eq_ignore_ascii_case("http"),
        "the scheme must be http or https"
    );
    let rest = rest.split_once('#').map_or(rest, |(rest, _fragment)| rest);
    let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    ensure!(
        !authority.contains('@'),
        "pass credentials as -H 'Authorization: ...'"
    );
    let (host, port) = Origin::host_and_port(authority, default_port(tls))?;
    let path = if path.starts_with('/') {
        path.to_owned()
    } else {
        format!("/{path}")
    };
    Ok(Url {
        origin: Origin { tls, host, port },
        path,
    })
}

fn default_port(tls: bool) -> u16 {
    if tls { 443 } else { 80 }
}
