//! Which stream is sent first (RFC 9218).

use crate::DEFAULT;
use crate::frames::*;
use crate::harness::*;

const PRIORITY_UPDATE: u8 = 0x10;

/// The streams, in the order in which they end.
fn finish_order(peer: &mut Peer, count: usize) -> Vec<u32> {
    let frames = std::iter::repeat_with(|| peer.expect(DATA));
    let last = frames.filter(|frame| frame.flags & END_STREAM != 0);
    last.take(count).map(|frame| frame.stream).collect()
}

#[test]
fn a_style_sheet_and_a_script_overtake_images_that_were_asked_for_earlier() {
    let site = Site::new();
    site.write("image", noise(200_000))
        .write("code", noise(30_000));
    let server = DEFAULT.serve(&site, "--admission off");
    // Nothing can be sent until all have their heads.
    let mut peer = Peer::connect(&server, 0);
    let requests = [
        ("/image", "u=4"),
        ("/image", "u=4"),
        ("/image", "u=4"),
        ("/code", "u=1"),
        ("/code", "u=0"),
    ];
    for ((path, priority), stream) in requests.into_iter().zip((1..).step_by(2)) {
        let fields = [("priority", priority)];
        peer.send(&head(
            stream,
            END_HEADERS | END_STREAM,
            "GET",
            path,
            &fields,
        ));
        peer.expect(HEADERS);
    }
    // The third image has come into view.
    peer.send(&frame(PRIORITY_UPDATE, 0, 0, b"\0\0\0\x05u=2"));
    peer.send(&initial_window(WIDEST));
    assert_eq!(finish_order(&mut peer, 5), [9, 7, 5, 1, 3]);
}

#[test]
fn without_priorities_a_download_holds_up_no_other_stream() {
    let site = Site::new();
    site.sparse("long.bin", UNBUFFERABLE);
    let server = DEFAULT.serve(&site, "--admission off");
    let mut peer = Peer::connect(&server, WIDEST);
    peer.send(&get(1, "/long.bin")).expect(DATA);
    peer.send(&get(3, "/hello.txt"));
    assert_eq!(finish_order(&mut peer, 1), [3]);
}
