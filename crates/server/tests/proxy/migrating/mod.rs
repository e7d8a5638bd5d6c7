//! `docs/server/migrating.md`: nginx, Caddy and Highwater give the same answers with its snippets.
//!
//! A new section needs a test here that names its title, makes the files and back ends that its
//! snippets mention, and says what a client should see.

mod applications;
mod section;

use std::collections::BTreeSet;
use std::io::Read;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::forward_auth::answer;
use crate::harness::{eventually, prose};
use crate::php::php_fpm_at;
use crate::stage::{OK, Script, hear};
use crate::tls_client::curl;
use section::Section;

const APPLICATION: &str = "127.0.0.1:3000";

#[test]
fn every_section_has_a_test() {
    for (title, _) in section::all() {
        let call = format!("Section::titled({title:?})");
        let tests = [include_str!("mod.rs"), include_str!("applications.rs")];
        assert!(tests.concat().contains(&call), "{title}");
    }
}

#[test]
fn a_static_site() {
    let style = prose("style");
    let section = Section::titled("A static site")
        .file("/srv/www/index.html", "home")
        .file("/srv/www/404.html", "lost")
        .file("/srv/www/assets/a.css", &style)
        .file("/srv/www/.git/config", "secret")
        .file("/srv/www/.well-known/security.txt", "contact");
    section.check(|front| {
        let home = front.get("/");
        home.is(200).holds("home").has("cache-control", "no-cache");
        let condition = format!("If-None-Match: {}", home.etag());
        front.ask("/", &condition).is(304);
        let asset = front.get("/assets/a.css");
        asset
            .holds(&style)
            .has("cache-control", "max-age=31536000, immutable");
        let packed = front.ask("/assets/a.css", "Accept-Encoding: gzip");
        let mut unpacked = String::new();
        let mut decoder = flate2::read::GzDecoder::new(&packed.body[..]);
        decoder.read_to_string(&mut unpacked).unwrap();
        assert_eq!(unpacked, style);
        for path in ["/absent", "/assets/absent.css", "/.git/config"] {
            let reply = front.get(path);
            let caching = reply.is(404).holds("lost").field("cache-control");
            assert!(matches!(caching, None | Some("no-cache")), "{reply}");
        }
        front.get("/.well-known/security.txt").holds("contact");
    });
}

#[test]
fn a_single_page_app() {
    let section = Section::titled("A single-page app")
        .file("/srv/www/index.html", "app")
        .file("/srv/www/main.js", "script");
    section.check(|front| {
        for path in ["/", "/users/7", "/users/7/?tab=posts"] {
            front.get(path).is(200).holds("app");
        }
        front.get("/main.js").is(200).holds("script");
        front.get("/absent.js").is(404);
    });
}

#[test]
fn clean_urls() {
    let section = Section::titled("Clean URLs")
        .file("/srv/www/about.html", "about")
        .file("/srv/www/docs/index.html", "docs");
    section.check(|front| {
        front.get("/about").is(200).holds("about");
        front.get("/about.html").is(200).holds("about");
        front.get("/docs/").is(200).holds("docs");
        front.get("/absent").is(404);
    });
}

#[test]
fn redirects_and_a_canonical_host() {
    let section =
        Section::titled("Redirects and a canonical host").file("/srv/www/index.html", "home");
    section.check(|front| {
        for (url, status, location) in [
            ("www.example.com/", 301, "http://example.com/"),
            ("www.example.com/a%20b?c", 301, "http://example.com/a%20b?c"),
            ("/blog/2019/hello", 301, "/posts/hello"),
            ("/chat?room=1", 302, "https://chat.example.com/"),
        ] {
            front.get(url).is(status).has("location", location);
        }
        front.get("/").holds("home");
        front.get("/blog/latest/hello").is(404);
        front.get("/chat/room").is(404);
    });
}

