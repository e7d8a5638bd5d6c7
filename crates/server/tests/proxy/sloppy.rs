//! Back ends that break HTTP's syntax in ways that have only one meaning.

use crate::stage::{Driver, begin};

on_both_drivers![their_replies_reach_the_client_well_formed];

fn their_replies_reach_the_client_well_formed(driver: Driver) {
    for reply in [
        "HTTP/1.1 200 OK\nX-A: b\nContent-Length: 2\n\nok",
        "HTTP/1.1 200 OK\r\nX-A: b\r\nContent-Length: 2\r\nContent-Length: 2\r\n\r\nok",
        "HTTP/1.1 200 OK\r\nX-A: b\r\nTransfer-Encoding: chunked\r\n\r\n2 \r\nok\r\n0 \r\n\r\n",
        "HTTP/1.1 200 OK\nX-A: b\nTransfer-Encoding: chunked\n\n1\no\n1;x\nk\n0\n\n",
    ] {
        let (proxy, script) = driver.before_a_script("");
        let (mut client, mut back_end) = begin(&proxy, &script, "GET", "");
        back_end.send(reply);
        client.reply().is(200).has("x-a", "b").holds("ok");
    }
}
