//! RFC 9113, as h2spec checks it, and what it leaves out.

use crate::DEFAULT;
use crate::clients::text;
use crate::frames::*;
use crate::harness::*;

#[test]
fn h2spec_passes_whole_with_and_without_tls() {
    let site = Site::new();
    site.write("index.html", "long enough for h2spec's windows");
    for (flags, own_flags) in [("", ""), ("--tls self-signed", "--tls --insecure")] {
        let server = DEFAULT.serve(&site, &format!("--admission off {flags}"));
        let port = server.address().port();
        let report = text(&format!(
            "h2spec --strict --timeout 20 --host 127.0.0.1 --port {port} {own_flags}"
        ));
        assert!(report.contains(" 0 skipped, 0 failed"), "{report}");
    }
}

#[test]
fn a_target_that_http1_accepts_is_accepted_and_logged() {
    let site = Site::new();
    let mut server = DEFAULT.serve(&site, "--access-log -");
    let mut peer = Peer::connect(&server, WIDEST);
    let queries = [r#"where={"size":2}"#, "rule=price>10", "a=[b|c^`]", "é"];
    for (query, stream) in queries.iter().zip((1..).step_by(2)) {
        peer.send(&get(stream, &format!("/hello.txt?{query}")));
        assert_eq!(peer.text(stream), "hello");
    }
    drop(peer);
    server.stop();
    assert_eq!(server.stdout().matches("HTTP/2.0\" 200 5 ").count(), 4);
}

#[test]
fn a_head_over_the_limit_gets_431_however_well_it_compresses() {
    let site = Site::new();
    let server = DEFAULT.serve(&site, "");
    let mut peer = Peer::connect(&server, WIDEST);
    // One field is added to the dynamic table, and then each byte repeats it.
    let mut fields = get(1, "/hello.txt")[9..].to_vec();
    fields.extend([&[0x40, 1, b'a', 120][..], &[b'v'; 120], &[0xbe; 10_000]].concat());
    peer.send(&frame(HEADERS, END_HEADERS | END_STREAM, 1, &fields));
    assert!(peer.text(1).starts_with("431"));
    assert_eq!(peer.send(&get(3, "/hello.txt")).text(3), "hello");
}
