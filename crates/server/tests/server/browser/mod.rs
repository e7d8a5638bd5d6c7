//! A real browser, which is strict about types, charsets and codings.

use crate::harness::*;

on_the_default_drivers![chromium_loads_a_page_with_its_assets];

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

    let page = chromium(&site, &format!("http://{}/app?from=test", server.address()));
    let facts = "<p>é | rgb(1, 2, 3) | 42 | 50000 | /app/?from=test</p>";
    assert!(page.contains(facts), "{page}");
}
