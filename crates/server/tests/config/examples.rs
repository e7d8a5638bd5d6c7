//! The manual's examples are valid, and its reference is whole.

use std::fs;
use std::path::{Path, PathBuf};

use toml::{Table, Value};

use crate::harness::Site;
use crate::{SITE, command, complaint};

/// For each kind of table, its name and a file in which the next line would be one of its keys.
const TABLES: &[(&str, &str)] = &[
    ("", ""),
    ("listen.", "[[listen]]"),
    ("site.", "[[site]]"),
    ("site.route.", "[[site]]\n[[site.route]]"),
    (
        "site.route.auth.",
        "[[site]]\n[[site.route]]\nrespond = ''\n[site.route.auth]",
    ),
    (
        "site.route.when.",
        "[[site]]\n[[site.route]]\nrespond = ''\n[site.route.when]",
    ),
    (
        "site.route.proxy.",
        "[[site]]\n[[site.route]]\n[site.route.proxy]",
    ),
    (
        "site.rewrite.",
        "[[site]]\nroute.respond = ''\n[[site.rewrite]]",
    ),
    (
        "site.header.",
        "[[site]]\nroute.respond = ''\n[[site.header]]",
    ),
];

/// Every key that `check` knows, as in `site.route.files`.
pub fn all_keys() -> Vec<String> {
    let mut all = Vec::new();
    for (table, opening) in TABLES {
        let complaint = complaint(&Site::new(), format!("{opening}\nzzz = 1"));
        let (_, keys) = complaint.split_once("its keys are ").expect(&complaint);
        let keys = keys.trim_end_matches(')').split(", ");
        all.extend(keys.map(|key| format!("{table}{key}")));
    }
    all
}

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .join(path)
}

/// Each with the name of its page.
fn examples() -> Vec<(PathBuf, String)> {
    let directories = ["docs", "docs/server", "deploy"];
    let listed = directories.map(|name| fs::read_dir(in_repository(name)).unwrap());
    let paths = listed
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path());
    let mut examples = Vec::new();
    for path in paths.chain([in_repository("README.md")]) {
        let text = || fs::read_to_string(&path).unwrap();
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("toml") => examples.push((path.clone(), text())),
            Some("md") => {
                for block in text().split("```toml\n").skip(1) {
                    examples.push((path.clone(), block.split("```").next().unwrap().into()));
                }
            }
            _ => {}
        }
    }
    examples
}

/// Gives a fragment the site and the route that it lacks.
fn whole(example: &str) -> String {
    let mut text = example.to_owned();
    match text.find("[[site.") {
        Some(at) if !text.contains("[[site]]") => text.insert_str(at, "[[site]]\n"),
        None if !text.contains("[[site]]") => text += SITE,
        _ => {}
    }
    if !text.contains("route") {
        text += "[[site.route]]\nfiles = 'root'\n";
    }
    text
}

/// An empty one, in PEM form.
pub fn revocation_list() -> String {
    let list = rcgen::CertificateRevocationListParams {
        this_update: rcgen::date_time_ymd(2020, 1, 1),
        next_update: rcgen::date_time_ymd(2999, 1, 1),
        crl_number: 1.into(),
        issuing_distribution_point: None,
        revoked_certs: Vec::new(),
        key_identifier_method: rcgen::KeyIdMethod::Sha256,
    };
    let issuer = rcgen::Issuer::new(Default::default(), rcgen::KeyPair::generate().unwrap());
    list.signed_by(&issuer).unwrap().pem().unwrap()
}

/// What a reader would have on their machine.
struct Machine {
    site: Site,
    certified: rcgen::CertifiedKey<rcgen::KeyPair>,
    hash: String,
}

impl Machine {
    /// Makes each file that `value` names, and points `value` at it.
    fn furnish(&self, table: &str, key: &str, value: &mut Value) {
        match value {
            Value::Table(entries) => {
                for (inner, value) in entries {
                    self.furnish(key, inner, value);
                }
            }
            Value::Array(items) => items
                .iter_mut()
                .for_each(|item| self.furnish(table, key, item)),
            Value::String(text) => *text = self.stand_in(table, key, text).unwrap_or(text.clone()),
            _ => {}
        }
    }

    fn stand_in(&self, table: &str, key: &str, text: &str) -> Option<String> {
        let name = format!("{key}-{}", text.replace(['/', '$'], "-"));
        match (table, key) {
            ("", "user") => return Some("nobody".into()),
            ("", "include") => return Some("root/*.toml".into()),
            (_, "cgi" | "scripts") => self.site.write(format!("{name}/index.php"), ""),
            (_, "files" | "sandbox-allow") => self.site.write(format!("{name}/index.html"), ""),
            (_, "cert" | "client-ca" | "acme-ca" | "backend-ca") => {
                self.site.write(&name, self.certified.cert.pem())
            }
            (_, "key") => self
                .site
                .write(&name, self.certified.signing_key.serialize_pem()),
            ("auth", "file") => self.site.write(&name, format!("reader:{}", self.hash)),
            (_, "client-crl") => self.site.write(&name, revocation_list()),
            ("error-pages", _) => self.site.write(&name, ""),
            _ => return None,
        };
        Some(format!("root/{name}"))
    }
}

#[test]
fn every_example_passes_check() {
    let examples = examples();
    assert!(examples.len() >= 7);
    let names = ["example.com".into(), "*.example.com".into()];
    let machine = Machine {
        site: Site::new(),
        certified: rcgen::generate_simple_self_signed(names).unwrap(),
        hash: bcrypt::hash("", 4).unwrap(),
    };
    for (page, example) in examples {
        let failed = |cause: &str| format!("in {}:\n{example}\n{cause}", page.display());
        let parsed = whole(&example).parse::<Table>();
        let mut value =
            Value::Table(parsed.unwrap_or_else(|error| panic!("{}", failed(error.message()))));
        machine.furnish("", "", &mut value);
        let mut check = command("check", &machine.site, toml::to_string(&value).unwrap());
        let output = check.env("MONITOR_HASH", &machine.hash).output().unwrap();
        assert!(
            output.status.success(),
            "{}",
            failed(&String::from_utf8_lossy(&output.stderr))
        );
    }
}

#[test]
fn the_reference_lists_every_key() {
    let reference = fs::read_to_string(in_repository("docs/server/config.md")).unwrap();
    let mut missing = all_keys();
    missing.retain(|key| !reference.contains(&format!("`{}`", key.rsplit('.').next().unwrap())));
    assert!(
        missing.is_empty(),
        "docs/server/config.md lacks {missing:?}"
    );
}
