//! The flags, keys and configurations of every release still work.

use std::collections::BTreeSet;
use std::fs;

use crate::examples::{all_keys, revocation_list};
use crate::harness::Site;
use crate::{command, promised};

const PROGRAM: &str = env!("CARGO_BIN_EXE_highwater");

#[test]
fn the_flags_are_those_promised() {
    promised::names("highwater", promised::flags(PROGRAM));
}

#[test]
fn the_keys_are_those_promised() {
    promised::names("config", all_keys());
}

#[test]
fn the_manuals_cover_the_flags() {
    promised::check_manuals(PROGRAM, "serve --driver ep", "epoll epoll-level");
}

#[test]
fn the_kept_configurations_pass_check_and_use_every_key() {
    let site = Site::new();
    let certified = rcgen::generate_simple_self_signed(["example.com".into()]).unwrap();
    let hash = bcrypt::hash("", 4).unwrap();
    site.write("../cert.pem", certified.cert.pem())
        .write("../key.pem", certified.signing_key.serialize_pem())
        .write("../crl.pem", revocation_list())
        .write("../htpasswd", format!("reader:{hash}"))
        .write("../scripts/index.php", "");
    let mut unused = BTreeSet::from_iter(all_keys());
    for path in promised::files("config") {
        let text = fs::read_to_string(&path).unwrap();
        let output = command("check", &site, &text).env("HASH", &hash).output();
        let output = output.unwrap();
        assert!(output.status.success(), "{}: {output:?}", path.display());
        for (key, _) in promised::leaves(&toml::from_str(&text).unwrap()) {
            let names = key.split('.').filter(|part| part.parse::<u32>().is_err());
            let key = names.collect::<Vec<_>>().join(".") + ".";
            unused.retain(|known| !key.starts_with(&format!("{known}.")));
        }
    }
    assert!(unused.is_empty(), "no file in compat/ uses {unused:?}");
}
