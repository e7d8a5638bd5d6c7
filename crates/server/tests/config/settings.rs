use std::net::TcpListener;

use crate::harness::{Server, Site, eventually, highwater, request};
use crate::{LISTEN, SITE, command, complaint, run_with};

#[test]
fn keys_take_effect_as_their_flags_do() {
    let site = Site::new();
    let settings = "workers = 3\ndriver = 'poll'\nmax-target-size = '16B'\ncork = false
        access-log = 'access.log'\naccess-log-format = 'json'\nstats = true";
    let mut server = run_with(&site, settings, SITE);
    assert!(server.stderr().contains("driver poll, 3 workers"));
    server.get("/0123456789abcdefg").is(414);
    let log = || std::fs::read_to_string(site.outside("access.log")).unwrap();
    eventually("the log beside the file has a line", || {
        log().starts_with('{')
    });
    server.stop();
    assert!(server.stdout().starts_with('{'));
}

#[test]
fn a_body_limit_of_zero_is_none_and_units_have_any_case() {
    let (site, settings) = (Site::new(), "max-body-size = 0\nidle-timeout = '1H 30Min'");
    let server = run_with(&site, settings, "[[site]]\nroute.respond = 'ok'");
    for (field, body) in [
        ("Content-Length: 2", "ab"),
        ("Transfer-Encoding: chunked", "2\r\nab\r\n0\r\n\r\n"),
    ] {
        let mut client = server.connect();
        client.send(request("POST", "/", field) + body);
        client.reply().is(200);
        client.get("/").is(200);
    }
}

#[test]
fn a_size_and_a_log_that_is_off_mean_what_they_do_in_nginx() {
    let (site, settings) = (Site::new(), "max-body-size = '1k'\naccess-log = 'off'");
    let server = run_with(&site, settings, "[[site]]\nroute.respond = 'ok'");
    for (len, status) in [(1024, 200), (1025, 413)] {
        let mut client = server.connect();
        client.send(request("POST", "/", &format!("Content-Length: {len}")) + &"a".repeat(len));
        client.reply().is(status);
    }
    assert!(!site.outside("off").exists());
}

#[test]
fn every_dispatch_setting_is_a_key() {
    let printed = highwater()
        .args(["serve", "--print-config"])
        .output()
        .unwrap()
        .stdout;
    let keys = complaint(&Site::new(), "zzz = 1").replace(')', ",");
    let printed = String::from_utf8(printed).unwrap();
    assert!(printed.lines().count() > 10);
    for (flag, _) in printed.lines().filter_map(|line| line.split_once('=')) {
        assert!(
            keys.contains(&format!(" {flag},")),
            "{flag} is not among {keys}"
        );
    }
}

#[test]
fn the_environment_fills_strings_and_stays_text() {
    let site = Site::new();
    let text = "listen = '${ADDRESS}'\nworkers = '${UNSET:-2}'\n[[site]]\n[[site.route]]
        exact = '${EMPTY:-false}'\nrespond = '${WORDS} $${WORDS} $$host $hosts $5${EMPTY}' # ${UNSET}";
    let mut command = command("run", &site, text);
    command.envs([
        ("ADDRESS", "127.0.0.1:0"),
        ("WORDS", "a'\n${b}"),
        ("EMPTY", ""),
    ]);
    let server = Server::spawn(command).ready();
    assert!(server.stderr().contains("2 workers"));
    server.get("/x").holds("a'\n${b} ${WORDS} $host $hosts $5");
}

#[test]
fn a_file_from_windows_reads_the_same() {
    let site = Site::new();
    let text = format!("\u{feff}{LISTEN}[[site]]\n[[site.route]]\nrespond = '''\na\né'''\n");
    let text = text.replace('\n', "\r\n");
    let utf16 = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.clone().into_bytes(), utf16] {
        Server::spawn(command("run", &site, bytes))
            .ready()
            .get("/")
            .holds("a\né");
    }
    assert!(complaint(&site, text + "zzz = 1\r\n").starts_with("7: unknown key"));
}

#[test]
fn check_binds_and_creates_nothing() {
    let (site, busy) = (Site::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = busy.local_addr().unwrap();
    let text = format!("access-log = 'log'\n[[listen]]\naddress = '{address}'\n{SITE}");
    let output = command("check", &site, text).output().unwrap();
    assert!(output.status.success());
    assert!(
        output
            .stdout
            .ends_with(b"site.toml is valid: 1 site, 1 route\n")
    );
    assert!(!site.outside("log").exists());
}

#[test]
fn inetd_serves_a_file_of_sites() {
    let site = Site::new();
    let run = command("run", &site, format!("model = 'inetd'\n{SITE}"));
    let mut inetd = std::process::Command::new("python3");
    inetd.args(["-I", "-S", "-c", include_str!("../server/harness/inetd.py")]);
    inetd.arg(run.get_program()).args(run.get_args());
    Server::spawn(inetd)
        .ready()
        .get("/hello.txt")
        .holds("hello");
}
