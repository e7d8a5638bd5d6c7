//! What workers count and log reaches the supervisor, from whichever process.

use std::net::TcpStream;
use std::thread;

use serde_json::Value;

use crate::harness::*;
use crate::staff::*;

on_models! {
    the_admin_interface_sees_every_worker: thread_pool thread_per_conn prefork fork;
    the_log_has_a_whole_line_for_each_request: thread_pool thread_per_conn prefork fork;
    a_line_is_logged_while_its_worker_waits_for_the_next_client: thread_pool prefork;
}

fn the_admin_interface_sees_every_worker(model: &str) {
    let site = Site::new();
    let flags = format!("{} --admin 127.0.0.1:0", sized(model, 4));
    let server = serve(&site, model, &flags);
    eventually("it is announced", || server.addresses().len() == 2);
    (0..10).for_each(|_| visit(&server));
    let _held = [(); 3].map(|()| idle_client(&server));
    eventually("all is counted", || {
        let mut admin = Client::new(TcpStream::connect(server.addresses()[1]).unwrap());
        let stats: Value = serde_json::from_slice(&admin.get("/stats").is(200).body).unwrap();
        assert_eq!(stats["model"], model);
        let total = &stats["total"];
        total["accept"]["connections"] == 13
            && total["responses"]["200"] == 13
            && total["connections"]["open"] == 3
    });
}

fn the_log_has_a_whole_line_for_each_request(model: &str) {
    let site = Site::new();
    let flags = "--access-log - --max-target-size 1MiB --max-head-size 1MiB";
    let mut server = serve(&site, model, &format!("{flags} {}", sized(model, 8)));
    let target = |len| format!("/hello.txt?{}", "a".repeat(len));
    let lengths = [10, 5_000, 40_000, 300_000];
    thread::scope(|scope| {
        for len in lengths {
            let (server, target) = (&server, target(len));
            scope.spawn(move || (0..10).for_each(|_| drop(server.get(&target))));
        }
    });
    server.stop();
    let log = server.stdout();
    assert_eq!(log.lines().count(), 40);
    for len in lengths {
        let end = format!(r#"] "GET {} HTTP/1.1" 200 5 "-" "-""#, target(len));
        let is_its = |line: &&str| line.starts_with("127.0.0.1 ") && line.ends_with(&end);
        assert_eq!(log.lines().filter(is_its).count(), 10);
    }
}

fn a_line_is_logged_while_its_worker_waits_for_the_next_client(model: &str) {
    let site = Site::new();
    let server = serve(&site, model, "--workers 2 --access-log -");
    visit(&server);
    eventually("it is logged", || server.stdout().contains("/hello.txt"));
}
