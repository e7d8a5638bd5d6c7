//! FastCGI in front of php-fpm.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{fs, thread};

use crate::harness::{Server, Site, eventually, noise, prose, request};
use crate::limit::saturate;
use crate::programs::Program;
use crate::spool::spool_files;
use crate::stage::{Driver, logs, post_in_chunks};

on_both_drivers! {
    a_path_leads_to_a_file_a_script_an_index_or_the_front_controller,
    bodies_of_any_size_pass_both_ways,
    kept_connections_starve_no_worker,
}

const AUTO: Driver = Driver("auto");
const SITE: &str = "[[site.route]]\nfiles = 'root'\nfastcgi = 'unix:php'\n";
const WHERE: &str = "<?php /* secret */ echo $_SERVER['SCRIPT_NAME'], '|', \
                     $_SERVER['PATH_INFO'] ?? '', '|', $_SERVER['REQUEST_URI'];";

fn php_fpm(site: &Site, processes: usize) -> Program {
    php_fpm_at(&site.outside("php"), processes)
}

/// It would run a file of any name, so only the server stands between an upload and that.
pub fn php_fpm_at(socket: &Path, processes: usize) -> Program {
    let file = socket.with_extension("conf");
    let text = format!(
        "[global]\nerror_log = /dev/null\n[www]\nlisten = {}\npm = static\n\
         pm.max_children = {processes}\nsecurity.limit_extensions =\n\
         php_admin_value[extension] = ctype.so\n\
         php_admin_flag[log_errors] = on\nphp_admin_flag[display_errors] = off",
        socket.display()
    );
    fs::write(&file, text).unwrap();
    let programs = fs::read_dir("/usr/sbin").unwrap().flatten();
    let mut names = programs.map(|entry| entry.path().display().to_string());
    let program = names
        .find(|name| name.contains("/php-fpm"))
        .expect("php-fpm is installed");
    Program::listening(socket, &[&program, "-nFR", "-y", file.to_str().unwrap()])
}

fn start(driver: Driver, site: &Site, more: &str) -> (Server, Program) {
    let php = php_fpm(site, 2);
    (driver.run(site, &format!("{SITE}{more}")), php)
}

fn a_path_leads_to_a_file_a_script_an_index_or_the_front_controller(driver: Driver) {
    let site = Site::new();
    for name in [
        "index.php",
        "a b.php",
        "blog/index.php",
        "old.php/x.php",
        "upload.jpg",
        ".git/x.php",
    ] {
        site.write(name, WHERE);
    }
    site.write("old.php/logo.txt", "logo")
        .write("../outside.php", WHERE)
        .link("link.php", "../outside.php");
    let (server, _php) = start(driver, &site, "");
    for (target, script, path_info) in [
        ("/", "/index.php", ""),
        ("/posts/1?a=%20", "/index.php", ""),
        ("/posts/a%2Fb", "/index.php", ""),
        ("/index.php/posts/1", "/index.php", "/posts/1"),
        ("/a%20b.php", "/a b.php", ""),
        ("/a%20b.php/", "/a b.php", "/"),
        ("/x/../a%20b.php/c%3F/d.php?e", "/a b.php", "/c?/d.php"),
        ("/blog/", "/blog/index.php", ""),
        ("/old.php/x.php/y", "/old.php/x.php", "/y"),
        ("/missing.php", "/index.php", ""),
        ("/upload.jpg/x.php", "/index.php", ""),
        ("/upload.jpg/.php", "/index.php", ""),
        ("/upload.jpg%2Fx.php", "/index.php", ""),
        ("/.git/x.php", "/index.php", ""),
        ("/link.php", "/index.php", ""),
    ] {
        server
            .get(target)
            .is(200)
            .holds(format!("{script}|{path_info}|{target}"));
    }
    logs(
        &server,
        "link.php: a symbolic link is absolute or leads out",
    );
    server.get("/hello.txt").holds("hello");
    server.get("/old.php/logo.txt").holds("logo");
    server.get("/blog?a").is(301).has("location", "/blog/?a");
    server
        .ask("POST", "/upload.jpg", "")
        .holds("/index.php||/upload.jpg");
    server.get("/upload.jpg%00.php").is(400);
    server.get("/index.php/..%2Fa").is(400);
    fs::remove_file(site.path("index.php")).unwrap();
    server.get("/upload.jpg/x.php").is(404);
}

