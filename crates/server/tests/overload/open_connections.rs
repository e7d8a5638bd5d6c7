//! Overload that comes over connections which are already open.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use crate::frames::*;
use crate::harness::*;
use crate::load::*;
use crate::observed::*;

on_both_drivers![
    queued_requests_get_no_work_once_their_clients_have_left,
    queued_streams_get_no_work_once_they_are_reset,
    queued_requests_of_half_closed_clients_are_served,
    overdue_connections_are_shed_but_for_a_high_priority_until_the_flood_ends,
    http2_users_who_wait_for_their_replies_are_never_refused,
];

const CLIENTS: usize = 900;
const REFUSED_STREAM: [u8; 4] = [0, 0, 0, 7];
/// So short that a request from each of the clients takes many turns of the loop.
const TARGET: &str = "--target-delay 1ms";

fn kept_alive(server: &Server) -> Vec<Client> {
    let open = |_| {
        let mut client = server.connect();
        client.get("/small").is(200);
        client
    };
    (0..CLIENTS).map(open).collect()
}

fn queued_requests_get_no_work_once_their_clients_have_left(mode: &str) {
    let observed = start(mode, TARGET);
    let mut clients = kept_alive(&observed.server);
    frozen(&observed.server, || {
        for client in &mut clients {
            client.send(request("GET", "/small", ""));
        }
        // A close that follows its request at once is only a half-close.
        thread::sleep(Duration::from_millis(200));
        drop(clients);
    });
    let stats = observed.shows("/total/connections/open", 0);
    let left = number(&stats, "/total/refused/client_left");
    assert!(left > 0.0);
    assert_eq!(
        number(&stats, "/total/responses/200") + left,
        2.0 * CLIENTS as f64
    );
}

fn queued_streams_get_no_work_once_they_are_reset(mode: &str) {
    let observed = start(mode, TARGET);
    let open = |_| {
        let mut peer = Peer::connect(&observed.server, WIDEST);
        assert_eq!(peer.send(&get(1, "/small")).text(1), "small");
        peer
    };
    let mut peers: Vec<_> = (0..CLIENTS).map(open).collect();
    let frames = [
        get(3, "/small"),
        get(5, "/small"),
        frame(RST_STREAM, 0, 3, &CANCEL),
    ]
    .concat();
    frozen(&observed.server, || {
        peers.iter_mut().for_each(|peer| _ = peer.send(&frames));
    });
    for peer in &mut peers {
        assert!(peer.content(5).is_none_or(|content| content == b"small"));
    }
    assert!(number(&observed.stats(), "/total/refused/client_left") > 0.0);
}

fn queued_requests_of_half_closed_clients_are_served(mode: &str) {
    let observed = start(mode, TARGET);
    let mut clients = kept_alive(&observed.server);
    frozen(&observed.server, || {
        for client in &mut clients {
            client.send(request("GET", "/small", "")).half_close();
        }
    });
    for client in &mut clients {
        client.reply().is(200).holds("small");
    }
}

/// HTTP/2 clients that go on asking and cancelling, whatever the server does.
fn stream_flood(server: &Server) -> impl FnMut() + use<> {
    let connect = |_| {
        let mut socket = TcpStream::connect(server.address()).unwrap();
        socket
            .write_all(&[preface(WIDEST), get(1, "/small")].concat())
            .unwrap();
        assert!(socket.read(&mut [0]).unwrap() > 0);
        socket.set_nonblocking(true).unwrap();
        socket
    };
    let mut sockets: Vec<_> = (0..300).map(connect).collect();
    let (mut next_id, mut room) = (3, vec![0; 1 << 16]);
    move || {
        let ids = (next_id..next_id + 40).step_by(2);
        let mut frames: Vec<u8> = ids.flat_map(|id| get(id, "/small")).collect();
        frames.extend(frame(RST_STREAM, 0, next_id, &CANCEL));
        next_id += 40;
        // A partial write only ends that connection.
        for socket in &mut sockets {
            let _ = (socket.write(&frames), socket.read(&mut room));
        }
        thread::sleep(Duration::from_millis(10));
    }
}

fn overdue_connections_are_shed_but_for_a_high_priority_until_the_flood_ends(mode: &str) {
    let site = Site::new();
    site.write("small", "small");
    let driver = mode.split(' ').nth(1).unwrap();
    let config = format!(
        "listen = ['127.0.0.1:0']\nadmin = '0'\nworkers = 1\ndriver = '{driver}'\n\
         target-delay = '5ms'\nstall-timeout = '1h'\n[[site]]\n[[site.route]]\nfiles = {:?}\n\
         [[site.route]]\npath = '/checkout'\npriority = 'high'\nrespond = 'paid'\n",
        site.root()
    );
    let path = site.outside("site.toml");
    std::fs::write(&path, config).unwrap();
    let mut command = highwater();
    command.arg("run").arg(path);
    let observed = Observed::spawn(command, site);
    let server = &observed.server;
    let (mut peer, mut client, mut id) = (Peer::connect(server, WIDEST), server.connect(), 1);
    assert_eq!(peer.send(&get(id, "/small")).text(id), "small");
    // With a stream in progress, the connection is refused at once and not left unread.
    id += 2;
    peer.send(&head(id, END_HEADERS, "POST", "/checkout", &[]));
    client.get("/small").is(200);

    under(stream_flood(server), || {
        eventually("an HTTP/1 connection is closed after its response", || {
            client.get("/small").is(200).field("connection") == Some("close")
        });
        eventually("a stream is refused", || {
            id += 2;
            let frames = [get(id, "/small"), get(id + 2, "/checkout")];
            peer.send(&frames.concat());
            let first = std::iter::from_fn(|| peer.next()).find(|frame| frame.stream == id);
            let first = first.expect("the connection stays open");
            assert_eq!(peer.text(id + 2), "paid");
            // A connection ranks with its last requests.
            id += 4;
            peer.send(&get(id, "/small")).content(id);
            first.kind == RST_STREAM && first.payload == REFUSED_STREAM
        });
    });
    eventually("the overload ends", || {
        observed.stats()["total"]["overload"]["active"] == false
    });
    assert!(number(&observed.stats(), "/total/overload/episodes") > 0.0);
    assert_eq!(peer.send(&get(id + 2, "/small")).text(id + 2), "small");
}

fn http2_users_who_wait_for_their_replies_are_never_refused(mode: &str) {
    let observed = start(mode, "--target-delay 5ms --stall-timeout 1h");
    let connect = |_| {
        let mut peer = Peer::connect(&observed.server, WIDEST);
        assert_eq!(peer.send(&get(1, "/small")).text(1), "small");
        peer
    };
    let mut peers: Vec<_> = (0..200).map(connect).collect();
    under(flood(&observed.server, |_| {}), || {
        for first_id in [3, 23, 43] {
            eventually("the flood overloads the server", || {
                observed.stats()["total"]["overload"]["active"] == true
            });
            let ids = (first_id..first_id + 20).step_by(2);
            let requests: Vec<u8> = ids.clone().flat_map(|id| get(id, "/small")).collect();
            peers.iter_mut().for_each(|peer| _ = peer.send(&requests));
            for peer in &mut peers {
                ids.clone()
                    .for_each(|id| assert_eq!(peer.text(id), "small"));
            }
        }
    });
}
