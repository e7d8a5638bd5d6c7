//! The guide's recipes for real applications, each of which runs here.

use std::fs;
use std::net::TcpStream;
use std::process::Command;

use super::section::Section;
use super::{APPLICATION, answer};
use crate::harness::{Server, eventually};
use crate::php::php_fpm_at;
use crate::programs::{PYTHON, Program};
use crate::stage::Script;
use crate::tls_client::{curl, free_address, run};

const FORM: &str = "Content-Type: application/x-www-form-urlencoded";

#[test]
fn django() {
    let section = Section::titled("Django, with uploads and protected downloads")
        .file("/run/empty", "")
        .file("/srv/site/static/app.css", "style")
        .file("/srv/site/protected/report.pdf", "0123456789");
    let socket = section.machine.path("run/gunicorn.sock");
    let address = format!("unix:{}", socket.display());
    let words = [
        PYTHON,
        "-m",
        "gunicorn",
        "-b",
        &address,
        "migrating.downloads_site",
    ];
    let _gunicorn = Program::listening(&socket, &words);
    let section = section.with(
        "unix//run/gunicorn.sock",
        format!("unix/{}", socket.display()),
    );
    section.check(|front| {
        front.get("/?a").holds("http://example.com/?a 0");
        front.get("/static/app.css").holds("style");
        let body = "x".repeat(1_500_000);
        front
            .post("/upload/", "", &body)
            .holds("http://example.com/upload/ 1500000");
        front.get("/download/report.pdf").is(403);
        front.get("/protected/report.pdf").is(404);
        let download =
            |more: &str| front.ask("/download/report.pdf", &format!("Cookie: user=ann{more}"));
        let whole = download("");
        whole
            .holds("0123456789")
            .has("content-type", "application/pdf");
        whole
            .has("content-disposition", "attachment")
            .lacks("x-accel-redirect");
        download("\nRange: bytes=2-4").is(206).holds("234");
        download(&format!("\nIf-None-Match: {}", whole.etag())).is(304);
    });
}

/// Debian's DokuWiki, laid out as its own archive is.
fn install_dokuwiki(section: Section) -> Section {
    let section = section.file("/srv/dokuwiki/conf/empty", "");
    let script = "cp -rL /usr/share/dokuwiki/* . && rm inc/preload.php
        cd /etc/dokuwiki && cp *.conf dokuwiki.php license.php plugins.php plugins.required.php $OLDPWD/conf
        cd - && mkdir data && cd data
        mkdir attic cache index locks log media media_attic media_meta meta pages tmp";
    let mut command = Command::new("sh");
    command
        .args(["-ec", script])
        .current_dir(section.machine.path("srv/dokuwiki"));
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let settings =
        "<?php $conf['savedir'] = './data'; $conf['userewrite'] = 1; $conf['xsendfile'] = 3;
        $conf['useacl'] = 1; $conf['updatecheck'] = 0; $conf['dnslookups'] = 0;";
    let user = format!(
        "ann:{}:Ann:ann@example.com:user",
        bcrypt::hash("right", 4).unwrap().replace("$2b$", "$2y$")
    );
    section
        .file("/srv/dokuwiki/conf/local.php", settings)
        .file("/srv/dokuwiki/conf/users.auth.php", user)
        .file(
            "/srv/dokuwiki/conf/acl.auth.php",
            "* @ALL 1\nstaff:* @ALL 0\nstaff:* @user 1\n",
        )
        .file(
            "/srv/dokuwiki/data/pages/start.txt",
            "Welcome. [[team:plans]]",
        )
        .file("/srv/dokuwiki/data/pages/team/plans.txt", "Our plans")
        .file("/srv/dokuwiki/data/media/staff/pay.pdf", "0123456789")
}

#[test]
fn dokuwiki() {
    let section = Section::titled("DokuWiki, with pretty URLs")
        .file(
            "/etc/nginx/fastcgi.conf",
            fs::read("/etc/nginx/fastcgi.conf").unwrap(),
        )
        .file("/run/empty", "");
    let section = install_dokuwiki(section);
    let _php = php_fpm_at(&section.machine.path("run/php-fpm.sock"), 2);
    section.check(|front| {
        let home = front.get("/");
        assert!(
            home.is(200).text().contains("href=\"/team:plans\""),
            "{}",
            home.text()
        );
        assert!(
            front
                .get("/team:plans")
                .is(200)
                .text()
                .contains("Our plans")
        );
        front.get("/_export/raw/team:plans").holds("Our plans");
        front.get("/team:plans?do=export_raw").holds("Our plans");
        front
            .get("/lib/images/blank.gif")
            .has("content-type", "image/gif");
        for path in [
            "/data/pages/start.txt",
            "/data/media/staff/pay.pdf",
            "/conf/mime.conf",
            "/inc/init.php",
        ] {
            assert!(matches!(front.get(path).status, 403 | 404), "{path}");
        }
        front.get("/_media/staff:pay.pdf").is(403);
        let signed_in = front.post("/start", FORM, "do=login&u=ann&p=right");
        let cookie = format!("Cookie: {}", signed_in.is(302).cookies());
        let download = front.ask("/_media/staff:pay.pdf", &cookie);
        download
            .is(200)
            .holds("0123456789")
            .has("content-type", "application/pdf");
        // DokuWiki's own tag has 32 digits, so this is the server's.
        assert_ne!(download.etag().len(), 34);
        let part = front.ask(
            "/_media/staff:pay.pdf",
            &format!("{cookie}\nRange: bytes=2-4"),
        );
        part.is(206).holds("234");
    });
}