#[test]
fn no_route_serves_a_scripts_source() {
    let site = Site::new();
    let copies = [
        "b.PHP",
        "a.php.gz",
        "a.php.br",
        "a.php~",
        "a.php.bak.gz",
        "a.php.",
        "a.phtml",
        "a.php5",
        "a.php.inc",
        "a.php.swp",
        "a.php.1",
        "a.php_old",
        "a.php.txt",
        "#a.php#",
        "config.inc",
        "sub/c.php",
    ];
    for name in ["a.php", "index.php"].iter().chain(&copies) {
        site.write(name, WHERE);
    }
    site.write("mode.php.js", "script")
        .link("link.txt", "a.php");
    let routes = "try-files = ['/hello.txt']\n\
        [[site.route]]\npath = '/same/'\nfiles = 'root'\ntry-files = ['{path}.php', '/index.php']\n\
        [[site.route]]\npath = '/above/'\nfiles = '.'\n\
        [[site.route]]\npath = '/sub/'\nfiles = 'root/sub'\n\
        [[site]]\nhosts = 'other'\nroute.files = 'root'";
    let (server, _php) = start(AUTO, &site, routes);
    let spellings = [
        "a", "a.php", "a.php/", "a.php/x", "a%2Ephp", "a.php%20", "A.PHP", "a.php/.", "link.txt",
    ];
    for prefix in ["/", "/same/", "/above/root/"] {
        for name in spellings.iter().chain(&copies) {
            let reply = server.ask(
                "GET",
                &format!("{prefix}{}", name.replace('#', "%23")),
                "Accept-Encoding: gzip, br",
            );
            reply.lacks("content-encoding");
            assert!(!reply.text().contains("secret"), "{reply}");
        }
        server.get(&format!("{prefix}mode.php.js")).holds("script");
    }
    server.get("/a.php").holds("/a.php||/a.php");
    server.get("/sub/c.php").is(404);
    server
        .connect()
        .send("GET /a.php HTTP/1.1\r\nHost: other\r\n\r\n")
        .reply()
        .is(404);
}

#[test]
fn a_script_that_another_route_guards_is_not_reached_indirectly() {
    let site = Site::new();
    site.write("admin/index.php", WHERE)
        .write("setup.php", WHERE)
        .link("alias", "admin");
    let routes = "[[site.route]]\npath = '/admin/index.php'\nexact = true\ndeny = ['127.0.0.0/8']\n\
                  [[site.route]]\npath = '/setup.php'\nexact = true\nrespond = ''\nstatus = 410";
    let (server, _php) = start(AUTO, &site, routes);
    for (target, status) in [
        ("/admin/", 404),
        ("/admin/index.php/x", 403),
        ("/setup.php", 410),
        ("/setup.php/x", 410),
        ("/alias/", 404),
        ("/alias/index.php", 404),
    ] {
        server.get(target).is(status);
    }
}

#[test]
fn a_swapped_current_link_gives_scripts_a_new_path() {
    let site = Site::new();
    let script = "<?php echo $_SERVER['SCRIPT_FILENAME'], ' ', $_SERVER['DOCUMENT_ROOT'];";
    site.write("one/public/index.php", script)
        .write("two/public/index.php", script);
    site.link("current", "one").link("next", "two");
    let _php = php_fpm(&site, 1);
    let server = AUTO.run(&site, &SITE.replace("root", "root/current/public"));
    let told = |release| {
        let root = site.path(release).join("public").canonicalize().unwrap();
        format!("{0}/index.php {0}", root.display())
    };
    server.get("/").holds(told("one"));
    fs::rename(site.path("next"), site.path("current")).unwrap();
    server.get("/").holds(told("two"));
}

#[test]
fn the_directory_the_suffix_and_the_front_controller_can_be_chosen() {
    let site = Site::new();
    site.write("../ours/main.inc", "")
        .write("../theirs/main.inc", WHERE)
        .write("one.php", WHERE);
    let routes = format!(
        "front-controller = false\n\
         [[site.route]]\npath = '/app/'\nfastcgi = 'unix:php'\nscripts = 'ours'\nscript-suffix = '.inc'\n\
         front-controller = 'main.inc'\nbackend-root = '{}'\n\
         [[site.route]]\npath = '/one/'\nfastcgi = 'unix:php'\nenv.SCRIPT_FILENAME = '{}'",
        site.outside("theirs").display(),
        site.path("one.php").display()
    );
    site.write("index.php", WHERE);
    let (server, _php) = start(AUTO, &site, &routes);
    server.get("/nothing").is(404);
    server.get("/app/x").holds("/app/main.inc||/app/x");
    server
        .get("/app/main.inc/x")
        .holds("/app/main.inc|/x|/app/main.inc/x");
    server.get("/one/a/b").holds("/one|/a/b|/one/a/b");
}

