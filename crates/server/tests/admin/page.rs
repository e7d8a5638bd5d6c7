//! The status page, in a real browser.

use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::thread;

use crate::harness::{Site, highwater, request};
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
        "<th>* /</th><td>",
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
fn a_back_ends_overload_shows_everywhere_and_paths_stay_text() {
    const PATH: &str = "/<i>'x\"";
    let back_end = TcpListener::bind("127.0.0.1:0").unwrap();
    let name = back_end.local_addr().unwrap().to_string();
    let mut command = highwater();
    command.args([
        "proxy",
        &name,
        "--max-in-flight",
        "1",
        "--queue-timeout",
        "5ms",
    ]);
    let observed = Observed::of(command, Site::new());
    let (mut held, mut client) = (observed.server.connect(), observed.server.connect());
    held.send(request("GET", "/%3Ci%3E'x%22", ""));
    observed.shows("/backends/0/in_flight", 1);
    for _ in 0..70 {
        client.get("/%3Ci%3E'x%22").is(503);
    }

    let stats = observed.shows("/backends/0/refused/queue_timeout", 70);
    assert_eq!(stats["backends"][0]["classes"][0]["path"], PATH);
    assert_eq!(stats["heavy_clients"][0]["client"], "127.0.0.1");
    let metrics = observed.get("/metrics").text().into_owned();
    for sample in [
        format!(
            r#"backend_refusals_by_reason_total{{backend="{name}",reason="queue_timeout"}} 70"#
        ),
        format!(
            r#"backend_class_refusals_total{{backend="{name}",site="*",path="/<i>'x\"",priority="normal"}} 70"#
        ),
        format!(r#"backend_overload_episodes_total{{backend="{name}"}} 1"#),
    ] {
        assert!(metrics.contains(&sample), "{sample} is not in\n{metrics}");
    }
    let page = render(&observed, &observed.url);
    for part in [
        "<th>Overload episodes</th><td>1</td>",
        "<th>Queue timeout</th><td>70</td>",
        &format!("<th>/&lt;i&gt;'x\"</th><td>{name}</td>"),
    ] {
        assert!(page.contains(part), "{part} is not in\n{page}");
    }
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
