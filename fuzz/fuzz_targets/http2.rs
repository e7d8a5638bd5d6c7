//! Our HTTP/2 frames and HPACK against the `h2` crate's codec. Both read a client's input: where both
//! accept a request, its fields are the same. And `h2` can read all that we answer.
#![no_main]

use std::io::Cursor;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use futures_core::Stream;
use h2::frame::Frame;
use highwater_http::h2::{Connection, Event, PREFACE, Role, Scratch, Settings, hpack};

type Fields = Vec<(Vec<u8>, Vec<u8>)>;

const EMPTY_SETTINGS: &[u8] = b"\0\0\0\x04\0\0\0\0\0";
const SETTINGS: Settings = Settings {
    max_streams: 8,
    max_head_bytes: 1 << 16,
    window_bytes: 1 << 17,
};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    // Half of the inputs are field blocks, which random frames would seldom reach.
    let frames = match data {
        [0..0x80, blocks @ ..] => as_requests(blocks),
        _ => data.get(1..).unwrap_or_default().to_vec(),
    };
    let (requests, output) = serve(&[PREFACE, EMPTY_SETTINGS, &frames].concat());
    let theirs = heads_by_h2(&frames).0;
    for (id, fields) in &requests {
        let other = theirs.iter().find(|(other, _)| other == id);
        assert!(
            other.is_none_or(|(_, other)| other == fields),
            "{fields:?} {other:?}"
        );
    }
    // Each response repeats its request's fields, which checks the encoder.
    let (echoed, error) = heads_by_h2(&output);
    assert!(error.is_none(), "{error:?}");
    assert_eq!(echoed, requests);
});

fn as_requests(blocks: &[u8]) -> Vec<u8> {
    let mut frames = Vec::new();
    for (block, id) in blocks.split(|&byte| byte == 0xfd).zip((1u32..).step_by(2)) {
        frames.extend(&(block.len() as u32 + 6).to_be_bytes()[1..]);
        frames.extend(
            [
                &[1, 5],
                &id.to_be_bytes()[..],
                b"\x82\x86\x84\x01\x01h",
                block,
            ]
            .concat(),
        );
    }
    frames
}

/// Each valid request's fields, and all that the server sends.
fn serve(mut input: &[u8]) -> (Vec<(u32, Fields)>, Vec<u8>) {
    let (now, scratch) = (Instant::now(), &mut Scratch::default());
    let (mut requests, mut out) = (Vec::new(), Vec::new());
    let mut server = Connection::<()>::new(Role::Server, SETTINGS, now, &mut out);
    loop {
        match server.receive(&mut input, scratch, now, &mut out) {
            Ok(Some(Event::Head { id, ends })) => {
                let Ok(request) = scratch.head.request(!ends, &Default::default()) else {
                    continue;
                };
                let fields = comparable(request.fields.iter());
                server.send_head(id, true, &mut out, |out| {
                    hpack::encode_status(200, out);
                    fields
                        .iter()
                        .for_each(|(name, value)| hpack::encode(name, value, out));
                });
                requests.push((id, fields));
            }
            Ok(Some(Event::Data { id, bytes, .. })) => server.consume(id, bytes.len(), &mut out),
            Ok(Some(_)) => {}
            Ok(None) => break,
            Err(code) => break server.close(code, &mut out),
        }
    }
    (requests, out)
}

fn heads_by_h2(bytes: &[u8]) -> (Vec<(u32, Fields)>, Option<String>) {
    let duplex = tokio::io::join(Cursor::new(bytes.to_vec()), tokio::io::sink());
    let (mut codec, mut heads) = (h2::Codec::<_, Cursor<Vec<u8>>>::new(duplex), Vec::new());
    loop {
        match Pin::new(&mut codec).poll_next(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Some(Ok(Frame::Headers(head)))) => {
                let fields = head
                    .fields()
                    .iter()
                    .map(|(name, value)| (name.as_ref(), value.as_bytes()));
                heads.push((head.stream_id().into(), comparable(fields)));
            }
            Poll::Ready(Some(Ok(_))) => {}
            Poll::Ready(Some(Err(error))) => return (heads, Some(error.to_string())),
            _ => return (heads, None),
        }
    }
}

/// `h2` groups fields by name. We join cookies, and make a Host of `:authority`.
fn comparable<'a>(fields: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Fields {
    let kept = fields.filter(|(name, _)| !matches!(*name, b"host" | b"cookie" | b"te"));
    let mut fields: Fields = kept
        .map(|(name, value)| (name.into(), value.into()))
        .collect();
    fields.sort_by(|one, other| one.0.cmp(&other.0));
    fields
}
