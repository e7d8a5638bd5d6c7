//! Sites that ask their clients for certificates.

use std::fs;
use std::io::Write;

use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, DistinguishedName,
    DnType, IsCa, Issuer, KeyIdMethod, KeyPair, RevokedCertParams, date_time_ymd,
};

use crate::client::{Pem, body, configured, curl, dial};
use crate::harness::{Server, Site};

/// Saves `NAME.pem`.
fn authority(site: &Site, name: &str) -> Issuer<'static, KeyPair> {
    let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    site.write(
        format!("../{name}.pem"),
        params.self_signed(&key).unwrap().pem(),
    );
    Issuer::new(params, key)
}

/// Saves `FILE.pem`, with its key.
fn client(
    site: &Site,
    file: &str,
    issuer: &Issuer<'_, KeyPair>,
    change: impl Fn(&mut CertificateParams),
) {
    let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    params.distinguished_name = DistinguishedName::new();
    params
        .distinguished_name
        .push(DnType::OrganizationName, "Shop");
    params.distinguished_name.push(DnType::CommonName, file);
    change(&mut params);
    let pem = params.signed_by(&key, issuer).unwrap().pem() + &key.serialize_pem();
    site.write(format!("../{file}.pem"), pem);
}

fn stage(site: &Site) -> Server {
    let (staff, others) = (authority(site, "staff"), authority(site, "others"));
    client(site, "ann", &staff, |_| {});
    client(site, "odd", &staff, |it| {
        it.distinguished_name
            .push(DnType::CommonName, "ä,OU=x\r\n ")
    });
    client(site, "expired", &staff, |it| {
        it.not_after = date_time_ymd(2001, 1, 1)
    });
    client(site, "revoked", &staff, |it| {
        it.serial_number = Some(7.into())
    });
    client(site, "stranger", &others, |_| {});
    let list = CertificateRevocationListParams {
        this_update: date_time_ymd(2020, 1, 1),
        next_update: date_time_ymd(2999, 1, 1),
        crl_number: 1.into(),
        issuing_distribution_point: None,
        revoked_certs: vec![RevokedCertParams {
            serial_number: 7.into(),
            revocation_time: date_time_ymd(2020, 1, 1),
            reason_code: None,
            invalidity_date: None,
        }],
        key_identifier_method: KeyIdMethod::Sha256,
    };
    site.write("../crl.pem", list.signed_by(&staff).unwrap().pem().unwrap());
    let rest = "tls = 'self-signed'\nroute = { respond = 'in', headers.X-User = '{user}' }";
    let text = format!(
        "listen = [{{ address = '127.0.0.1:0', tls = true }}, '127.0.0.1:0']
        [[site]]\nhosts = 'public.test'\n{rest}
        [[site]]\nhosts = 'staff.test'\nclient-ca = 'staff.pem'\nclient-crl = 'crl.pem'\n{rest}
        [[site]]\nhosts = 'others.test'\nclient-ca = 'others.pem'\nclient-cert-optional = true\n{rest}"
    );
    configured(site, "run", &text).ready()
}

#[test]
fn only_a_valid_certificate_of_the_sites_authority_gets_in() {
    let site = Site::new();
    let server = stage(&site);
    for version in ["--http2", "--http1.1 --tls-max 1.2"] {
        let ask = |words: &str| {
            curl(&site, server.address(), &format!("-ik {version} {words}")).to_lowercase()
        };
        for (words, expected) in [
            ("-E ann.pem https://staff.test/", "x-user: cn=ann,o=shop\r"),
            (
                "-E odd.pem https://staff.test/",
                "x-user: cn=\\c3\\a4\\,ou=x\\0d\\0a\\20,o=shop\r",
            ),
            (
                "https://staff.test/",
                "403 forbidden: this site needs a client certificate",
            ),
            ("-E expired.pem https://staff.test/", "curl: ("),
            ("-E revoked.pem https://staff.test/", "curl: ("),
            ("-E stranger.pem https://staff.test/", "curl: ("),
            (
                "-E stranger.pem https://others.test/",
                "x-user: cn=stranger,o=shop\r",
            ),
            ("https://others.test/", "\r\n\r\nin"),
            (
                "-E stranger.pem -H Host:staff.test https://others.test/",
                "421 misdirected",
            ),
            (
                "-E ann.pem -H Host:staff.test https://public.test/",
                "421 misdirected",
            ),
        ] {
            let said = ask(words);
            assert!(said.contains(expected), "{version} {words}: {said}");
        }
        let public = ask("-v -E ann.pem https://public.test/");
        assert!(
            public.contains(" 200")
                && !public.contains("request cert")
                && !public.contains("x-user"),
            "{public}"
        );
    }
    let plain = curl(&site, server.addresses()[1], "http://staff.test/");
    assert!(plain.starts_with("403"), "{plain}");
}

#[test]
fn a_hello_in_pieces_is_read_and_a_file_that_is_no_authority_is_an_error() {
    let site = Site::new();
    let pem = Pem::new(&site, "localhost");
    authority(&site, "staff");
    let text = |keys: &str| {
        format!(
            "listen = {{ address = '127.0.0.1:0', tls = true }}\n[[site]]\ncert = 'localhost.pem'\n{keys}\nroute.files = 'root'"
        )
    };
    let server = configured(
        &site,
        "run",
        &text("client-ca = 'staff.pem'\nclient-cert-optional = true"),
    )
    .ready();
    let (mut session, mut socket) = (pem.trust().session("localhost"), dial(server.address()));
    for piece in crate::client::flight(&mut session).chunks(3) {
        socket.write_all(piece).unwrap();
    }
    let mut stream = rustls::StreamOwned::new(session, socket);
    stream
        .write_all(b"GET /hello.txt HTTP/1.1\r\nHost: localhost\r\n\r\n")
        .unwrap();
    assert_eq!(body(&mut stream), b"hello");

    fs::write(site.outside("empty"), "").unwrap();
    for (keys, expected) in [
        ("client-ca = 'empty'", ":4: client-ca: cannot use"),
        (
            "client-ca = 'staff.pem'\nclient-crl = 'staff.pem'",
            ":5: client-crl: cannot use",
        ),
        (
            "client-cert-optional = true",
            ":4: `client-cert-optional` has no meaning",
        ),
    ] {
        let mut check = configured(&site, "check", &text(keys));
        assert!(
            !check.wait().success() && check.stderr().contains(expected),
            "{}",
            check.stderr()
        );
    }
}
