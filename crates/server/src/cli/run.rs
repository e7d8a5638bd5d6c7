//! `highwater run` and `highwater check`: a `Config` from a file.

use std::path::{Path, PathBuf};

use super::keys::Keys;
use super::settings::Settings;
use super::values;
use crate::config::file::{self, Document, Value};
use crate::config::{Address, Config, Listen, Traits};

const TOP_KEYS: &[&str] = &["listen", "response-cache-size", "site"];
const LISTEN_KEYS: &[&str] = &["address", "proxy-protocol", "tls"];

#[derive(clap::Args)]
pub struct Args {
    /// A TOML file of listeners, sites and routes
    pub file: PathBuf,
}

/// Reads and validates the file, and binds nothing.
pub fn load(path: &Path) -> anyhow::Result<Config> {
    let document = Document::read(path)?;
    let mut config = document.parse(|top| {
        let keys = Keys::<Settings>::new();
        let mut table = top.table(&[TOP_KEYS, &keys.names()])?;
        let listen = listeners(&table.list("listen"))?;
        let sites = file::sites(&mut table)?;
        let cache_size = table.get("response-cache-size", |value| value.parse(values::size))?;
        let given = table.into_untaken();
        let config = keys.read(&given)?.into_config(listen, sites);
        let mut config = config.map_err(|error| keys.blame(&error, top))?;
        config.response_cache_bytes = cache_size.unwrap_or(config.response_cache_bytes);
        Ok(config)
    })?;
    config.file = Some(path.into());
    config.inputs = document.inputs();
    Ok(config)
}

/// What `check` says of a good file.
pub fn summary(path: &Path, config: &Config) -> String {
    let sites = config.sites.all();
    let routes = config.sites.routes().count();
    let count = |count, what| format!("{count} {what}{}", if count == 1 { "" } else { "s" });
    format!(
        "{} is valid: {}, {}\n",
        path.display(),
        count(sites.len(), "site"),
        count(routes, "route")
    )
}

fn listeners(given: &[Value<'_>]) -> file::Result<Vec<Listen>> {
    let mut all: Vec<Listen> = Vec::new();
    for value in given {
        for listen in listener(value)? {
            let any_port = matches!(listen.address, Address::Tcp(address) if address.port() == 0);
            if !any_port && all.iter().any(|other| other.address == listen.address) {
                return Err(value.error(format_args!("{} is given twice", listen.address)));
            }
            all.push(listen);
        }
    }
    Ok(all)
}

/// A table, or an address alone.
fn listener(value: &Value<'_>) -> file::Result<Vec<Listen>> {
    if !value.is_table() {
        return addresses(value);
    }
    let mut table = value.table(&[LISTEN_KEYS])?;
    let mut listens = addresses(&table.require("address")?)?;
    let traits = Traits {
        proxy_protocol: table.flag("proxy-protocol")?,
        tls: table.flag("tls")?,
    };
    listens.iter_mut().for_each(|one| one.traits = traits);
    table.finish()?;
    Ok(listens)
}

fn addresses(value: &Value<'_>) -> file::Result<Vec<Listen>> {
    let mut listens = value.parse(values::listen)?.0;
    for listen in &mut listens {
        if let Address::Unix(path) = &mut listen.address {
            *path = value.document.resolve(&path.to_string_lossy());
        }
    }
    Ok(listens)
}
