//! The files that hold certificates and keys.

use std::fs;
use std::io::{Read, Write};
use std::ops::Range;

use rcgen::{CertificateParams, KeyPair, date_time_ymd};
use rustix::process::Signal;

use crate::client::{DRIVERS, Pem, configured, curl, expiry, run};
use crate::harness::{Server, Site, eventually, request};

#[track_caller]
fn openssl(site: &Site, words: &str) {
    let output = run("openssl", &site.outside(""), words);
    assert!(output.status.success(), "{words}: {output:?}");
}

#[test]
fn keys_are_read_in_the_usual_forms() {
    let site = Site::new();
    for (make, heading) in [
        ("genrsa -traditional -out key 2048", "BEGIN RSA PRIVATE KEY"),
        ("genrsa -out key 2048", "BEGIN PRIVATE KEY"),
        ("ecparam -genkey -name prime256v1 -out key", "EC PARAMETERS"),
        (
            "ecparam -genkey -name secp384r1 -noout -out key",
            "EC PRIVATE",
        ),
        ("genpkey -algorithm ed25519 -out key", "BEGIN PRIVATE KEY"),
    ] {
        openssl(&site, make);
        openssl(&site, "req -x509 -key key -subj /CN=localhost -out cert");
        let (cert, key) = (site.outside("cert"), site.outside("key"));
        let text = fs::read_to_string(&key).unwrap();
        assert!(text.contains(heading));
        // As an editor on Windows saves it.
        fs::write(&key, format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
        let flags = format!("--tls-cert {} --tls-key {}", cert.display(), key.display());
        let server = DRIVERS[0].serve(&site, &flags);
        for version in ["--tlsv1.3", "--tls-max 1.2"] {
            let words = format!("{version} --cacert cert https://localhost/hello.txt");
            assert_eq!(curl(&site, server.address(), &words), "hello", "{make}");
        }
    }
}

#[test]
fn a_chain_is_sent_whole_however_its_parts_were_joined_or_else_refused() {
    let site = Site::new();
    let [leaf, other] =
        ["a", "b"].map(|name| rcgen::generate_simple_self_signed([name.into()]).unwrap());
    let (first, second) = (leaf.cert.pem(), other.cert.pem());
    site.write("../key", leaf.signing_key.serialize_pem());
    let utf16 = |text: &str| {
        Vec::from_iter(
            format!("\u{feff}{text}")
                .encode_utf16()
                .flat_map(u16::to_le_bytes),
        )
    };
    let start = |chain: &[u8]| {
        site.write("../chain", chain);
        let mut command = DRIVERS[0].command(&site.root(), "--tls-cert chain --tls-key key");
        command.current_dir(site.outside(""));
        Server::spawn(command)
    };
    for chain in [
        format!("{}{second}", first.trim_end()).into_bytes(),
        format!("\u{feff}{first}\u{feff}{second}").into(),
        format!("{first} {}", second.replace('\n', "\n  ")).into(),
        format!("{first}{second}").replace('\n', " ").into(),
        format!("{first}{}", second.replace(' ', "\u{a0}")).into(),
        format!("{first}{second}#{}", second.replace('\n', "\n#")).into(),
        format!(
            "{first}{}",
            second.replace("CERTIFICATE", "X509 CERTIFICATE")
        )
        .into(),
        [first.as_bytes(), b"subject=caf\xe9\n", second.as_bytes()].concat(),
        utf16(&format!("{first}{second}")),
    ] {
        let server = start(&chain).ready();
        let words = format!("s_client -showcerts -connect {}", server.address());
        let shown = String::from_utf8(run("openssl", &site.outside(""), &words).stdout).unwrap();
        assert!(
            shown.contains(&first) && shown.contains(&second),
            "{}",
            chain.escape_ascii()
        );
    }
    for damaged in [
        &second.as_bytes()[..200],
        &second.as_bytes()[200..],
        second.replace("-----", "----").as_bytes(),
        second
            .replace("CERTIFICATE", "TRUSTED CERTIFICATE")
            .as_bytes(),
        &utf16(&second),
    ] {
        let mut server = start(&[first.as_bytes(), damaged].concat());
        assert_eq!(server.wait().code(), Some(2), "{}", damaged.escape_ascii());
        assert!(server.stderr().contains("chain: a certificate is damaged"));
    }
    let bundle = second.replace("CERTIFICATE", "PKCS7");
    for (chain, reason) in [
        ([utf16(&first), second.into()].concat(), "is damaged"),
        ((first + &bundle).into(), "openssl pkcs7"),
    ] {
        let mut server = start(&chain);
        assert_eq!(server.wait().code(), Some(2));
        assert!(server.stderr().contains(reason), "{}", server.stderr());
    }
}

#[test]
fn check_names_the_line_and_the_cause() {
    const TLS: &str = "listen = [{ address = '127.0.0.1:0', tls = true }]";
    // `check` contacts no authority.
    const ACME: &str = "acme-directory = 'https://127.0.0.1:1/'\nacme-storage = 'acme'";
    let site = Site::new();
    Pem::new(&site, "a");
    Pem::new(&site, "b");
    openssl(
        &site,
        "pkey -in a.pem -aes128 -passout pass:secret -out locked",
    );
    openssl(&site, "genrsa -out weak 1024");
    let (acme, forked) = (
        format!("{TLS}\n{ACME}"),
        format!("{TLS}\n{ACME}\nmodel = 'prefork'"),
    );
    for (top, keys, line, cause) in [
        (TLS, "cert = 'a.pem'\nkey = 'b.pem'", 4, "does not match"),
        (TLS, "cert = 'a.pem'\nkey = 'locked'", 4, "has a passphrase"),
        (TLS, "cert = 'a.pem'\nkey = 'weak'", 4, "RSA of 2048"),
        (
            TLS,
            "cert = 'a.pem'\nkey = 'root/hello.txt'",
            4,
            "no private key",
        ),
        (TLS, "cert = 'weak'\nkey = 'a.pem'", 3, "no certificate"),
        (TLS, "cert = 'absent'", 3, "cannot read"),
        (TLS, "key = 'a.pem'", 3, "needs `cert`"),
        (TLS, "tls = true", 3, "belongs to a [[listen]]"),
        (TLS, "cert = 'a.pem'\nhsts = 5", 4, "with its unit"),
        (TLS, "", 1, "no site has a certificate"),
        (
            "listen = ['80']",
            "cert = 'a.pem'",
            1,
            "no `listen` has `tls = true`",
        ),
        (&acme, "hosts = ['*.a.test']", 2, "wildcard"),
        (&acme, "", 2, "no host"),
        (
            &acme.replace("'acme'", "'root/keys'"),
            "hosts = ['a.test']",
            3,
            "would be served",
        ),
        (&forked, "hosts = ['a.test']", 2, "prefork"),
    ] {
        let text = format!("{top}\n[[site]]\n{keys}\nroute = [{{ path = '/', files = 'root' }}]");
        let mut check = configured(&site, "check", &text);
        assert_eq!(check.wait().code(), Some(2), "{text}");
        let (said, place) = (check.stderr(), format!("site.toml:{line}:"));
        assert!(
            said.contains(&place) && said.contains(cause),
            "{text}\n{said}"
        );
    }
}

#[test]
fn a_key_in_the_served_directory_is_not_served() {
    let site = Site::new();
    site.write("a.pem", fs::read(Pem::new(&site, "localhost").0).unwrap());
    let pem = Pem(site.path("a.pem"));
    let server = pem.serve(DRIVERS[0], &site, "");
    let mut stream = pem.trust().connect(&server);
    stream
        .write_all(request("GET", "/a.pem", "").as_bytes())
        .unwrap();
    let mut status = [0; 12];
    stream.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 404");
}

/// Writes `a.pem`, and returns when it expires.
fn issue(site: &Site, years: Range<i32>) -> u64 {
    let names = ["a.test", "*.b.test", "::1"].map(String::from);
    let (mut params, key) = (
        CertificateParams::new(names).unwrap(),
        KeyPair::generate().unwrap(),
    );
    params.not_before = date_time_ymd(years.start, 1, 1);
    params.not_after = date_time_ymd(years.end, 1, 1);
    let pem = params.self_signed(&key).unwrap().pem() + &key.serialize_pem();
    fs::write(site.outside("a.pem"), pem).unwrap();
    params.not_after.unix_timestamp() as u64
}

#[test]
fn a_certificate_that_clients_would_refuse_gets_a_warning() {
    let site = Site::new();
    #[rustfmt::skip]
    let cases = [
        (2000..3000, "'A.test', 'x.b.test', '::1', '*.c.test', '*'", None),
        (2000..3000, "'a.test', 'b.test'", Some("a.test does not have the name b.test")),
        (2000..2001, "'*'", Some("the default site expired at 2001-01-01")),
        (2999..3000, "'a.test'", Some("a.test is not valid before 2999-01-01")),
    ];
    for (years, hosts, warning) in cases {
        issue(&site, years);
        let text = format!(
            "listen = {{ address = '127.0.0.1:0', tls = true }}
             site = {{ hosts = [{hosts}], cert = 'a.pem', route.files = 'root' }}"
        );
        let mut check = configured(&site, "check", &text);
        assert!(check.wait().success());
        let (said, words) = (check.stderr(), warning.unwrap_or("warning"));
        assert_eq!(said.contains(words), warning.is_some(), "{said}");
    }
}

#[test]
fn the_expiry_is_that_of_the_certificate_in_force() {
    let site = Site::new();
    let first = issue(&site, 2000..2040);
    let text = "listen = { address = '127.0.0.1:0', tls = true }
        admin = '127.0.0.1:0'
        site = { hosts = ['a.test'], cert = 'a.pem', route.files = 'root' }";
    let server = configured(&site, "run", text).ready();
    assert_eq!(expiry(&server, "a.test"), first);

    let second = issue(&site, 2000..2060);
    server.signal(Signal::HUP);
    eventually("it is renewed", || expiry(&server, "a.test") == second);

    issue(&site, 2000..2080);
    fs::write(site.outside("site.toml"), text.replacen(":0", ":1", 1)).unwrap();
    server.signal(Signal::HUP);
    eventually("it is refused", || {
        server.stderr().contains("listeners have changed")
    });
    assert_eq!(expiry(&server, "a.test"), second);
}

#[test]
fn serve_refuses_a_key_that_does_not_match() {
    let site = Site::new();
    let [a, b] = ["a", "b"].map(|name| Pem::new(&site, name).0);
    let flags = format!("--tls-cert {} --tls-key {}", a.display(), b.display());
    let mut server = Server::spawn(DRIVERS[0].command(&site.root(), &flags));
    assert_eq!(server.wait().code(), Some(2));
    assert!(server.stderr().contains("does not match"));
}
