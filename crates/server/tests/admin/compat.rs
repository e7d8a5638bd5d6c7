//! The routes, metrics and JSON keys of every release are still there.

use serde_json::Value;

use crate::harness::*;
use crate::observed::Observed;
use crate::promised;

/// The values of these depend on the run.
const OPEN_LABELS: &[&str] = &[
    "backend", "code", "driver", "host", "model", "path", "route", "site", "version", "worker",
];

/// A proxy that has passed on one request, and its back end.
fn proxy() -> [Observed; 2] {
    let origin = Observed::start("--workers 1");
    let mut command = highwater();
    command.args(["proxy", &origin.server.address().to_string()]);
    command.args("--workers 1 --access-log - --access-log-format json".split(' '));
    let proxy = Observed::of(command, Site::new());
    proxy.server.get("/small").is(200);
    [proxy, origin]
}

fn keys(document: &Value) -> impl Iterator<Item = String> {
    promised::leaves(document).into_iter().map(|(path, _)| {
        let parts = path.split('.');
        let parts = parts.map(|part| part.parse::<u32>().map_or(part, |_| "N"));
        parts.collect::<Vec<_>>().join(".")
    })
}

#[test]
fn the_metrics_and_their_labels_are_those_promised() {
    let [proxy, _origin] = proxy();
    let secure = Observed::start("--workers 1 --tls self-signed");
    let replies = [&proxy, &secure].map(|observed| observed.get("/metrics"));
    let mut names = Vec::new();
    for line in replies
        .map(|reply| reply.text().to_string())
        .concat()
        .lines()
    {
        if line.starts_with('#') {
            names.extend(line.strip_prefix("# TYPE ").map(String::from));
        } else if let Some((name, rest)) = line.split_once('{') {
            for label in rest.split('}').next().unwrap().split(',') {
                let key = label.split('=').next().unwrap();
                let is_open = OPEN_LABELS.contains(&key);
                names.push(format!("{name}{{{}}}", if is_open { key } else { label }));
            }
        }
    }
    promised::names("metrics", names);
}

#[test]
fn the_keys_of_the_stats_and_the_log_are_those_promised() {
    let [proxy, _origin] = proxy();
    promised::names("stats", keys(&proxy.shows("/total/responses/200", 1)));
    eventually("it is logged", || proxy.server.stdout().ends_with('\n'));
    let line = serde_json::from_str(&proxy.server.stdout()).unwrap();
    promised::names("access-log", keys(&line).chain(keys(&line_of_a_user())));
}

fn line_of_a_user() -> Value {
    let (site, hash) = (Site::new(), bcrypt::hash("b", 4).unwrap());
    let config = format!(
        "access-log = '-'\naccess-log-format = 'json'\n[[listen]]\naddress = '127.0.0.1:0'\n\
         [[site]]\n[[site.route]]\nrespond = 'hi'\nauth.users.a = '{hash}'"
    );
    site.write("site.toml", config);
    let mut command = highwater();
    command.arg("run").arg(site.path("site.toml"));
    let server = Server::spawn(command).ready();
    server
        .connect()
        .ask("GET", "/", "Authorization: Basic YTpi")
        .is(200);
    eventually("it is logged", || server.stdout().ends_with('\n'));
    serde_json::from_str(&server.stdout()).unwrap()
}

#[test]
fn the_routes_are_those_promised() {
    let observed = Observed::start("--workers 1");
    let hint = observed.get("/unknown");
    let hint = hint.is(404).text();
    let mut routes = Vec::new();
    for path in hint
        .split([' ', ',', '\n'])
        .filter(|it| it.starts_with('/'))
    {
        let reply = observed.send(&format!("PUT {path} HTTP/1.1\r\nHost: localhost\r\n\r\n"));
        let methods = reply.is(405).field("allow").unwrap().split(", ");
        routes.extend(methods.map(|method| format!("{path} {method}")));
    }
    promised::names("routes", routes);
}
