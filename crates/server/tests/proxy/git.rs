//! Git's own client and `git http-backend`.

use std::fs;
use std::process::Command;

use crate::harness::{Site, noise};
use crate::stage::Driver;

on_both_drivers! {
    a_repository_is_pushed_to_and_cloned,
}

fn git(site: &Site, words: &str) -> String {
    let output = Command::new("git")
        .args(["-c", "user.name=Ann", "-c", "user.email=ann@example.com"])
        .args(words.split(' '))
        .current_dir(site.root())
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .envs([
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("GIT_TERMINAL_PROMPT", "0"),
            ("GIT_TRACE_CURL", "1"),
            ("GIT_TRACE_CURL_NO_DATA", "1"),
        ])
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "git {words}: {said}");
    said
}

fn a_repository_is_pushed_to_and_cloned(driver: Driver) {
    let site = Site::new();
    git(&site, "init -q --bare -b main repos/a.git");
    // It takes a push only from a user whom the server has named.
    let route = format!(
        "[[site.route]]\npath = '/git/'\ncgi = '{}/git-http-backend'\nauth.users.ann = '{}'\n\
         env = {{ GIT_PROJECT_ROOT = '{}', GIT_HTTP_EXPORT_ALL = '' }}",
        git(&site, "--exec-path").trim(),
        bcrypt::hash("word", 4).unwrap(),
        site.path("repos").display()
    );
    let server = driver.run(&site, &route);
    let url = format!("http://ann:word@{}/git/a.git", server.address());
    git(&site, &format!("clone -q {url} first"));
    for (content, is_chunked) in [(noise(10), false), (noise(3_000_000), true)] {
        site.write("first/file", content);
        git(&site, "-C first add file");
        git(&site, "-C first commit -qm change");
        let trace = git(&site, "-C first push origin HEAD:main");
        assert_eq!(
            trace.contains("Send header: Transfer-Encoding: chunked"),
            is_chunked,
            "{trace}"
        );
    }
    git(&site, &format!("clone -q {url} second"));
    assert!(fs::read(site.path("second/file")).unwrap() == noise(3_000_000));
}
