//! The flags of `highwater serve`.

use std::path::PathBuf;

use anyhow::ensure;

use super::Request;
use super::settings::Settings;
use super::values::{self, ListenOn};
use crate::config::{Directory, Model, Root, Sites};
use crate::handler::files;

#[derive(clap::Args)]
pub struct Args {
    /// The directory to serve
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Where to listen: IP:PORT, [IPv6]:PORT, PORT (loopback), :PORT (every interface) or
    /// unix:PATH; repeatable [default: 8080]
    #[arg(long, value_name = "ADDR", value_parser = values::listen)]
    listen: Vec<ListenOn>,
    /// List the directories that have no index.html
    #[arg(long)]
    browse: bool,
    /// Answer paths that name no file with /index.html, for a single-page application
    #[arg(long)]
    spa: bool,
    /// Follow symbolic links that are absolute or lead out of the directory
    #[arg(long)]
    follow_symlinks: bool,
    #[command(flatten)]
    settings: Settings,
}

impl Args {
    pub fn into_request(self) -> anyhow::Result<Request> {
        ensure!(
            !(self.dir.extension().is_some_and(|end| end == "toml") && self.dir.is_file()),
            "cannot serve {}: it is not a directory (for a configuration file, use `highwater run`)",
            self.dir.display()
        );
        let directory = Directory {
            browse: self.browse,
            spa: self.spa,
            ..Directory::new(Root::new(self.dir, self.follow_symlinks))
        };
        let listen = self.listen.into_iter().flat_map(|on| on.0).collect();
        let sites = Sites::only(Some(directory), None);
        let request = self.settings.into_request(listen, sites)?;
        // Under inetd a client is already waiting, and is owed a response in any case.
        if let Request::Serve(config) = &request
            && config.dispatch.model != Model::Inetd
        {
            config.sites.roots().try_for_each(files::check)?;
        }
        Ok(request)
    }
}
