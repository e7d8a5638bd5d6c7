//! The file's top level: the settings, the listeners and the sites.

use std::path::{Path, PathBuf};

use super::{Document, Result, Value, include, site};
use crate::config::{Address, Config, Listen, ListenerOptions, Opener, Settings, values};

const TOP_KEYS: &[&str] = &[
    "include",
    "listen",
    "response-cache-size",
    "site",
    "spool-size",
];
const LISTEN_KEYS: &[&str] = &["address", "proxy-protocol", "tls"];

/// Reads and validates the file, and binds nothing.
pub fn load(path: &Path, opener: &Opener) -> Result<Config> {
    let document = Document::read(path, opener)?;
    let mut config = read_top(document.parse()?.top())?;
    config.file = Some(path.into());
    config.inputs = document.inputs();
    Ok(config)
}

/// The file's `pid-file`, whatever faults its other values have.
pub fn pid_file(path: &Path) -> Result<PathBuf> {
    let document = Document::read(path, &Opener::default())?;
    let tree = document.parse()?;
    let entries = tree.top().entries()?;
    let given = entries.iter().find(|value| value.key == "pid-file");
    let missing = "there is no `pid-file` (give the server's process id with --pid)";
    given.ok_or_else(|| tree.top().error(missing))?.path()
}

fn read_top(top: Value<'_>) -> Result<Config> {
    let keys = Settings::keys();
    let mut table = top.table(&[TOP_KEYS, &Vec::from_iter(keys.iter().map(String::as_str))])?;
    let listen = listeners(&table.list("listen"))?;
    let included = include::read(&table.list("include"), top.document.name())?;
    let trees = included.documents.iter().map(Document::parse);
    let trees = trees.collect::<Result<Vec<_>>>()?;
    let mut sites = table.list("site");
    for tree in &trees {
        let Some(given) = tree.top().table(&[&["site"]])?.take("site") else {
            continue;
        };
        // A lone `[[site.route]]` would make a default site without any guard.
        if given.is_table() {
            return Err(
                given.error("an included file holds whole sites, and each begins with [[site]]")
            );
        }
        sites.extend(given.list());
    }
    if sites.is_empty() {
        return Err(top.error("there is no [[site]], so nothing to serve"));
    }
    let sites = site::sites(&sites)?;
    let spool_size = table.get("spool-size", |value| value.parse(values::size))?;
    let cache_size = table.get("response-cache-size", |value| value.parse(values::size))?;
    let settings = Settings::from_file(&table.into_untaken())?;
    let mut config = settings
        .into_config(listen, sites, &top.document.shared.opener)
        .map_err(|error| {
            let entries = top.entries().unwrap_or_default();
            let at_fault = entries.iter().find(|value| value.key == error.key);
            at_fault.unwrap_or(&top).blame(error.message)
        })?;
    config.spool_bytes = spool_size.unwrap_or(config.spool_bytes);
    config.response_cache_bytes = cache_size.unwrap_or(config.response_cache_bytes);
    config.include_directories.clone_from(&included.directories);
    Ok(config)
}

fn listeners(given: &[Value<'_>]) -> Result<Vec<Listen>> {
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
fn listener(value: &Value<'_>) -> Result<Vec<Listen>> {
    if !value.is_table() {
        return addresses(value);
    }
    let mut table = value.table(&[LISTEN_KEYS])?;
    let mut listens = addresses(&table.require("address")?)?;
    let options = ListenerOptions {
        proxy_protocol: table.flag("proxy-protocol")?,
        tls: table.flag("tls")?,
    };
    listens.iter_mut().for_each(|one| one.options = options);
    table.finish()?;
    Ok(listens)
}

fn addresses(value: &Value<'_>) -> Result<Vec<Listen>> {
    let mut listens = value.parse(values::listen)?.0;
    for listen in &mut listens {
        listen.address = value.document.resolve_address(listen.address.clone());
    }
    Ok(listens)
}
