//! Socket activation, readiness, and the units.

use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixStream};
use std::process::Command;

use rustix::process::{Signal, kill_process};

use crate::deployed::*;
use crate::harness::*;

/// Runs `command` as systemd would with this socket, which the test goes on holding.
fn activated(socket: &TcpListener, command: &Command) -> Server {
    let mut shell = Command::new("sh");
    shell.args([
        "-c",
        "LISTEN_PID=$$ LISTEN_FDS=1 exec \"$@\" 3<&0 </dev/null",
        "-",
    ]);
    shell.arg(command.get_program()).args(command.get_args());
    Server::spawn_with_input(shell, OwnedFd::from(socket.try_clone().unwrap()).into())
}

#[test]
fn systemds_own_activator_starts_it_for_a_waiting_client() {
    let site = Site::new();
    let path = site.outside("web");
    let mut activator = Command::new("systemd-socket-activate");
    activator
        .arg("-l")
        .arg(&path)
        .arg(highwater().get_program());
    activator.arg("serve").arg(site.root());
    let mut server = Server::spawn(activator);
    eventually("it listens", || server.stderr().contains("Listening on"));
    Client::new(UnixStream::connect(&path).unwrap()).is_usable();
    eventually("it names that socket alone", || {
        server
            .stderr()
            .contains(&format!(" on unix:{} (", path.display()))
    });
    server.stop();
}

#[test]
fn a_client_waits_through_a_restart_on_systemds_socket() {
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap();
    let (_site, command) = prepare(&format!("listen = [\"{address}\"]\nworkers = 3"));
    for _ in 0..2 {
        let mut client = Client::new(TcpStream::connect(address).unwrap());
        client.send(request("GET", "/hello.txt", ""));
        let mut server = activated(&socket, &command).ready();
        client.reply().holds("hello");
        under_load(address, 0, |_| {});
        server.stop();
    }
}

#[test]
fn a_socket_that_the_file_does_not_name_is_an_error() {
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let (_site, command) = prepare(ANY_PORT);
    let mut server = activated(&socket, &command);
    assert_eq!(server.wait().code(), Some(1));
    let address = socket.local_addr().unwrap();
    says(server.stderr(), &format!("systemd listens on {address}"));
}

#[test]
fn systemd_is_told_of_every_stage() {
    let (site, mut command) = prepare(&format!("{ANY_PORT}\nsandbox = true"));
    let manager = UnixDatagram::bind(site.outside("notify")).unwrap();
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    let next = || {
        let mut message = [0; 256];
        let len = manager.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..len]).into_owned()
    };
    command.env("NOTIFY_SOCKET", site.outside("notify"));
    let mut it = Deployed::of(site, command);
    says(next(), "READY=1");
    for keys in ["workres = 1", ANY_PORT] {
        it.reload_with(keys, "root");
        says(next(), "RELOADING=1\nMONOTONIC_USEC=");
        says(next(), "READY=1");
    }
    it.upgrade();
    says(next(), &format!("MAINPID={}\n", it.pid()));
    kill_process(it.pid(), Signal::TERM).unwrap();
    says(next(), "STOPPING=1");
}

#[test]
fn systemd_may_listen_on_an_abstract_name() {
    let (site, mut command) = prepare(ANY_PORT);
    let name = site.outside("notify").display().to_string();
    let manager = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    command.env("NOTIFY_SOCKET", format!("@{name}"));
    let _server = Server::spawn(command);
    let mut message = [0; 256];
    let len = manager.recv(&mut message).unwrap();
    assert_eq!(&message[..len], b"READY=1\nSTATUS=serving\n");
}

const SERVICE: &str = include_str!("../../../../deploy/highwater.service");

/// Runs `command` under the system-call filters of this unit.
fn confined(site: &Site, unit: &str, command: &Command) -> Command {
    site.write("../unit", unit);
    let mut python = Command::new("python3");
    python.args(["-I", "-S", "-c", include_str!("confine.py")]);
    python.arg(site.outside("unit")).arg(command.get_program());
    python.args(command.get_args());
    python
}

