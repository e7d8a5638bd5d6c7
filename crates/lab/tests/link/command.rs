//! `link -- CMD`. A busy machine can only make a link slower, so times are held to a least value.

use std::io::{BufRead, BufReader, Read};
use std::net::UdpSocket;
use std::process::{Command, Stdio};
use std::thread;

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{LAB, as_ordinary_user, body, serve, shell, web_server};

const CURL: &str = "curl -sS --max-time 60";

#[test]
fn curl_sees_the_round_trip_and_the_bandwidth() {
    let server = web_server("127.0.0.1");
    let times = shell(&format!(
        "$LAB link --rtt 100ms --down 800kbit -- {CURL} -o /dev/null \
         -w '%{{time_connect}} %{{time_total}}' localhost:{}/50000",
        server.port()
    ));
    let times: Vec<f64> = times
        .success()
        .split(' ')
        .map(|t| t.parse().unwrap())
        .collect();
    assert!(times[0] >= 0.1 && times[1] >= 0.7, "{times:?}");
}

#[test]
fn bytes_arrive_whole_through_loss_and_reordering_on_both_families() {
    let (four, six) = (web_server("127.0.0.1"), web_server("::1"));
    for address in [four.to_string(), format!("[fd77::1]:{}", six.port())] {
        for offload in ["on", "off"] {
            let ended = shell(&format!(
                "$LAB link --stats -p 'rtt=4ms jitter=2ms mtu=536 loss=2% reorder=5% \
                 offload={offload}' -- {CURL} -g 'http://{address}/300000'"
            ));
            ended.expect(0, "retransmitted");
            ended.expect(0, "lost");
            assert!(!ended.stderr.contains("over the MTU"), "{}", ended.stderr);
            assert!(ended.stdout == body(300_000));
        }
    }
}

#[test]
fn the_kernel_sizes_its_segments_for_the_mtu() {
    let port = web_server("127.0.0.1").port();
    let sockets = shell(&format!(
        "$LAB link -p modem -- bash -c 'exec 3<>/dev/tcp/127.0.0.1/{port}; ss -ti'"
    ));
    // 536, less the IP and TCP headers and the timestamps.
    let sockets = sockets.success();
    assert!(sockets.contains(" mss:484 "), "{sockets}");
}

#[test]
fn what_a_command_sends_last_still_arrives() {
    static SENT: std::sync::OnceLock<String> = std::sync::OnceLock::new();
    let port = serve("127.0.0.1", |mut stream| {
        let mut text = String::new();
        stream.read_to_string(&mut text).unwrap();
        SENT.set(text).unwrap();
    })
    .port();
    shell(&format!(
        "$LAB link -p 3g -- bash -c 'echo bye >/dev/tcp/127.0.0.1/{port}'"
    ))
    .success();
    assert_eq!(SENT.wait(), "bye\n");
}

#[test]
fn datagrams_cross_too() {
    let echo = UdpSocket::bind("127.0.0.1:0").unwrap();
    let port = echo.local_addr().unwrap().port();
    thread::spawn(move || {
        let mut datagram = [0; 5];
        let (_, client) = echo.recv_from(&mut datagram).unwrap();
        echo.send_to(&datagram.to_ascii_uppercase(), client)
            .unwrap();
    });
    let script = format!("exec 3<>/dev/udp/127.0.0.1/{port}; echo ping >&3; head -c 4 <&3");
    let ended = shell(&format!(
        "$LAB link -p dsl -- timeout 60 bash -c '{script}'"
    ));
    assert_eq!(ended.success(), "PING");
}

#[test]
fn a_port_without_a_server_is_named() {
    let bound = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    bound
        .bind(
            &"127.0.0.1:0"
                .parse::<std::net::SocketAddr>()
                .unwrap()
                .into(),
        )
        .unwrap();
    let address = bound.local_addr().unwrap().as_socket().unwrap();
    let ended = shell(&format!("! $LAB link -p dsl -- {CURL} {address}"));
    ended.expect(0, &format!("cannot reach {address}: Connection refused"));
}

#[test]
fn the_status_and_signals_pass_through() {
    shell("$LAB link -p 4g -- sh -c 'echo oops >&2; exit 7'").expect(7, "oops");
    shell("$LAB link -p 4g -- /nonexistent/program").expect(127, "cannot run");
    shell("$LAB link -- true").expect(2, "--profile 3g");
    shell("$LAB link --mtu 9 -- true").expect(2, "mtu: \"9\" is not a number from 256");

    let mut link = Command::new(LAB);
    link.args(["link", "-p", "4g", "--", "sh", "-c", "echo; exec sleep 600"]);
    let mut link = link.stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(link.stdout.take().unwrap())
        .read_line(&mut String::new())
        .unwrap();
    kill_process(Pid::from_child(&link), Signal::TERM).unwrap();
    assert_eq!(link.wait().unwrap().code(), Some(143));
}

#[test]
fn the_machine_s_network_is_untouched_while_it_runs() {
    let look = format!(
        "cut -d: -f1 /proc/{0}/net/dev; cat /proc/{0}/net/route",
        std::process::id()
    );
    let during = shell(&format!("$LAB link -p 4g -- sh -c '{look}'")).success();
    assert_eq!(during, shell(&look).success());
}

#[test]
fn a_link_that_is_held_up_says_so() {
    let port = web_server("127.0.0.1").port();
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let sink = socket.local_addr().unwrap().port();
    // Datagrams keep leaving, so one is in flight whenever the link is stopped.
    let script = format!(
        "while :; do echo >/dev/udp/127.0.0.1/{sink}; sleep 0.2; done & sender=$!; \
         (exec 3<>/dev/tcp/127.0.0.1/{port}); \
         kill -STOP $PPID; sleep 1.5; kill -CONT $PPID; kill $sender"
    );
    shell(&format!("$LAB link --rtt 2s -- bash -c '{script}'"))
        .expect(0, "could not keep its schedule");
}

#[test]
fn an_ordinary_user_needs_no_privilege_and_gains_none() {
    let server = web_server("127.0.0.1");
    let fetch = as_ordinary_user(&format!("$LAB link -p dsl -- {CURL} {server}/20"));
    assert_eq!(shell(&fetch).success(), body(20));
    let rights = as_ordinary_user("$LAB link -p dsl -- grep CapEff /proc/self/status");
    assert_eq!(shell(&rights).success(), "CapEff:\t0000000000000000\n");
}

#[test]
fn what_is_forbidden_is_named_with_its_remedy() {
    let within = |setup| {
        shell(&format!(
            "unshare -Urm sh -ec '{setup}; $LAB link -p 4g -- true'"
        ))
    };
    within("mount -t tmpfs none /dev/net").expect(1, "modprobe tun");
    within("echo 0 >/proc/sys/user/max_net_namespaces").expect(1, "user.max_net_namespaces");
}
