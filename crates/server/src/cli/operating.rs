//! The flags for a server on a public address: what it gives up, and whom it believes.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use highwater_http::forwarded::Field;

use crate::config::{self, Listen, Network, Process, Trust, User};

#[derive(clap::Args)]
#[command(next_help_heading = "Privileges")]
pub struct ProcessArgs {
    /// Become this user once the listeners are bound
    #[arg(long, value_name = "NAME", value_parser = User::find)]
    user: Option<User>,
    /// Have the kernel forbid every path that the configuration does not name
    #[arg(long)]
    sandbox: bool,
    /// Let the sandbox read this too, and all beneath it; repeatable
    #[arg(long, value_name = "PATH", requires = "sandbox")]
    sandbox_allow: Vec<PathBuf>,
}

impl ProcessArgs {
    pub fn into_config(self, given: &[Listen]) -> anyhow::Result<Process> {
        for path in &self.sandbox_allow {
            let found = path.metadata();
            found.with_context(|| format!("--sandbox-allow {}", path.display()))?;
        }
        Ok(Process {
            user: self.user,
            sandbox: self.sandbox,
            sandbox_allow: self.sandbox_allow,
            listens_by_default: given.is_empty(),
        })
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Behind a proxy")]
pub struct TrustArgs {
    /// Believe what this address, network or `unix` says of its clients; repeatable
    #[arg(long, value_name = "NETWORK", value_parser = Network::parse)]
    trusted_proxy: Vec<Network>,
    /// The header in which they say it: x-forwarded-for or forwarded [default: x-forwarded-for]
    #[arg(long, value_name = "NAME", requires = "trusted_proxy", value_parser = config::forwarded_field)]
    forwarded_header: Option<Field>,
    /// Expect every connection to begin with a PROXY header, version 1 or 2
    #[arg(long)]
    proxy_protocol: bool,
}

impl TrustArgs {
    pub fn into_config(self, listens: &mut [Listen]) -> anyhow::Result<Trust> {
        ensure!(
            !(self.proxy_protocol && listens.is_empty()),
            "--proxy-protocol needs a listener, and --model inetd has none"
        );
        for listen in listens {
            listen.traits.proxy_protocol |= self.proxy_protocol;
            ensure!(
                !(listen.traits.proxy_protocol && self.trusted_proxy.is_empty()),
                "{} expects the PROXY protocol, so --trusted-proxy must say who may send it",
                listen.address
            );
        }
        Ok(Trust {
            proxies: self.trusted_proxy.into_iter().collect(),
            field: self.forwarded_header.unwrap_or_default(),
        })
    }
}
