//! `X-Accel-Redirect`, and `internal` routes.

use percent_encoding::percent_decode_str;

use crate::forward_auth::{answer, echo};
use crate::harness::{Server, Site};
use crate::stage::{Driver, Script, logs};

/// The application redirects `/to?TARGET` to that target, decoded.
fn stage(site: &Site) -> Server {
    let application = Script::new();
    application.answer_all(|head| {
        let target = head.split([' ', '?']).nth(2).unwrap();
        let fields = format!(
            "X-Accel-Redirect: {}\r\nContent-Type: application/pdf\r\nSet-Cookie: a=1\r\nETag: \"app\"\r\n\
             Content-Disposition: attachment\r\nCache-Control: max-age=600\r\nX-Accel-Buffering: no\r\n",
            percent_decode_str(target).decode_utf8().unwrap()
        );
        answer(200, &fields, "unused")
    });
    site.write("../uploads/empty", "")
        .write("private/a.txt", "0123456789")
        .write("private/ä #.txt", "odd")
        .link("link", "private");
    Driver("auto").run(
        site,
        &format!(
            "headers.X-Uri = '{{uri}}'
             rewrite = [{{ from = '/alias/*', to = '/files/{{1}}' }}]
             route = [
                {{ files = 'root' }},
                {{ path = '/to', proxy = '{}', cache = true, compress = true }},
                {{ path = '/files', files = 'root/private', internal = true }},
                {{ path = '/files/lan', files = 'root/private', allow = [] }},
                {{ path = '/uploads', files = 'uploads', internal = true }},
                {{ path = '/store', proxy = '{}', internal = true }},
             ]",
            application.url(),
            echo("").url()
        ),
    )
}

#[test]
fn the_file_is_sent_with_the_applications_fields() {
    let site = Site::new();
    let server = stage(&site);
    let target = "/to?/files/a.txt";
    for method in ["GET", "GET", "POST"] {
        let reply = server.ask(method, target, "");
        reply
            .is(200)
            .holds("0123456789")
            .has("content-type", "application/pdf");
        reply
            .has("content-disposition", "attachment")
            .has("set-cookie", "a=1")
            .has("x-uri", target);
        reply.lacks("x-accel-redirect").lacks("x-accel-buffering");
    }
    let etag = server
        .ask("HEAD", target, "")
        .has("content-length", "10")
        .etag();
    assert_ne!(etag, "\"app\"");
    server
        .ask("GET", target, &format!("If-None-Match: {etag}"))
        .is(304);
    server
        .ask("GET", target, "Range: bytes=2-4")
        .is(206)
        .holds("234");
    let parts = server.ask("GET", target, "Range: bytes=0-0,9-9");
    assert!(
        parts
            .is(206)
            .field("content-type")
            .unwrap()
            .starts_with("multipart/")
    );
    server.get("/to?/files/%C3%A4%20%23.txt").holds("odd");
    server
        .get("/to?/files/%25C3%25A4%2520%2523.txt")
        .holds("odd");
    site.write("private/5% a.txt", "percent")
        .write("../uploads/a.php", "upload");
    server.get("/to?/files/5%25%20a.txt").holds("percent");
    server.get("/to?/uploads/a.php").holds("upload");
    site.write("private/folder/index.html", "");
    server.get("/to?/files/folder").is(404).lacks("location");
    server
        .get(&format!("http://localhost{target}"))
        .has("x-uri", target);
    let absent = server.get("/to?/files/absent");
    absent
        .is(404)
        .has("set-cookie", "a=1")
        .lacks("content-disposition")
        .lacks("cache-control");
    assert!(
        server
            .get("/to?/store/a%3Fsignature")
            .text()
            .starts_with("GET /store/a?signature ")
    );
}

#[test]
fn no_client_reaches_an_internal_route_and_no_redirect_leaves_one() {
    let site = Site::new();
    let server = stage(&site);
    for target in [
        "/files/a.txt",
        "/alias/a.txt",
        "/private/a.txt",
        "/link/a.txt",
        "/store/a",
    ] {
        server.get(target).is(404);
    }
    server.get("/to?/files/lan/a.txt").is(403);
    for target in [
        "/hello.txt",
        "/files/../hello.txt",
        "/files/..%252fstore",
        "@named",
        "http://a/files/a.txt",
        "",
    ] {
        let reply = server.get(&format!("/to?{target}"));
        reply
            .is(502)
            .lacks("x-accel-redirect")
            .lacks("content-disposition");
    }
    logs(
        &server,
        "leads to no route with `internal = true`: /hello.txt",
    );
}
