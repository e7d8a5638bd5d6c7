//! The server's own files and guarded content, under every other name.

use std::fs;

use rustix::process::Signal;

use crate::guards::{auth_of_a, basic};
use crate::harness::{Server, Site, eventually};
use crate::{command, run, run_with};

const ALL: &str = "[[site]]\n[[site.route]]\nfiles = '.'\nbrowse = true\n";

#[track_caller]
fn answers(server: &Server, status: u16, targets: &str) {
    for target in targets.split_whitespace() {
        assert_eq!(server.get(target).status, status, "{target}");
    }
}

fn users() -> String {
    format!("a:{}", bcrypt::hash("right", 4).unwrap())
}

#[test]
fn the_servers_own_files_are_not_served_under_any_name() {
    let site = Site::new();
    let pair = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    site.write("../cert.pem", pair.cert.pem())
        .write("../keys/key2.pem", pair.signing_key.serialize_pem())
        .link("../key.pem", "keys/key2.pem")
        .write("../staff.htpasswd", users());
    // An authority that never answers.
    let authority = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = authority.local_addr().unwrap().port();
    let (storage, issued) = (Site::new(), format!("127.0.0.1-{port}-dir/a.pem"));
    storage
        .write(&issued, "key")
        .write("other/account.json", "key");
    site.link("acme", storage.root());
    let copies = "/key.pem.gz /site.toml~ /site.toml.bak /access.log.1 /access.log-20300101.gz \
                  /access.2.log /site.bak /site-old.toml /keys/key1.pem";
    let others = "/404.html /keynote.pem /access.log.html /root/key.pem /root/site.toml";
    for name in copies.split(' ').chain(others.split(' ')) {
        site.write(format!("..{name}"), "content");
    }
    site.write("../#site.toml#", "")
        .write("../site copy.toml", "");
    site.link("soft.txt", "../site.toml").link("up", "..");
    fs::hard_link(site.outside("staff.htpasswd"), site.path("hard.txt")).unwrap();
    fs::hard_link(storage.path(&issued), site.path("issued.txt")).unwrap();
    let text = "listen = ['127.0.0.1:0', { address = '127.0.0.1:0', tls = true }]
        access-log = 'access.log'
        acme-directory = 'https://127.0.0.1:PORT/dir'
        acme-storage = 'STORAGE'
        [[site]]
        cert = 'cert.pem'
        key = 'key.pem'
        redirect-to-https = false
        error-pages.404 = '404.html'
        route = [{ files = '.', browse = true, follow-symlinks = true },
            { path = '/staff/', auth.file = 'staff.htpasswd' }]
        [[site]]
        hosts = 'shop.example.com'
        route.respond = ''";
    let text = text
        .replace("PORT", &port.to_string())
        .replace("STORAGE", storage.root().to_str().unwrap());
    let server = Server::spawn(command("run", &site, text)).ready();
    let own = "/key.pem /keys/key2.pem /site.toml /staff.htpasswd /access.log /root/acme/ /root/acme/other/account.json \
               /root/soft.txt /root/hard.txt /root/issued.txt /root/up/key.pem /root/up/access.log.1";
    answers(&server, 404, own);
    answers(&server, 404, copies);
    answers(&server, 404, &format!("/root/acme/{issued}"));
    answers(&server, 200, others);
    for (listing, shown) in [("/", 5), ("/root/up/", 5), ("/root/", 4), ("/keys/", 0)] {
        let page = server.get(listing).is(200).text().to_string();
        assert_eq!(page.matches("<time>").count(), shown, "{page}");
    }
    let line = "key.pem: it is one of the server's own files";
    eventually("the operator is told", || server.stderr().contains(line));
}

#[test]
fn own_files_stay_withheld_after_a_rotation_and_a_reload() {
    let site = Site::new();
    site.write("../users", users());
    let server = run_with(&site, "workers = 1\naccess-log = 'access.log'", ALL);
    for name in ["first.txt", "second.txt"] {
        fs::rename(site.outside("access.log"), site.path(name)).unwrap();
        server.signal(Signal::USR1);
        eventually("the log is reopened", || {
            site.outside("access.log").exists()
        });
        answers(&server, 404, &format!("/access.log /root/{name}"));
    }
    answers(&server, 200, "/users");
    let text = fs::read_to_string(site.outside("site.toml")).unwrap();
    site.write(
        "../site.toml",
        text + "[[site.route]]\npath = '/a'\nauth.file = 'users'",
    );
    server.signal(Signal::HUP);
    eventually("it has reloaded", || server.get("/a").status == 401);
    answers(&server, 404, "/users /root/first.txt /root/second.txt");
}

#[test]
fn an_exact_refusal_covers_copies_and_links_and_leaves_a_clean_url() {
    let site = Site::new();
    for name in ["dump.sql", "dump.sql.gz", "about.html"] {
        site.write(name, "content");
    }
    site.link("d.txt", "dump.sql");
    let routes = "[[site]]
        route = [
            { files = 'root', try-files = '{path}.html' },
            { path = '/dump.sql', exact = true, respond = '', status = 403 },
            { path = '/about.html', exact = true, respond = '', status = 403 },
        ]";
    let server = run(&site, routes);
    answers(&server, 403, "/dump.sql /about.html");
    answers(&server, 404, "/dump.sql.gz /d.txt");
    answers(&server, 200, "/about /hello.txt");
}

