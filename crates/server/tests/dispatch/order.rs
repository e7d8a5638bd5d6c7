//! The order of work in a turn.

use crate::harness::*;
use crate::watch::Watched;

/// Three connections, numbered by age, ask in the order 1, 2, 0. Who is answered when?
fn order_of_answers(flags: &str) -> String {
    let server = Watched::start(&format!("{flags} --access-log -"));
    let mut clients = server.regulars(3);
    server.frozen(|| {
        for age in [1, 2, 0] {
            clients[age].send(request("GET", &format!("/hello.txt?age={age}"), ""));
        }
    });
    for client in &mut clients {
        client.reply().is(200);
    }
    let ages = || -> String {
        let log = server.stdout();
        log.split("?age=").skip(1).map(|rest| &rest[..1]).collect()
    };
    eventually("the answers are logged", || ages().len() == 3);
    ages()
}

#[test]
fn ready_follows_the_driver() {
    assert_eq!(order_of_answers("--driver epoll --order ready"), "120");
}

#[test]
fn fifo_and_lifo_go_by_the_age_of_the_connection() {
    for driver in ["uring", "epoll", "select", "rtsig --signal-batch 8"] {
        let order = |order| order_of_answers(&format!("--driver {driver} --order {order}"));
        assert_eq!(order("fifo"), "012");
        assert_eq!(order("lifo"), "210");
    }
}

#[test]
fn srpt_writes_the_shortest_response_first() {
    let server = Watched::traced("--driver epoll --order srpt --eager-write=off");
    let sizes = [3000, 1000, 4000, 2000];
    let mut clients = server.regulars(sizes.len());
    for (client, size) in clients.iter_mut().zip(sizes) {
        server.site.write(size.to_string(), noise(size));
        client.get(&format!("/{size}")).is(200);
    }
    server.frozen(|| {
        for (client, size) in clients.iter_mut().zip(sizes) {
            client.send(request("GET", &format!("/{size}"), ""));
        }
    });
    for client in &mut clients {
        client.reply().is(200);
    }
    let calls = server.calls();
    let lengths = calls.0.iter().filter_map(|call| {
        let (_, rest) = call.split_once("Content-Length: ")?;
        rest.get(..4)?.parse::<usize>().ok()
    });
    assert_eq!(Vec::from_iter(lengths)[4..], [1000, 2000, 3000, 4000]);
}