#[test]
fn https() {
    let made = rcgen::generate_simple_self_signed(["example.com".into()]).unwrap();
    let section = Section::titled("HTTPS")
        .file("/etc/certs/fullchain.pem", made.cert.pem())
        .file("/etc/certs/key.pem", made.signing_key.serialize_pem())
        .file("/srv/www/index.html", "home");
    section.check(|front| {
        let plain = front.get("/a?b");
        plain.is(301).lacks("strict-transport-security");
        // Ours names the port, which here is not 443.
        let port = format!(":{}", front.secure.port());
        let location = plain.field("location").unwrap().replace(&port, "");
        assert_eq!(location, "https://example.com/a?b");
        for version in ["--tlsv1.3", "--tls-max 1.2"] {
            let words =
                format!("-i {version} --cacert root/etc/certs/fullchain.pem https://example.com/");
            let said = curl(&section.machine, front.secure, &words);
            let has_hsts = said.contains("strict-transport-security: max-age=31536000\r");
            assert!(
                said.starts_with("HTTP/2 200") && has_hsts && said.ends_with("home"),
                "{said}"
            );
        }
    });
}

#[test]
fn a_reverse_proxy_under_a_prefix() {
    let application = Script::new();
    application.answer_all(|head| match head.starts_with("GET /account ") {
        true => answer(302, "Location: /login\r\n", ""),
        false => answer(200, "", head),
    });
    let section = Section::titled("A reverse proxy under a prefix")
        .with(APPLICATION, application.address())
        .file("/srv/www/apis.html", "file");
    section.check(|front| {
        let reply = front.ask("/api/users?page=2", "X-Forwarded-For: 192.0.2.1");
        let heard = reply.is(200).text().to_lowercase();
        assert!(heard.starts_with("get /users?page=2 "), "{heard}");
        for field in [
            "host: example.com",
            "x-forwarded-for: 127.0.0.1",
            "x-forwarded-proto: http",
            "x-tenant: shop",
        ] {
            assert!(heard.lines().any(|line| line == field), "{field}: {heard}");
        }
        let moved = front.get("/api/account");
        moved.is(302).has("location", "/api/login");
        front.get("/apis.html").holds("file");
    });
}

#[test]
fn several_back_ends() {
    let (one, down, other) = (Script::new(), Script::down(), Script::new());
    one.answer_all(|_| answer(200, "", "one"));
    other.answer_all(|_| answer(200, "", "other"));
    let section = Section::titled("Several back ends")
        .with("127.0.0.1:3001", one.address())
        .with("127.0.0.1:3002", down.address())
        .with("127.0.0.1:3003", other.address());
    section.check(|front| {
        let (mut count, mut seen) = (0, BTreeSet::new());
        eventually(
            "both that are up have answered, and none has failed",
            || {
                seen.insert(front.get("/").is(200).body.clone());
                count += 1;
                count >= 10 && seen.len() == 2
            },
        );
    });
}

#[test]
fn websockets() {
    // The handshake of RFC 6455, section 1.3, and the frames of section 5.7.
    const KEY: &str = "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==";
    const ACCEPT: &str = "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=";
    const MASKED: &[u8] = b"\x81\x85\x37\xfa\x21\x3d\x7f\x9f\x4d\x51\x58";
    const PLAIN: &[u8] = b"\x81\x05Hello";
    let application = Script::new();
    let section = Section::titled("WebSockets").with(APPLICATION, application.address());
    section.check(|front| {
        let fields = ["Upgrade: websocket", "Connection: upgrade", KEY];
        let mut client = front.begin(Ipv4Addr::LOCALHOST, "/chat", &fields.join("\n"));
        let mut back_end = application.accept();
        let heard = hear(&mut back_end);
        for field in fields {
            let is_heard = heard.iter().any(|line| line.eq_ignore_ascii_case(field));
            assert!(is_heard, "{field}: {heard:?}");
        }
        back_end.send(format!(
            "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\
             Connection: upgrade\r\nSec-WebSocket-Accept: {ACCEPT}\r\n\r\n"
        ));
        client.head().is(101).has("sec-websocket-accept", ACCEPT);
        client.send(MASKED);
        assert_eq!(back_end.bytes(MASKED.len()), MASKED);
        back_end.send(PLAIN);
        assert_eq!(client.bytes(PLAIN.len()), PLAIN);
    });
}

