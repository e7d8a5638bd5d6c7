use std::process::{Command, Stdio};

use super::Site;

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
    "--ignore-certificate-errors",
    "--dump-dom",
];

/// The page once it has loaded, and then what the browser complained of.
pub fn chromium(site: &Site, url: &str) -> String {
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
        .arg(url)
        .stdin(Stdio::null())
        .output()
        .unwrap();
    let [page, errors] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    format!("{page}\n{errors}")
}