#[test]
fn a_log_on_standard_output_is_not_served() {
    let site = Site::new();
    let mut shell = std::process::Command::new("sh");
    shell.args([
        "-c",
        "exec \"$0\" serve --listen 127.0.0.1:0 --access-log - > out.txt",
    ]);
    shell
        .arg(env!("CARGO_BIN_EXE_highwater"))
        .current_dir(site.root());
    let server = Server::spawn(shell).ready();
    answers(&server, 200, "/hello.txt");
    answers(&server, 404, "/out.txt");
}

#[test]
fn a_guard_protects_content_under_every_name_in_its_site() {
    let site = Site::new();
    for name in "staff/a.txt staff/open/a.txt staff/logo/a.txt private/a.txt internal/a.txt \
                 report.csv report.csv.gz report.csv.1 report.csv.pdf plan.html dir/index.html \
                 dir/a.txt v1/a.txt v2/a.txt staff-list.txt"
        .split(' ')
    {
        site.write(name, "content");
    }
    site.link("latest", "staff")
        .link("same", "staff")
        .link("one.txt", "staff/a.txt")
        .link("staff/open/back.txt", "../a.txt")
        .link("staff/hello.txt", "../hello.txt")
        .link("beta", "v1")
        .link("next", "v2");
    fs::hard_link(site.path("report.csv"), site.path("hard.csv")).unwrap();
    let routes = "[[site]]
        route = [
            { files = 'root', browse = true, try-files = '{path}.html' },
            { path = '/staff/', AUTH },
            { path = '/staff/open/', auth = false },
            { path = '/same/', AUTH },
            { path = '/latest/', headers.X-Latest = 'yes' },
            { path = '/members/', files = 'root/private', AUTH },
            { path = '/internal/', respond = '', status = 403 },
            { path = '/report.csv', exact = true, AUTH },
            { path = '/plan', exact = true, AUTH },
            { path = '/dir/', exact = true, AUTH },
            { path = '/beta/', AUTH },
            { path = '/mirror/', files = '.', browse = true },
            { path = '/logo/', files = 'root/staff/logo' },
        ]
        [[site]]
        hosts = 'other'
        route.files = 'root'";
    let server = run(&site, &routes.replace("AUTH", &auth_of_a(4)));
    let guarded = "/staff/a.txt /same/a.txt /members/a.txt /report.csv /plan /dir/ /beta/a.txt";
    // These requests also put each file in the cache.
    for target in guarded.split(' ') {
        server
            .ask("GET", target, &basic("a:right"))
            .holds("content");
    }
    crate::get_from(&server, "other", "/latest/a.txt").holds("content");
    answers(&server, 401, guarded);
    let aliases = "/latest/a.txt /latest/ /one.txt /staff/open/back.txt /private/a.txt /private/ \
                   /report.csv.gz /report.csv.1 /hard.csv /plan.html /dir/index.html /v1/a.txt \
                   /mirror/root/staff/a.txt /mirror/root/private/a.txt /mirror/root/internal/a.txt";
    answers(&server, 404, aliases);
    let open = "/hello.txt /staff/open/a.txt /latest/open/a.txt /logo/a.txt /report.csv.pdf \
                /dir/a.txt /v2/a.txt /staff-list.txt /mirror/root/hello.txt";
    answers(&server, 200, open);
    for listing in ["/", "/mirror/root/"] {
        let page = server.get(listing).text().to_string();
        let names = page
            .split("href=\"")
            .skip(1)
            .filter_map(|rest| rest.split('"').next());
        let names = Vec::from_iter(names.filter(|&name| name != "../"));
        assert_eq!(
            names,
            [
                "next/",
                "v2/",
                "hello.txt",
                "report.csv.pdf",
                "staff-list.txt"
            ]
        );
    }

    fs::rename(site.path("next"), site.path("beta")).unwrap();
    eventually("the guard follows its link", || {
        server.get("/v2/a.txt").status == 404
    });
    answers(&server, 200, "/v1/a.txt");
}

#[test]
fn guarded_content_stays_so_at_the_moment_of_a_deploy() {
    let site = Site::new();
    for release in ["one", "two"] {
        site.write(format!("{release}/private/{release}"), "")
            .write(format!("{release}/{release}"), "");
        site.link(&format!("{release}/latest"), "private");
    }
    site.link("current", "one").link("next", "two");
    let routes = "[[site]]\nroute = [{ files = 'root/current' }, \
                  { path = '/members/', files = 'root/current/private', allow = [] }]";
    let server = run(&site, routes);
    answers(&server, 200, "/one");
    fs::rename(site.path("next"), site.path("current")).unwrap();
    eventually("the new release is served", || {
        answers(
            &server,
            404,
            "/private/one /private/two /latest/one /latest/two",
        );
        server.get("/two").status == 200
    });
}
