//! The flags that let an operator see inside.

use anyhow::ensure;

use super::values;
use crate::admin::Options;
use crate::config::Address;

#[derive(clap::Args)]
#[command(next_help_heading = "Seeing inside")]
pub struct AdminArgs {
    /// Offer a status page, metrics, health checks and `highwater tune` here: PORT (loopback),
    /// IP:PORT or unix:PATH
    #[arg(long, value_name = "ADDR", value_parser = address)]
    admin: Option<Address>,
    /// Allow an --admin address that other machines can reach; they can read it, but not tune
    #[arg(long, requires = "admin")]
    admin_open: bool,
    /// At exit, print the counters on standard output as one line of JSON
    #[arg(long)]
    stats: bool,
}

impl AdminArgs {
    pub fn into_config(self) -> anyhow::Result<Options> {
        match &self.admin {
            Some(Address::Tcp(address)) => ensure!(
                self.admin_open || address.ip().to_canonical().is_loopback(),
                "--admin {address} is not a loopback address, and the interface has no password \
                 (add --admin-open if other machines should read it)"
            ),
            Some(Address::Unix(_)) => {
                ensure!(
                    !self.admin_open,
                    "--admin-open has no meaning with a Unix socket"
                );
            }
            None => {}
        }
        Ok(Options {
            address: self.admin,
            is_open: self.admin_open,
            print_stats: self.stats,
        })
    }
}

/// As for `--listen`, except that a bare port is IPv4 alone. It also takes the URL of the start-up
/// line.
pub fn address(text: &str) -> Result<Address, String> {
    let text = text
        .strip_prefix("http://")
        .map_or(text, |rest| rest.trim_end_matches('/'));
    Ok(values::listen(text)?.0.swap_remove(0).address)
}
