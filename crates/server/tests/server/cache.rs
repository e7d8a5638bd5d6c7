//! The cache follows the disk, keeps to its bounds, and never changes what is served.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use rustix::fs::{Advice, fadvise};

use crate::harness::*;

on_every_mode![
    files_that_appear_change_and_vanish_are_noticed,
    without_the_cache_a_change_shows_at_once,
    a_deploy_may_swap_the_root_symlink,
    the_root_may_vanish_and_return,
    a_file_that_shrinks_in_mid_response_closes_only_that_connection,
    a_download_outlives_the_replacement_of_its_file,
    a_download_outlives_an_append_and_is_cut_by_a_rewrite,
    cached_files_leave_descriptors_for_clients,
    files_that_are_not_in_memory_arrive_intact,
];
on_the_default_drivers![
    the_cache_keeps_to_its_size,
    a_hot_file_that_is_overwritten_arrives_whole
];

fn files_that_appear_change_and_vanish_are_noticed(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(&site, "");
    let mut client = server.connect();
    client.get("/sub/file").is(404);
    for content in [10, 11, 900_000, 900_001, 0, 12].map(noise) {
        site.write("new", &content).write("sub/other", "");
        fs::rename(site.path("new"), site.path("sub/file")).unwrap();
        eventually("the new content is served", || {
            client.get("/sub/file").body == content
        });
    }
    fs::rename(site.path("sub"), site.path("moved")).unwrap();
    eventually("the file is gone", || client.get("/sub/file").status == 404);
}

fn without_the_cache_a_change_shows_at_once(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(&site, "--cache off");
    let mut client = server.connect();
    for version in 0..20 {
        site.write("file", version.to_string());
        client.get("/file").holds(version.to_string());
    }
    fs::remove_file(site.path("file")).unwrap();
    client.get("/file").is(404);
}

fn a_hot_file_that_is_overwritten_arrives_whole(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(&site, "");
    let (mut client, mut etags) = (server.connect(), Vec::new());
    for (len, byte) in [
        (100_000, 1),
        (150_000, 2),
        (150_000, 3),
        (60_000, 4),
        (9, 5),
    ] {
        site.write("hot", vec![byte; len]);
        let etag = client.get("/hot").is(200).holds(vec![byte; len]).etag();
        assert!(!etags.contains(&etag));
        etags.push(etag);
    }
}

fn a_deploy_may_swap_the_root_symlink(mode: Mode) {
    for flags in ["", "--cache off"] {
        let site = Site::new();
        for release in ["one", "two"] {
            let page = format!("{release}/page");
            site.write(&page, release)
                .set_modified(&page, 1_000_000_000);
            site.write(format!("{release}/only-{release}"), "");
        }
        site.link("current", "one").link("next", "two");
        let server = Server::spawn(mode.command(&site.path("current"), flags)).ready();
        let mut client = server.connect();
        let old = client.get("/page").holds("one").etag();
        client.get("/only-one").is(200);
        client.get("/only-two").is(404);

        fs::rename(site.path("next"), site.path("current")).unwrap();
        for (target, status) in [("/page", 200), ("/only-one", 404), ("/only-two", 200)] {
            let fields = format!("If-None-Match: {old}");
            eventually("the new release is served", || {
                client.ask("GET", target, &fields).status == status
            });
        }
        client.get("/page").holds("two");
    }
}

fn the_root_may_vanish_and_return(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(&site, "");
    server.connect().is_usable();
    fs::remove_dir_all(site.root()).unwrap();
    eventually("the file is gone", || {
        server.get("/hello.txt").status != 200
    });
    site.write("hello.txt", "again");
    eventually("the new root is served", || {
        server.get("/hello.txt").body == b"again"
    });
}

fn a_file_that_shrinks_in_mid_response_closes_only_that_connection(mode: Mode) {
    let site = Site::new();
    let file = site.sparse("large", UNBUFFERABLE);
    let server = mode.serve(&site, "--stall-timeout 1h");
    let mut bystander = server.connect();
    bystander.is_usable();
    let mut victim = server.connect();
    victim.send(request("GET", "/large", "") + &request("GET", "/hello.txt", ""));
    victim.head().is(200);

    file.set_len(10).unwrap();
    let rest = victim.rest_until_cut();
    assert!((rest.len() as u64) < UNBUFFERABLE && !rest.ends_with(b"hello"));
    bystander.is_usable();
    eventually("the new length is served", || {
        bystander.ask("HEAD", "/large", "").field("content-length") == Some("10")
    });
    bystander.get("/large").holds([0; 10]);
}

fn a_download_outlives_the_replacement_of_its_file(mode: Mode) {
    let site = Site::new();
    site.sparse("large", UNBUFFERABLE);
    let server = mode.serve(&site, "");
    let mut client = server.begin_download("/large");
    fs::rename(site.write("new", "new").path("new"), site.path("large")).unwrap();
    eventually("the new file is served", || {
        server.ask("HEAD", "/large", "").field("content-length") == Some("3")
    });
    assert!(client.bytes(UNBUFFERABLE as usize) == vec![0; UNBUFFERABLE as usize]);
    client.is_usable();
}

fn a_download_outlives_an_append_and_is_cut_by_a_rewrite(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(&site, "");
    let len = 12 << 20;
    for (at, is_append) in [(len, true), (len - 1, false), (len / 2, false)] {
        let file = site.sparse(&at.to_string(), len);
        let mut client = server.begin_download(&format!("/{at}"));
        file.write_all_at(b"new", at).unwrap();
        match is_append {
            true => assert!(client.bytes(len as usize) == vec![0; len as usize]),
            false => assert!((client.rest_until_cut().len() as u64) < len),
        }
    }
}

fn the_cache_keeps_to_its_size(mode: Mode) {
    const FILES: usize = 2000;
    let site = Site::new();
    site.write("0", noise(12_000));
    for name in 1..FILES {
        fs::hard_link(site.path("0"), site.path(name.to_string())).unwrap();
    }
    let server = mode.serve(&site, "--cache-size 1MiB");
    let mut client = server.connect();
    client.get("/0").is(200);
    let before = server.heap_bytes();
    for name in 0..FILES {
        client.get(&format!("/{name}")).is(200);
        client
            .get(&format!("/{name}/{}", "missing/".repeat(400)))
            .is(404);
    }
    let grown = server.heap_bytes().saturating_sub(before);
    assert!(
        grown < 5 << 20,
        "30 MB went through the cache, and the heap grew by {grown}"
    );
}

fn cached_files_leave_descriptors_for_clients(mode: Mode) {
    let site = Site::new();
    for name in 0..150 {
        site.sparse(&name.to_string(), 256 << 10);
    }
    let server = mode.serve_with_descriptors(&site, "64:64");
    for name in 0..150 {
        server
            .ask("GET", &format!("/{name}"), "Range: bytes=-1")
            .is(206);
    }
}

fn files_that_are_not_in_memory_arrive_intact(mode: Mode) {
    let site = Site::new();
    let files = [3000, 200_000, 5_000_000].map(noise);
    for content in &files {
        site.write(content.len().to_string(), content);
    }
    for helpers in [0, 2] {
        let server = mode.serve(&site, &format!("--disk-helpers {helpers}"));
        // The second round finds each file known to the server, but its pages gone again.
        for content in files.iter().chain(&files) {
            let file = File::open(site.path(content.len().to_string())).unwrap();
            file.sync_all().unwrap();
            fadvise(&file, 0, None, Advice::DontNeed).unwrap();
            server.get(&format!("/{}", content.len())).holds(content);
        }
    }
}
