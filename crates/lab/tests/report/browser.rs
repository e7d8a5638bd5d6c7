//! The report in Chromium.

use std::fs;
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::lab::Lab;
use crate::made_up;

/// Opens `report.html` in a window of this width, and gives what `browser.js` saw there.
fn look(lab: &Lab, width: u32) -> Value {
    let page = format!(
        "{}<script>{}</script>",
        lab.read("report.html"),
        include_str!("browser.js")
    );
    fs::write(lab.path("probed.html"), page).unwrap();
    let output = Command::new("chromium")
        .args([
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-sync",
        ])
        .args([
            "--disable-background-networking",
            "--disable-component-update",
            "--dump-dom",
        ])
        .args(
            rustix::process::geteuid()
                .is_root()
                .then_some("--no-sandbox"),
        )
        .arg(format!("--user-data-dir={}", lab.path("profile").display()))
        .arg(format!("--window-size={width},900"))
        .arg(lab.path("probed.html"))
        .output()
        .expect("chromium must be installed");
    let dom = String::from_utf8_lossy(&output.stdout);
    let Some(seen) = dom
        .split_once(">SEEN ")
        .and_then(|(_, rest)| rest.split(' ').next())
    else {
        panic!(
            "the script did not finish: {}",
            String::from_utf8_lossy(&output.stderr)
        );
    };
    serde_json::from_slice(&STANDARD.decode(seen).unwrap()).unwrap()
}

#[test]
fn a_reader_singles_out_hides_and_exports_series_whose_names_stay_text() {
    let lab = Lab::new();
    let odd = "</title></svg><img src=x onerror=\"1\"> & '{{script}}' é";
    made_up::sweep(&lab.path("a.json"), odd, 4000, [99, 98]);
    made_up::sweep(&lab.path("b.json"), "plain", 2000, [40, 0]);
    lab.succeeds("report a.json b.json --title '</title><b>{{content}}'");
    let expected = json!({
        "title": "</title><b>{{content}}",
        "foreign": 0,
        "fetched": 0,
        "misplaced": [],
        "scrollsSideways": false,
        "shown": ["plain", odd],
        "exported": { "name": "goodput.svg", "errors": 0, "series": ["plain", odd] },
        "singledOut": [odd],
        "shownAfterClick": ["plain"],
        "exportedAfterClick": ["plain"],
    });
    assert_eq!(look(&lab, 1400), expected);
}

#[test]
fn a_dozen_contenders_fit_a_narrow_window() {
    let lab = Lab::new();
    made_up::study(&lab.path("study.json"), 10.0);
    lab.succeeds("report study.json");
    let seen = look(&lab, 600);
    assert_eq!(seen["misplaced"], json!([]));
    assert_eq!(seen["scrollsSideways"], false);
    assert_eq!(seen["shown"].as_array().unwrap().len(), 12);
}