#[test]
fn single_sign_on() {
    let (application, address, provider) = (Script::new(), free_address(), Script::down());
    application.answer_all(|head| answer(200, "", head));
    let section = Section::titled("Single sign-on")
        .with(APPLICATION, application.address())
        .with("127.0.0.1:4180", address.to_string())
        .file(
            "/etc/users",
            format!("ann:{}\n", bcrypt::hash("right", 4).unwrap()),
        );
    // It has users of its own, so the provider that it insists on is never asked.
    let (mut command, provider) = (Command::new("oauth2-proxy"), provider.url());
    let flags = format!(
        "--http-address={address} --reverse-proxy --set-xauthrequest --htpasswd-file=etc/users \
         --cookie-secure=false --cookie-secret=0123456789abcdef --email-domain=* --provider=github \
         --client-id=a --client-secret=b --login-url={provider} --redeem-url={provider} --validate-url={provider}"
    );
    command
        .args(flags.split(' '))
        .current_dir(section.machine.root());
    let _service = Server::spawn(command);
    eventually("oauth2-proxy listens", || {
        TcpStream::connect(address).is_ok()
    });
    section.check(|front| {
        let forged = "X-Auth-Request-User: root";
        let unknown = front.ask("/reports", forged);
        let location = unknown.is(302).field("location").unwrap();
        let page = front.get(location);
        assert!(
            page.text().contains("name=\"rd\" value=\"/reports\""),
            "{}",
            page.text()
        );
        let sign_in = |password| {
            front.post(
                "/oauth2/sign_in",
                FORM,
                &format!("rd=/reports&username=ann&password={password}"),
            )
        };
        assert!(!sign_in("wrong").cookies().contains("_oauth2_proxy="));
        let cookie = sign_in("right")
            .is(302)
            .has("location", "/reports")
            .cookies();
        let reply = front.ask("/reports", &format!("Cookie: {cookie}\n{forged}"));
        let heard = reply.is(200).text();
        assert!(
            heard.contains("X-Auth-Request-User: ann") && !heard.contains("root"),
            "{heard}"
        );
        front.ask("/reports", &format!("Cookie: {cookie}x")).is(302);
    });
}

#[test]
fn client_certificates() {
    let application = Script::new();
    application.answer_all(|head| answer(200, "", head));
    let made = rcgen::generate_simple_self_signed(["example.com".into()]).unwrap();
    let section = Section::titled("Client certificates")
        .with(APPLICATION, application.address())
        .file("/etc/certs/fullchain.pem", made.cert.pem())
        .file("/etc/certs/key.pem", made.signing_key.serialize_pem());
    for words in [
        "-subj /CN=Staff -keyout ca.key -out clients.pem",
        "-subj /O=Shop/CN=ann -keyout ann.key -out ann.pem -CA clients.pem -CAkey ca.key \
         -addext basicConstraints=CA:FALSE",
    ] {
        let words = format!("req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 {words}");
        let output = run("openssl", &section.machine.path("etc/certs"), &words);
        assert!(output.status.success(), "{output:?}");
    }
    section.check(|front| {
        let ask = |more: &str| {
            let words =
                format!("-k -H X-Forwarded-Client-Subject:root {more} https://example.com/");
            curl(&section.machine, front.secure, &words)
        };
        let heard = ask("-E root/etc/certs/ann.pem --key root/etc/certs/ann.key");
        assert!(
            heard.contains("X-Forwarded-Client-Subject: CN=ann,O=Shop") && !heard.contains("root"),
            "{heard}"
        );
        assert!(!ask("").contains("GET /"));
    });
}

#[test]
fn conditions() {
    let (stable, beta) = (Script::new(), Script::new());
    stable.answer_all(|_| answer(200, "", "stable"));
    beta.answer_all(|_| answer(200, "", "beta"));
    let section = Section::titled("Routing by header or cookie")
        .with(APPLICATION, stable.address())
        .with("127.0.0.1:3001", beta.address());
    section.check(|front| {
        front.ask("/", "Cookie: beta=10").holds("stable");
        front.ask("/", "Cookie: a=b; beta=1").holds("beta");
        front
            .ask("/", "Cookie: beta=1\nUser-Agent: Mozilla (Bytespider)")
            .is(403);
    });
}

#[test]
fn grpc() {
    let (address, made) = (
        free_address().to_string(),
        rcgen::generate_simple_self_signed(["example.com".into()]).unwrap(),
    );
    let section = Section::titled("gRPC")
        .with("127.0.0.1:50051", &address)
        .file("/etc/certs/fullchain.pem", made.cert.pem())
        .file("/etc/certs/key.pem", made.signing_key.serialize_pem())
        .file("/message", "\0\0\0\0\x04ping");
    let ready = section.machine.outside("ready");
    let variable = format!("READY=unix:{}", ready.display());
    let _server = Program::listening(
        &ready,
        &["env", &variable, PYTHON, "grpc_peer.py", "serve", &address],
    );
    section.check(|front| {
        let call = |method: &str| {
            let fields = "-H Content-Type:application/grpc -H TE:trailers";
            let words = format!(
                "-k -D - {fields} --data-binary @root/message https://example.com/t/{method}"
            );
            curl(&section.machine, front.secure, &words)
        };
        let said = call("chat");
        assert!(
            said.contains("PING") && said.contains("grpc-status: 0"),
            "{said}"
        );
        assert!(call("fail").contains("grpc-status: 5"));
    });
}