#[test]
fn passwords_and_addresses() {
    let hash = bcrypt::hash("right", 4).unwrap();
    let section = Section::titled("Passwords and addresses")
        .with("BCRYPT_HASH", &hash)
        .with("10.0.0.0/8", "127.10.0.0/16")
        .with("10.66.0.0/16", "127.10.66.0/24")
        .file("/etc/staff.htpasswd", format!("alice:{hash}\n"))
        .file("/srv/www/index.html", "home")
        .file("/srv/www/staff/index.html", "staff")
        .file("/srv/www/intranet/index.html", "intranet");
    section.check(|front| {
        front.get("/").holds("home");
        let unknown = front.get("/staff/");
        let challenge = unknown.is(401).field("www-authenticate").unwrap();
        assert!(challenge.starts_with("Basic realm="), "{challenge}");
        let sign_in = |pair: &str| {
            let field = format!("Authorization: Basic {}", BASE64_STANDARD.encode(pair));
            front.ask("/staff/", &field)
        };
        sign_in("alice:wrong").is(401);
        sign_in("alice:right").is(200).holds("staff");
        for (from, status) in [
            ([127, 10, 1, 1], 200),
            ([127, 10, 66, 1], 403),
            ([127, 0, 0, 1], 403),
        ] {
            let mut client = front.begin(from.into(), "/intranet/", "");
            client.reply().is(status);
        }
    });
}

#[test]
fn a_rate_limit() {
    let application = Script::new();
    application.answer_all(|_| OK.into());
    let section = Section::titled("A rate limit").with(APPLICATION, application.address());
    section.check(|front| {
        let statuses = [(); 7].map(|()| front.get("/login").status);
        assert_eq!(statuses, [200, 200, 200, 200, 200, 429, 429]);
        front.get("/").is(200);
        let mut neighbour = front.begin([127, 0, 0, 2].into(), "/login", "");
        neighbour.reply().is(200);
    });
}

#[test]
fn a_cache_in_front_of_an_application() {
    let (application, count) = (Script::new(), Arc::new(AtomicUsize::new(0)));
    application.answer_all(move |head| {
        let fields = match head.split(' ').nth(1).unwrap() {
            "/public" => "Cache-Control: max-age=600\r\n",
            "/private" => "Cache-Control: private\r\n",
            "/session" => "Set-Cookie: id=1\r\n",
            _ => "",
        };
        answer(200, fields, &count.fetch_add(1, SeqCst).to_string())
    });
    let section = Section::titled("A cache in front of an application")
        .with(APPLICATION, application.address())
        .file("/var/cache/nginx/empty", "");
    section.check(|front| {
        for (path, fields, is_shared) in [
            ("/public", "", true),
            ("/unmarked", "", true),
            ("/private", "", false),
            ("/session", "", false),
            ("/unmarked", "Cookie: id=1", false),
            ("/unmarked", "Authorization: Bearer a", false),
        ] {
            let [first, second] = [(); 2].map(|()| front.ask(path, fields).is(200).body.clone());
            assert_eq!(first == second, is_shared, "{path} {fields}");
        }
    });
}

#[test]
fn a_php_site() {
    let script = "<?php echo basename(__DIR__), '/', basename(__FILE__), '|', \
                  $_SERVER['PATH_INFO'] ?? '', '|', $_SERVER['QUERY_STRING'];";
    let variables = std::fs::read("/etc/nginx/fastcgi.conf").unwrap();
    let section = Section::titled("A PHP site")
        .file("/etc/nginx/fastcgi.conf", variables)
        .file("/run/empty", "")
        .file("/srv/www/index.php", script)
        .file("/srv/www/api.php", script)
        .file("/srv/www/blog/index.php", script)
        .file("/srv/www/upload.jpg", script);
    let socket = section.machine.path("run/php-fpm.sock");
    let _php = php_fpm_at(&socket, 2);
    let section = section.with(
        "unix//run/php-fpm.sock",
        format!("unix/{}", socket.display()),
    );
    section.check(|front| {
        front.get("/").holds("www/index.php||");
        front.get("/posts/1?a").holds("www/index.php||a");
        front
            .get("/api.php/users/7?a")
            .holds("www/api.php|/users/7|a");
        front.get("/blog/").holds("blog/index.php||");
        front.get("/upload.jpg").holds(script);
        let reply = front.get("/upload.jpg/x.php");
        assert!(reply.text().starts_with("www/index.php|"), "{reply}");
    });
}
