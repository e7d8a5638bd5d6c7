//! The status page, in a real browser.

use std::process::{Command, Stdio};
use std::thread;

use crate::observed::*;

/// The page after five seconds of the browser's virtual time, which stands still during a fetch.
fn render(observed: &Observed, url: &str) -> String {
    let output = Command::new("timeout")
        .args([
            "120",
            "chromium",
            "--headless",
            "--disable-gpu",
            "--disable-quic",
        ])
        .args([
            "--no-first-run",
            "--disable-background-networking",
            "--disable-sync",
        ])
        .args(["--disable-component-update", "--no-proxy-server"])
        .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        .args(
            rustix::process::geteuid()
                .is_root()
                .then_some("--no-sandbox"),
        )
        .arg(format!(
            "--user-data-dir={}",
            observed.site.outside("profile").display()
        ))
        .args(["--virtual-time-budget=5000", "--dump-dom", url])
        .stdin(Stdio::null())
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn it_draws_a_server_under_load() {
    let observed = Observed::start("--workers 2 --accept-count 25");
    for _ in 0..7 {
        observed.server.get("/missing").is(404);
    }
    let page = thread::scope(|scope| {
        let browser = scope.spawn(|| render(&observed, &observed.url));
        let mut client = observed.server.connect();
        while !browser.is_finished() {
            client.get("/small").is(200);
        }
        browser.join().unwrap()
    });
    for part in [
        "<title>Serving · Highwater</title>",
        "<th>404</th><td>7</td>",
        "<th>--accept-count</th><td>25</td>",
        "<th>Waited too long</th><td>0</td>",
        "<th>1</th><td>serving</td>",
        "<b>1</b>open",
    ] {
        assert!(page.contains(part), "{part} is not in\n{page}");
    }
    let lines: Vec<&str> = page.split(r#"class="line blue" d="M"#).skip(1).collect();
    assert!(lines.len() >= 5, "{page}");
    assert!(lines[0].split('"').next().unwrap().contains('L'), "{page}");
    assert!(
        !page.contains("NaN") && !page.contains("undefined"),
        "{page}"
    );
}

#[test]
fn a_page_on_another_origin_neither_tunes_nor_reads() {
    let observed = Observed::start("--workers 1");
    observed
        .site
        .write("index.html", include_str!("other_origin.html"));
    let url = format!(
        "http://{}/?admin={}",
        observed.server.address(),
        observed.url
    );
    let page = render(&observed, &url);
    assert!(page.contains("<p>sent, not read</p>"), "{page}");
    assert!(observed.settings().contains("order=ready"));
}
