//! Certificates from Pebble, a test authority. It and its name server listen on loopback only.

use std::fs;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::UNIX_EPOCH;

use rcgen::{CertificateParams, DnType, KeyPair, date_time_ymd};
use rustix::process::Signal;
use serde_json::json;

use crate::client::{DRIVERS, Pem, configured, curl, expiry, free_address};
use crate::harness::{Server, Site, eventually};

struct Authority<'a> {
    site: &'a Site,
    address: SocketAddr,
    management: SocketAddr,
    pem: Pem,
    program: &'static str,
    /// More keys for its configuration.
    options: serde_json::Value,
}

impl<'a> Authority<'a> {
    fn new(site: &'a Site) -> Self {
        let (address, key) = (free_address(), KeyPair::generate().unwrap());
        Self {
            pem: Pem::with_key(site, &address.ip().to_string(), &key),
            management: free_address(),
            program: "pebble",
            options: json!({}),
            address,
            site,
        }
    }

    fn directory(&self) -> String {
        format!("https://{}/dir", self.address)
    }

    fn stored(&self, name: &str) -> PathBuf {
        let folder = format!("{}-{}-dir", self.address.ip(), self.address.port());
        self.site.outside("acme").join(folder).join(name)
    }

    /// It finds every name at `ip`, checks challenges on these ports, and leaves its root in
    /// `root.pem`.
    fn start(&self, ip: &str, tls_port: u16, http_port: u16) -> [Server; 2] {
        let (names, mut resolver) = (free_address(), Command::new("pebble-challtestsrv"));
        resolver
            .args(["-http01=", "-https01=", "-tlsalpn01=", "-defaultIPv6="])
            .arg(format!("-defaultIPv4={ip}"))
            .arg(format!("-dns01={names}"))
            .arg(format!("-management={}", free_address()));
        let resolver = Server::spawn(resolver);
        eventually("names are served", || TcpStream::connect(names).is_ok());

        let mut config = json!({"pebble": {
            "listenAddress": self.address, "managementListenAddress": self.management,
            "certificate": self.pem.0, "privateKey": self.pem.0,
            "tlsPort": tls_port, "httpPort": http_port,
        }});
        for (key, value) in self.options.as_object().unwrap() {
            config["pebble"][key] = value.clone();
        }
        let (path, mut pebble) = (self.site.outside("pebble.json"), Command::new(self.program));
        fs::write(&path, config.to_string()).unwrap();
        pebble
            .envs([("PEBBLE_VA_NOSLEEP", "1"), ("PEBBLE_WFE_NONCEREJECT", "0")])
            .arg(format!("-config={}", path.display()))
            .arg(format!("-dnsserver={names}"));
        let pebble = Server::spawn(pebble);
        let words = "-kf -o root.pem https://pebble.test/roots/0";
        eventually("Pebble is ready", || {
            TcpStream::connect(self.address).is_ok()
                && curl(self.site, self.management, words).is_empty()
        });
        [resolver, pebble]
    }

    fn vouches_for(&self, address: SocketAddr, host: &str) -> bool {
        let words = format!("--cacert root.pem https://{host}/hello.txt");
        curl(self.site, address, &words) == "hello"
    }
}

fn await_line(server: &Server, text: &str) {
    eventually(text, || server.stderr().contains(text));
}

#[test]
fn a_named_host_gets_a_certificate_which_is_kept_privately_and_used_after_a_restart() {
    let (site, address) = (Site::new(), free_address());
    let authority = Authority::new(&site);
    let pebble = authority.start(&address.ip().to_string(), address.port(), address.port());
    let flags = format!(
        "--listen {address} --acme-host a.test --acme-host B.test --acme-directory {} \
         --acme-ca {} --acme-storage {} --acme-email admin@a.test --admin 127.0.0.1:0",
        authority.directory(),
        authority.pem.0.display(),
        site.outside("acme").display(),
    );
    let mut server = DRIVERS[0].serve(&site, &flags);
    for host in ["a.test", "b.test"] {
        await_line(&server, &format!("obtained a certificate for {host}"));
        assert!(authority.vouches_for(address, host));
        assert!(expiry(&server, host) > UNIX_EPOCH.elapsed().unwrap().as_secs());
    }
    let mode = |name| {
        fs::metadata(authority.stored(name))
            .unwrap()
            .permissions()
            .mode()
            & 0o777
    };
    assert_eq!(
        ["", "account.json", "a.test.pem"].map(mode),
        [0o700, 0o600, 0o600]
    );
    assert_eq!(fs::read_dir(authority.stored("")).unwrap().count(), 3);
    server.stop();

    drop(pebble);
    let server = DRIVERS[0].serve(&site, &flags);
    assert!(authority.vouches_for(address, "a.test"));
    assert!(!server.stderr().contains("obtain"));
    drop(server);

    fs::remove_file(authority.stored("b.test.pem")).unwrap();
    assert_eq!(expiry(&DRIVERS[0].serve(&site, &flags), "b.test"), 0);
}