fn bodies_of_any_size_pass_both_ways(driver: Driver) {
    let site = Site::new();
    site.write(
        "index.php",
        "<?php header('Length: ' . $_SERVER['CONTENT_LENGTH']); readfile('php://input');",
    );
    let (server, _php) = start(driver, &site, "");
    for len in [0, 5, 100_000, 3_000_000] {
        let (body, mut client) = (noise(len), server.connect());
        post_in_chunks(&server, "/", &body)
            .has("length", &len.to_string())
            .holds(&body);
        client.send(request("PUT", "/", &format!("Content-Length: {len}")));
        client.send(&body).reply().holds(&body);
        client.is_usable();
    }
}

#[test]
fn statuses_cookies_and_errors_come_through() {
    let site = Site::new();
    site.write(
        "away.php",
        "<?php setcookie('a', 'b'); header('Location: /there');",
    )
    .write("fatal.php", "<?php error_log(\"red \\e[31m\"); nothing();")
    .write(
        "big.php",
        "<?php echo strlen($_SERVER['HTTP_A'] . $_SERVER['HTTP_B']);",
    );
    let (server, _php) = start(AUTO, &site, "");
    server
        .get("/away.php")
        .is(302)
        .has("location", "/there")
        .has("set-cookie", "a=b");
    server.get("/fatal.php").is(500);
    logs(&server, "fatal.php: PHP message: red \\u{1b}[31m");
    let (query, value) = ("q".repeat(15_000), "v".repeat(24_000));
    server
        .ask(
            "GET",
            &format!("/big.php?{query}"),
            &format!("A: {value}\nB: {value}"),
        )
        .holds("48000");
}

#[test]
fn responses_are_cached_and_compressed() {
    let site = Site::new();
    site.write(
        "index.php",
        format!(
            "<?php header('Cache-Control: max-age=99'); ?>{}",
            prose("php")
        ),
    );
    let (server, _php) = start(AUTO, &site, "cache = true\ncompress = true");
    for status in ["fwd=miss; stored", "hit"] {
        let reply = server.ask("GET", "/", "Accept-Encoding: gzip");
        reply
            .has("content-encoding", "gzip")
            .has("cache-status", &format!("highwater; {status}"));
        let plain = std::io::read_to_string(flate2::read::GzDecoder::new(&reply.body[..]));
        assert_eq!(plain.unwrap(), prose("php"));
    }
}

#[test]
fn neither_slow_uploads_nor_work_after_a_response_keep_others_waiting() {
    let site = Site::new();
    site.write("index.php", "<?php echo 'quick';").write(
        "after.php",
        "<?php echo 'done'; fastcgi_finish_request(); sleep(600);",
    );
    let (server, _php) = start(AUTO, &site, "");
    let mut uploads = [server.connect(), server.connect()];
    for client in &mut uploads {
        client
            .send(request("POST", "/", "Content-Length: 900000"))
            .send(noise(500_000));
    }
    let mut client = server.connect();
    client.send(request("GET", "/after.php", "") + &request("GET", "/", ""));
    client.reply().holds("done");
    client.reply().holds("quick");
}

#[test]
fn a_saturated_pool_is_noticed_with_no_setting() {
    let site = Site::new();
    site.write("index.php", "<?php usleep(10000);");
    let _php = php_fpm(&site, 2);
    let server = AUTO.run_with(&site, "workers = 1\nadmission = false", SITE);
    saturate(&server, &format!("unix:{}", site.outside("php").display()));
}

fn kept_connections_starve_no_worker(driver: Driver) {
    let site = Site::new();
    site.write("index.php", "<?php echo $_GET['n'];");
    let _php = php_fpm(&site, 1);
    let routes = format!("{SITE}keep-alive = true\nmax-in-flight = 100");
    let server = driver.run_with(&site, "workers = 3", &routes);
    // Nobody stops until everybody has been served, so one that starved would never be.
    let served = AtomicUsize::new(0);
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let (mut client, mut count) = (server.connect(), 0);
                eventually("all are served", || {
                    for _ in 0..10 {
                        count += 1;
                        client.get(&format!("/?n={count}")).holds(count.to_string());
                    }
                    served.fetch_add(usize::from(count == 30), Relaxed);
                    served.load(Relaxed) == 8
                });
            });
        }
    });
}

#[test]
fn slow_downloads_occupy_no_process() {
    let site = Site::new();
    site.write("index.php", "<?php echo 'quick';").write(
        "large.php",
        "<?php for ($n = 0; $n < 200; $n++) echo str_repeat(chr($n), 100000);",
    );
    let (server, _php) = start(AUTO, &site, "");
    let mut downloads = [(); 5].map(|()| server.connect());
    for client in &mut downloads {
        client.send(request("GET", "/large.php", ""));
    }
    eventually("all five are spooled", || spool_files(&server).len() == 5);
    server.get("/").holds("quick");
    let body = Vec::from_iter((0..200).flat_map(|byte| vec![byte; 100_000]));
    downloads[4].reply().holds(body);
}