#[test]
fn the_server_works_under_the_filters_that_its_unit_implies() {
    let (site, command) = prepare("");
    let back_end = Mode("").serve(&site, "");
    let user = cgi_user();
    let text = format!(
        "{user}listen = ['127.0.0.1:0', {{ address = '127.0.0.2:0', tls = true }}]
        sandbox = true\naccess-log = '../log/access.log'\nadmin = 'unix:../log/admin'
        [[site]]\ntls = 'self-signed'\nroute = [
            {{ files = '../root' }},
            {{ path = '/far/', proxy = 'localhost:{}', strip-prefix = true }},
            {{ path = '/count', cgi = '../bin/count' }},
        ]",
        back_end.address().port()
    );
    site.write("../etc/highwater.toml", text);
    site.write("../draft", "#!/bin/sh\necho\nexec wc -c\n");
    // A file that this process had open for writing could be busy in another test's child.
    let mut install = Command::new("install");
    install.args([site.outside("draft"), site.outside("bin/count")]);
    assert!(install.status().unwrap().success());

    let dynamic = format!("{SERVICE}DynamicUser=yes\n");
    let mut refused = Server::spawn(confined(&site, &dynamic, &command));
    assert_eq!(refused.wait().code(), Some(2));
    says(refused.stderr(), "openat2");

    let command = confined(&site, SERVICE, &command);
    let mut it = Deployed::of(site, command);
    says(it.reload(), "reloaded");
    says(it.upgrade(), "has taken over");
    it.server.get("/far/hello.txt").holds("hello");
    // The body is too large for memory, so it goes through a temporary file.
    let mut client = it.server.connect();
    client.send(request("POST", "/count", "Content-Length: 3000000"));
    client.send(noise(3_000_000)).reply().holds("3000000\n");
    let mut curl = Command::new("curl");
    curl.args(["-sk", "--noproxy", "*"]);
    curl.arg(format!("https://{}/hello.txt", it.server.addresses()[1]));
    assert_eq!(curl.output().unwrap().stdout, b"hello");
    it.logs("log/access.log", "/count");
}

#[test]
fn the_units_user_is_created_and_has_a_temporary_directory() {
    let (site, users) = (
        Site::new(),
        include_str!("../../../../deploy/highwater.sysusers"),
    );
    site.write("etc/sysusers.d/highwater.conf", users);
    let mut create = Command::new("systemd-sysusers");
    let output = create
        .arg("--dry-run")
        .arg("--root")
        .arg(site.root())
        .output()
        .unwrap();
    says(String::from_utf8_lossy(&output.stderr), "user 'highwater'");
    says(SERVICE, "\nUser=highwater\n");
    says(SERVICE, "\nPrivateTmp=yes\n");
}

#[test]
fn the_units_and_their_configurations_are_valid() {
    let site = Site::new();
    let program = highwater().get_program().to_str().unwrap().to_owned();
    site.write(
        "highwater.service",
        SERVICE.replace("/usr/local/bin/highwater", &program),
    );
    site.write(
        "highwater.socket",
        include_str!("../../../../deploy/highwater.socket"),
    );
    let mut verify = Command::new("systemd-analyze");
    verify.arg("verify").arg(site.path("highwater.service"));
    let output = verify.arg(site.path("highwater.socket")).output().unwrap();
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && !complaints.contains("highwater"),
        "{complaints}"
    );

    let manifest = include_str!("../../../../deploy/kubernetes.yaml");
    let in_manifest = manifest.split_once("highwater.toml: |").unwrap().1;
    for text in [
        include_str!("../../../../deploy/highwater.toml"),
        in_manifest.split_once("---").unwrap().0,
    ] {
        site.write(
            "file",
            text.replace("/var/www/html", ".").replace("/srv", "."),
        );
        let output = highwater().arg("check").arg(site.path("file")).output();
        assert!(output.as_ref().unwrap().status.success(), "{output:?}");
    }
}