#[test]
fn an_authority_that_is_not_trusted_points_to_the_setting() {
    let site = Site::new();
    let stranger = Pem::new(&site, "stranger").serve(DRIVERS[0], &site, "");
    let mut params = CertificateParams::default();
    params
        .distinguished_name
        .push(DnType::CommonName, "another");
    let root = params.self_signed(&KeyPair::generate().unwrap()).unwrap();
    fs::write(site.outside("root.pem"), root.pem()).unwrap();
    let flags = format!(
        "--acme-host a.test --acme-directory https://{}/dir --acme-ca {} --acme-storage {}",
        stranger.address(),
        site.outside("root.pem").display(),
        site.outside("acme").display(),
    );
    await_line(&DRIVERS[0].serve(&site, &flags), "`acme-ca` must name");
}

#[test]
fn the_storage_is_made_for_the_user_that_the_server_becomes() {
    let (site, address) = (Site::new(), free_address());
    fs::set_permissions(site.outside(""), fs::Permissions::from_mode(0o755)).unwrap();
    let authority = Authority::new(&site);
    let start = |storage| {
        let flags = format!(
            "--listen {address} --user nobody --sandbox --acme-host a.test --acme-directory {} \
             --acme-ca {} --acme-storage {}",
            authority.directory(),
            authority.pem.0.display(),
            site.outside(storage).display(),
        );
        Server::spawn(DRIVERS[0].command(&site.root(), &flags))
    };
    fs::create_dir(site.outside("taken")).unwrap();
    let mut refused = start("taken");
    assert_eq!(refused.wait().code(), Some(1));
    if !rustix::process::geteuid().is_root() {
        return await_line(&refused, "must be started as root");
    }
    await_line(&refused, "the user nobody may not write there");

    let _pebble = authority.start(&address.ip().to_string(), address.port(), address.port());
    let server = start("acme").ready();
    await_line(&server, "obtained a certificate for a.test");
    assert!(authority.stored("a.test.pem").exists());
}

#[test]
fn an_old_certificate_serves_while_renewal_fails_and_the_other_challenge_is_tried() {
    let (site, plain) = (Site::new(), free_address());
    let authority = Authority::new(&site);
    // Nothing listens where it looks for TLS.
    let closed = free_address().port();
    let _pebble = authority.start(&plain.ip().to_string(), closed, plain.port());

    let mut params = CertificateParams::new(["a.test".into()]).unwrap();
    // Valid, with less than a third of its life left.
    let year = 1970 + UNIX_EPOCH.elapsed().unwrap().as_secs() / 31_556_952;
    (params.not_before, params.not_after) = (
        date_time_ymd(1980, 1, 1),
        date_time_ymd(year as i32 + 2, 1, 1),
    );
    let key = KeyPair::generate().unwrap();
    let old = params.self_signed(&key).unwrap().pem() + &key.serialize_pem();
    fs::create_dir_all(authority.stored("")).unwrap();
    fs::write(authority.stored("a.test.pem"), &old).unwrap();
    let trusts_old = Pem(authority.stored("a.test.pem")).trust();

    let text = format!(
        "listen = [{{ address = '127.0.0.1:0', tls = true }}, '{plain}']
        acme-directory = '{}'\nacme-ca = {:?}\nacme-storage = 'acme'
        [[site]]\nhosts = ['a.test']\nredirect-to-https = 443
        route = [{{ path = '/', files = 'root' }}]",
        authority.directory(),
        authority.pem.0,
    );
    let server = configured(&site, "run", &text).ready();
    await_line(&server, "trying again in 2s");
    assert!(
        server
            .stderr()
            .contains("cannot obtain a certificate for a.test")
    );
    let address = server.address();
    assert!(trusts_old.accepts(address, "a.test") || authority.vouches_for(address, "a.test"));
    await_line(&server, "obtained a certificate for a.test");
    assert!(authority.vouches_for(address, "a.test"));
    assert_ne!(
        fs::read_to_string(authority.stored("a.test.pem")).unwrap(),
        old
    );
}

