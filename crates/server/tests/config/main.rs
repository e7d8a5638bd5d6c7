//! `highwater run` and `highwater check`, through the built binary.

#[path = "../server/harness/mod.rs"]
#[allow(dead_code, unused_imports)]
mod harness;

#[path = "../../../../compat/promised.rs"]
#[allow(dead_code)]
mod promised;

mod compat;
mod conditions;
mod errors;
mod examples;
mod guards;
mod include;
mod layers;
mod protection;
mod responses;
mod routes;
mod settings;
mod sites;

use std::process::Command;

use harness::{Reply, Server, Site, highwater};

const LISTEN: &str = "listen = '127.0.0.1:0'\n";
/// The least that a file must hold.
const SITE: &str = "[[site]]\n[[site.route]]\nfiles = 'root'\n";

/// Saves `text` beside the site's root. The command runs in another directory.
fn command(verb: &str, site: &Site, text: impl AsRef<[u8]>) -> Command {
    site.write("../site.toml", text);
    let mut command = highwater();
    command.arg(verb).arg(site.outside("site.toml"));
    command
}

fn run_with(site: &Site, settings: &str, sites: &str) -> Server {
    Server::spawn(command(
        "run",
        site,
        [LISTEN, settings, "\n", sites].concat(),
    ))
    .ready()
}

fn run(site: &Site, sites: &str) -> Server {
    run_with(site, "workers = 1", sites)
}

#[track_caller]
fn get_from(server: &Server, host: &str, target: &str) -> Reply {
    let request = format!("GET {target} HTTP/1.1\r\nHost: {host}\r\n\r\n");
    server.connect().send(request).reply()
}

/// What `check` has against `text`, from the line's number on.
#[track_caller]
fn complaint(site: &Site, text: impl AsRef<[u8]>) -> String {
    let output = command("check", site, &text).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!(
        output.status.code(),
        Some(2),
        "{}{stderr}",
        text.as_ref().escape_ascii()
    );
    assert_eq!(stderr.lines().count(), 1, "{stderr}");
    let opening = format!("highwater: {}:", site.outside("site.toml").display());
    stderr
        .strip_prefix(&opening)
        .expect(&stderr)
        .trim_end()
        .into()
}
