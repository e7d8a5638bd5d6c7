//! A queue that drains is no overload, however long or old it is.

use std::thread;
use std::time::Duration;

use crate::harness::*;
use crate::load::*;
use crate::observed::*;

on_both_drivers![@workers
    a_burst_of_two_thousand_connections_is_served_whole,
    half_closed_clients_are_served_after_a_pause,
];

fn arrivals(server: &Server, count: usize) -> Vec<Client> {
    let address = server.address();
    let arrive = |_| {
        let stream = std::net::TcpStream::connect_timeout(&address, PATIENCE);
        let mut client = Client::new(stream.expect("room in the listen queue"));
        client.send(request("GET", "/hello.txt", ""));
        client
    };
    (0..count).map(arrive).collect()
}

#[track_caller]
fn all_are_served(observed: &Observed, clients: Vec<Client>) {
    let count = clients.len() as u64;
    for mut client in clients {
        client.reply().is(200).holds("hello");
    }
    let stats = observed.shows("/total/responses/200", count);
    for figure in [
        "overload/episodes",
        "refused/waited_too_long",
        "refused/client_left",
    ] {
        assert_eq!(number(&stats, &format!("/total/{figure}")), 0.0, "{figure}");
    }
}

fn a_burst_of_two_thousand_connections_is_served_whole(mode: &str) {
    // So that a debug build on a busy machine is not overloaded in earnest.
    let observed = start(mode, "--target-delay 2s");
    let clients = frozen(&observed.server, || arrivals(&observed.server, 2000));
    all_are_served(&observed, clients);
}

fn half_closed_clients_are_served_after_a_pause(mode: &str) {
    let observed = start(mode, "--target-delay 100ms --disk-helpers 0");
    let clients = frozen(&observed.server, || {
        let mut clients = arrivals(&observed.server, 100);
        for client in &mut clients {
            client.half_close();
        }
        // Under overload this would make them stale.
        thread::sleep(Duration::from_millis(300));
        clients
    });
    all_are_served(&observed, clients);
}