/// Debian's Pebble has neither profiles nor renewal information.
const NEW_PEBBLE: &str = "pebble-2.10";

#[test]
fn an_account_is_bound_to_an_external_one_and_orders_the_profile() {
    let (site, address) = (Site::new(), free_address());
    let key = "-_-_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxw";
    let authority = Authority {
        program: NEW_PEBBLE,
        options: json!({
            "externalAccountBindingRequired": true, "externalAccountMACKeys": { "id": key },
            "profiles": { "long": { "validityPeriod": 9_000_000 }, "short": { "validityPeriod": 500_000 } },
        }),
        ..Authority::new(&site)
    };
    let _pebble = authority.start(&address.ip().to_string(), address.port(), address.port());
    let command = |more: &str| {
        let _ = fs::remove_file(authority.stored("a.test.order.json"));
        let flags = format!(
            "--listen {address} --acme-host a.test --acme-directory {} --acme-ca {} \
             --acme-storage {} --admin 127.0.0.1:0 {more}",
            authority.directory(),
            authority.pem.0.display(),
            site.outside("acme").display(),
        );
        Server::spawn(DRIVERS[0].command(&site.root(), &flags))
    };
    let bound = format!("--acme-eab-id id --acme-eab-key {key}=");
    for (flags, advice) in [
        (
            "--acme-eab-id id --acme-eab-key secret!",
            "is not in base64url",
        ),
        ("", "set `acme-eab-id` and `acme-eab-key`"),
        (
            &format!("{bound} --acme-profile shrot"),
            r#"one of ["long", "short"]"#,
        ),
    ] {
        let server = command(flags);
        await_line(&server, advice);
        assert!(!server.stderr().contains("secret!"));
    }
    let server = command(&format!("{bound} --acme-profile short")).ready();
    await_line(&server, "obtained a certificate for a.test");
    assert!(authority.vouches_for(address, "a.test"));
    let left = expiry(&server, "a.test") - UNIX_EPOCH.elapsed().unwrap().as_secs();
    assert!((490_000..=500_000).contains(&left), "{left}");
}

#[test]
fn a_certificate_is_replaced_when_its_authority_advises_it() {
    let (site, address) = (Site::new(), free_address());
    let authority = Authority {
        program: NEW_PEBBLE,
        ..Authority::new(&site)
    };
    let pebble = authority.start(&address.ip().to_string(), address.port(), address.port());
    let flags = format!(
        "--listen {address} --acme-host a.test --acme-directory {} --acme-ca {} --acme-storage {}",
        authority.directory(),
        authority.pem.0.display(),
        site.outside("acme").display(),
    );
    let stored = || fs::read_to_string(authority.stored("a.test.pem")).unwrap();
    let server = DRIVERS[0].serve(&site, &flags);
    await_line(&server, "on its authority's advice");
    assert_eq!(server.stderr().matches("obtained a").count(), 1);
    drop(server);

    let old = stored();
    let advise = |answer: &str| {
        let body = json!({ "Certificate": old, "ARIResponse": answer });
        fs::write(site.outside("advice"), body.to_string()).unwrap();
        let words = "-kf --data-binary @advice https://pebble.test/set-renewal-info/";
        assert_eq!(curl(&site, authority.management, words), "");
    };
    advise("{}");
    await_line(
        &DRIVERS[0].serve(&site, &flags),
        "no renewal information for a.test",
    );
    assert_eq!(stored(), old);

    let past = json!({ "start": "2020-01-01T00:00:00Z", "end": "2020-01-02T00:00:00Z" });
    advise(&json!({ "suggestedWindow": past }).to_string());
    // The second time, the authority holds that the certificate has been replaced already.
    for _ in 0..2 {
        fs::write(authority.stored("a.test.pem"), &old).unwrap();
        let server = DRIVERS[0].serve(&site, &flags);
        await_line(&server, "obtained a certificate for a.test");
        assert!(stored() != old && authority.vouches_for(address, "a.test"));
        assert_eq!(pebble[1].stdout().matches("is a replacement of").count(), 1);
    }
}

/// A server that stands in front of Pebble, and can answer some paths in its place.
struct Front<'a> {
    authority: &'a Authority<'a>,
    address: SocketAddr,
    site: Site,
}

impl<'a> Front<'a> {
    fn new(authority: &'a Authority<'a>) -> Self {
        let (address, site) = (free_address(), Site::new());
        Self {
            authority,
            address,
            site,
        }
    }

