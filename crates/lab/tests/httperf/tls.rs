//! `--ssl` against nginx.

use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command};
use std::thread;
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use crate::run::{Bench, assert_has, report};

struct Nginx(Child);

impl Drop for Nginx {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn tls_is_resumed_within_a_session_and_never_across() {
    let bench = Bench::new();
    let reserved = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    reserved.set_reuse_port(true).unwrap();
    reserved
        .bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into())
        .unwrap();
    let address = reserved.local_addr().unwrap().as_socket().unwrap();
    let identity = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    bench.write("cert.pem", &identity.cert.pem());
    bench.write("key.pem", &identity.signing_key.serialize_pem());
    bench.write(
        "nginx.conf",
        &include_str!("nginx.conf").replace("PORT", &address.port().to_string()),
    );
    let mut command = Command::new("nginx");
    command
        .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
        .arg(bench.directory());
    let mut nginx = Nginx(command.spawn().expect("nginx must be installed"));
    while TcpStream::connect(address).is_err() {
        assert_eq!(nginx.0.try_wait().unwrap(), None);
        thread::sleep(Duration::from_millis(10));
    }

    for (flags, statuses) in [
        ("--num-conns 3", "2xx=3 3xx=0 4xx=0"),
        ("--wsess 2,3,0", "2xx=2 3xx=4 4xx=0"),
        ("--wsess 2,3,0 --ssl-no-reuse", "2xx=6 3xx=0 4xx=0"),
    ] {
        let flags = format!("--ssl --server-name example.com:8443 {flags}");
        assert_has(
            &report(bench.ours(address.port(), &flags)),
            &[statuses, "Errors: total 0"],
        );
    }
}
