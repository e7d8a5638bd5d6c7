//! What must stay out of reach.

use std::os::unix::net::UnixListener;

use rustix::fs::{CWD, FileType, Mode as Permissions, mknodat};

use crate::harness::*;

on_every_mode![
    no_spelling_of_a_path_leaves_the_root,
    symlinks_leave_the_root_only_when_allowed,
    files_that_the_server_picks_itself_are_confined_too,
    dotfiles_are_hidden_except_well_known,
    special_files_are_not_found_and_block_nothing,
];

#[track_caller]
fn is_withheld(reply: &Reply) {
    assert!(matches!(reply.status, 400 | 403 | 404), "{reply}");
}

fn no_spelling_of_a_path_leaves_the_root(mode: Mode) {
    let site = Site::new();
    site.write("../secret", "secret").write("sub/file", "");
    let absolute = format!("/{}", site.outside("secret").display());
    for flags in ["", "--follow-symlinks --browse"] {
        let server = mode.serve(&site, flags);
        for target in [
            "/..",
            "/../",
            "/../secret",
            "/sub/../../secret",
            "/%2e%2e/secret",
            "/.%2E/secret",
            "/..%2fsecret",
            "/sub%2f..%2f..%2fsecret",
            "/%252e%252e/secret",
            "/..\\secret",
            "/%c0%ae%c0%ae/secret",
            "/hello.txt%00",
            "http://localhost/../secret",
            &absolute,
        ] {
            is_withheld(&server.get(target));
        }
    }
}

fn symlinks_leave_the_root_only_when_allowed(mode: Mode) {
    let site = Site::new();
    site.write("../away/file", "outside").write("sub/file", "");
    site.link("relative", "../away/file")
        .link("absolute", site.outside("away/file"))
        .link("directory", "../away")
        .link("sub/index.html", "../../away/file")
        .link("sub/inside", "../hello.txt");
    let (strict, lax) = (
        mode.serve(&site, "--browse"),
        mode.serve(&site, "--follow-symlinks"),
    );
    for target in [
        "/relative",
        "/absolute",
        "/directory/file",
        "/sub/index.html",
    ] {
        is_withheld(&strict.get(target));
        lax.get(target).is(200).holds("outside");
    }
    is_withheld(&strict.get("/directory/"));
    assert_ne!(strict.get("/sub/").text(), "outside");
    strict.get("/sub/inside").is(200).holds("hello");
}

fn files_that_the_server_picks_itself_are_confined_too(mode: Mode) {
    let site = Site::new();
    site.write("../secret", "secret");
    for name in ["hello.txt.gz", "404.html", "index.html"] {
        site.link(name, "../secret");
    }
    for flags in ["", "--spa"] {
        let server = mode.serve(&site, flags);
        server
            .ask("GET", "/hello.txt", "Accept-Encoding: gzip")
            .holds("hello");
        assert_ne!(server.get("/missing").is(404).text(), "secret");
    }
}

fn dotfiles_are_hidden_except_well_known(mode: Mode) {
    let site = Site::new();
    for name in [
        ".env",
        ".git/config",
        "sub/.htpasswd",
        ".well-known/.key",
        ".well-known/acme/a",
    ] {
        site.write(name, "content");
    }
    let server = mode.serve(&site, "--browse");
    for target in [
        "/.env",
        "/%2eenv",
        "/.git",
        "/.git/",
        "/.git/config",
        "/sub/.htpasswd",
        "/.well-known/.key",
        "/.well-known/../.env",
    ] {
        server.get(target).is(404);
    }
    server.get("/.well-known/acme/a").is(200).holds("content");
}

fn special_files_are_not_found_and_block_nothing(mode: Mode) {
    let site = Site::new();
    site.write("sub/file", "").link("device", "/dev/zero");
    for name in ["fifo", "sub/index.html", "hello.txt.gz", "404.html"] {
        mknodat(CWD, site.path(name), FileType::Fifo, Permissions::RWXU, 0).unwrap();
    }
    let _socket = UnixListener::bind(site.path("socket")).unwrap();
    for helpers in [0, 1] {
        let server = mode.serve(
            &site,
            &format!("--follow-symlinks --disk-helpers {helpers}"),
        );
        for target in ["/fifo", "/sub/", "/device", "/socket"] {
            server.get(target).is(404);
        }
        server
            .ask("GET", "/hello.txt", "Accept-Encoding: gzip")
            .holds("hello");
    }
}
