//! Who gives way to whom.

use std::thread;
use std::time::Duration;

use crate::harness::*;
use crate::load::*;
use crate::observed::*;

on_both_drivers![@workers
    endless_downloads_and_pipelines_leave_room_for_small_requests,
];
on_both_drivers![
    a_growing_queue_of_downloads_refuses_only_large_responses,
    room_is_made_from_the_stalled_then_the_idle_and_not_from_a_download,
    the_kernel_holds_little_for_a_client_that_does_not_read,
];

fn endless_downloads_and_pipelines_leave_room_for_small_requests(mode: &str) {
    for (count, target) in [(16, "/large"), (4, "/small")] {
        let observed = start(mode, "--target-delay 2s");
        let count_of = |what| number(&observed.stats(), &format!("/total/{what}"));
        under(pipelines(&observed.server, count, target), || {
            for _ in 0..5 {
                let writes = count_of("writes/count");
                eventually("the load goes on", || {
                    count_of("writes/count") > writes + 20.0
                });
                observed.server.connect().is_usable();
            }
        });
    }
}

fn a_growing_queue_of_downloads_refuses_only_large_responses(mode: &str) {
    // Copying makes a download dearer for the server than for its client.
    let observed = start(mode, "--send copy --send-buffer 256KiB --disk-helpers 0");
    observed.site.sparse("medium", 300_000);
    let mut client = observed.server.connect();
    client.is_usable();
    // Ever more of them begin, and then the same again, until the test is over.
    let mut groups = Vec::from_iter((0..40).map(|_| pipelines(&observed.server, 10, "/large")));
    let mut steps = 0;
    let downloads = move || {
        steps += 1;
        let begun = 1 + steps / 2 % groups.len();
        groups[..begun].iter_mut().for_each(|step| step());
    };
    assert!(observed.tune("target-delay=1ms").status.success());
    under(downloads, || {
        // The loop may be overloaded as well, and close a connection after its response.
        let mut ask = |method, target| {
            let reply = client.ask(method, target, "");
            if reply.field("connection") == Some("close") {
                client = observed.server.connect();
            }
            reply
        };
        eventually("a large response is refused", || {
            ask("GET", "/small").is(200);
            ask("HEAD", "/medium").is(200);
            let reply = ask("GET", "/medium");
            reply.status != 200 && reply.is(503).has("retry-after", "1").status == 503
        });
    });
    assert!(number(&observed.stats(), "/total/refused/waited_too_long") > 0.0);
    eventually("large responses are served again", || {
        observed.server.get("/medium").status == 200
    });
}

fn the_kernel_holds_little_for_a_client_that_does_not_read(mode: &str) {
    let observed = start(mode, "");
    observed.site.sparse("download", 8 << 20);
    let mut client = observed.server.begin_download("/download");
    let mut queued = 0;
    eventually("the send is blocked", || {
        let is_blocked = number(&observed.stats(), "/total/writes/would_block") > 0.0;
        let sockets = kernel_sockets(&observed.server);
        queued = sockets.iter().map(|socket| socket.queued_bytes).sum();
        is_blocked && queued > 0
    });
    assert!(queued < 512 << 10, "{queued}");
    assert_eq!(client.bytes(8 << 20).len(), 8 << 20);
}

fn room_is_made_from_the_stalled_then_the_idle_and_not_from_a_download(mode: &str) {
    let observed = start(mode, "--max-conns 3 --target-delay 2s");
    let server = &observed.server;
    observed.site.sparse("endless", 1 << 40);
    // The oldest is the last to go, so age alone would give the opposite order.
    let mut download = server.begin_download("/endless");
    let read_slowly = || {
        download.bytes(32 << 10);
        thread::sleep(Duration::from_millis(10));
    };
    under(read_slowly, || {
        let mut idle = server.connect();
        idle.is_usable();
        let mut stalled = server.connect();
        stalled.send("GET /hello.txt HT");
        observed.shows("/total/connections/open", 3);
        // Any client counts as active for its first half second.
        thread::sleep(Duration::from_secs(1));

        let mut first = server.connect();
        first.is_usable();
        assert_eq!(stalled.rest_until_cut(), b"");
        observed.shows("/total/evicted/stalled", 1);
        observed.shows("/total/evicted/idle", 0);

        server.connect().is_usable();
        assert_eq!(idle.rest_until_cut(), b"");
        first.is_usable();
    });
    download.bytes(UNBUFFERABLE as usize);
    observed.shows("/total/evicted/stalled", 1);
    observed.shows("/total/evicted/idle", 1);
}