    /// `route` is the keys of an inline table.
    fn start(&self, route: &str) -> Server {
        let (address, pem) = (self.address, &self.authority.pem.0);
        let text = format!(
            "listen = {{ address = '{address}', tls = true }}\nadmission = 'off'
            access-log = 'log'\n[[site]]\ncert = {pem:?}
            route = [{{ proxy = 'https://{}', backend-ca = {pem:?} }}, {{ {route} }}]",
            self.authority.address
        );
        configured(&self.site, "run", &text).ready()
    }

    /// A server at `address` that gets its certificates through this one.
    fn client(&self, address: SocketAddr, hosts: &str) -> Server {
        let text = format!(
            "listen = {{ address = '{address}', tls = true }}
            acme-directory = 'https://{}/dir'\nacme-ca = {:?}\nacme-storage = 'acme'
            [[site]]\nhosts = [{hosts}]\nroute.files = 'root'",
            self.address, self.authority.pem.0,
        );
        configured(self.authority.site, "run", &text).ready()
    }

    /// How many requests had this path. The server must have been stopped.
    fn requests(&self, path: &str) -> usize {
        let log = fs::read_to_string(self.site.outside("log")).unwrap();
        log.matches(&format!("POST {path}")).count()
    }
}

#[test]
fn an_order_whose_download_fails_is_resumed_after_a_restart() {
    let (site, address) = (Site::new(), free_address());
    let authority = Authority::new(&site);
    let _pebble = authority.start(&address.ip().to_string(), address.port(), address.port());
    let front = Front::new(&authority);
    let mut broken = front.start("path = '/certZ/', respond = '', status = 500");
    let mut server = front.client(address, "'a.test'");
    await_line(&server, "trying again in 2s");
    server.stop();
    broken.stop();

    let mut mended = front.start("path = '/unused', respond = ''");
    let server = front.client(address, "'a.test'");
    await_line(&server, "obtained a certificate for a.test");
    assert!(authority.vouches_for(address, "a.test"));
    mended.stop();
    assert_eq!(
        ["/order-plz", "/finalize-order/"].map(|path| front.requests(path)),
        [1, 1]
    );
}

#[test]
fn retry_after_is_obeyed_through_a_reload_and_a_restart() {
    let (site, address) = (Site::new(), free_address());
    let authority = Authority::new(&site);
    let _pebble = authority.start(&address.ip().to_string(), address.port(), address.port());
    let front = Front::new(&authority);
    let problem = json!({ "type": "urn:ietf:params:acme:error:rateLimited" });
    let mut limiting = front.start(&format!(
        "path = '/order-plz', respond = '{problem}', status = 429, headers.Retry-After = 172800"
    ));
    let mut server = front.client(address, "'a.test'");
    await_line(&server, "trying again in 2days");
    let still_waits = "the last order for a.test failed; trying again in 1day 23h";
    server.signal(Signal::HUP);
    await_line(&server, still_waits);
    server.stop();
    let server = front.client(address, "'a.test'");
    await_line(&server, still_waits);
    limiting.stop();
    assert_eq!(front.requests("/order-plz"), 1);

    let _open = front.start("path = '/unused', respond = ''");
    let stderr = server.stderr();
    let (_, advice) = stderr.split_once("remove ").unwrap();
    fs::remove_file(advice.split_once(" and reload").unwrap().0).unwrap();
    server.signal(Signal::HUP);
    await_line(&server, "obtained a certificate for a.test");
}

#[test]
fn an_order_that_hangs_delays_no_other_host() {
    let (site, address) = (Site::new(), free_address());
    let authority = Authority::new(&site);
    let _pebble = authority.start(&address.ip().to_string(), address.port(), address.port());
    let (front, silent) = (
        Front::new(&authority),
        TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let stuck = format!(
        "path = '/stuck', proxy = '{}'",
        silent.local_addr().unwrap()
    );
    let _front = front.start(&stuck);
    let order = json!({ "order": {
        "url": format!("https://{}/stuck", front.address), "key": "", "attempt": 0,
        "placed_at": std::time::SystemTime::now(),
    }});
    let folder = format!("{}-{}-dir", front.address.ip(), front.address.port());
    site.write(
        format!("../acme/{folder}/a.test.order.json"),
        order.to_string(),
    );
    let server = front.client(address, "'a.test', 'b.test'");
    await_line(&server, "obtained a certificate for b.test");
    assert!(!server.stderr().contains("for a.test"));
}
