//! A real browser, which is strict about types, charsets and codings.

use std::process::{Command, Stdio};

use crate::harness::*;

on_the_default_drivers![chromium_loads_a_page_with_its_assets];

const CHROMIUM_FLAGS: &[&str] = &[
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--dump-dom",
];

fn chromium_loads_a_page_with_its_assets(mode: Mode) {
    let site = Site::new();
    site.write("app/index.html", include_str!("index.html"))
        .write("app/check.mjs", include_str!("check.mjs"))
        .write("app/style.css", "p { color: rgb(1, 2, 3) }\n".repeat(100))
        .write(
            "app/a picture.svg",
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="42" height="1"/>"#,
        )
        .write("app/data.json", format!("{:?}", vec![7; 50_000]));
    let server = mode.serve(&site, "--workers 2");

    // A browser starts slowly on a busy machine, so it gets far longer than a server does.
    let output = Command::new("timeout")
        .args(["120", "chromium"])
        .args(CHROMIUM_FLAGS)
        .args(
            rustix::process::geteuid()
                .is_root()
                .then_some("--no-sandbox"),
        )
        .arg(format!(
            "--user-data-dir={}",
            site.outside("profile").display()
        ))
        .arg(format!("http://{}/app?from=test", server.address()))
        .stdin(Stdio::null())
        .output()
        .unwrap();
    let [page, errors] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    let facts = "<p>é | rgb(1, 2, 3) | 42 | 50000 | /app/?from=test</p>";
    assert!(page.contains(facts), "{page}\n{errors}");
}
