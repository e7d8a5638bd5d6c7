//! The flags of `highwater serve`.

use std::path::PathBuf;

use anyhow::ensure;

use super::{Request, ServerArgs};
use crate::config::{Directory, Model, Opener, Root, Sites};

#[derive(clap::Args)]
pub struct Args {
    /// The directory to serve
    #[arg(default_value = ".")]
    dir: PathBuf,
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
    server: ServerArgs,
}

impl Args {
    pub fn into_request(self, opener: &Opener) -> anyhow::Result<Request> {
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
        let sites = Sites::only(Some(directory), None);
        let request = self.server.into_request(sites, opener)?;
        // Under inetd a client is already waiting, and is owed a response in any case.
        if let Request::Serve(config) = &request
            && config.dispatch.model != Model::Inetd
        {
            config.sites.roots().try_for_each(Root::check)?;
        }
        Ok(request)
    }
}
