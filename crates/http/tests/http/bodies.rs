use highwater_http::{BodyDecoder, Framing};
use proptest::prelude::*;

use crate::{damaged, read_sizes, seeded};

#[derive(Debug, PartialEq)]
enum End {
    /// With this many bytes left over.
    Done(usize),
    Incomplete,
    Refused(u16),
}

fn decode(framing: Framing, max: u64, mut input: &[u8], reads: &[usize]) -> (Vec<u8>, End) {
    let mut decoder = BodyDecoder::new(framing, max);
    let mut content = Vec::new();
    let mut reads = reads.iter().cycle();
    while !decoder.is_done() {
        if input.is_empty() {
            return (content, End::Incomplete);
        }
        match decoder.decode(&input[..input.len().min(*reads.next().unwrap())]) {
            Ok((consumed, bytes)) => {
                assert!(consumed > 0);
                content.extend(bytes);
                input = &input[consumed..];
            }
            Err(refusal) => return (content, End::Refused(refusal.status.0)),
        }
    }
    assert_eq!(decoder.decode(input), Ok((0, &[][..])));
    (content, End::Done(input.len()))
}

fn chunked(input: &str) -> End {
    decode(Framing::Chunked, 1 << 20, input.as_bytes(), &[usize::MAX]).1
}

#[test]
fn each_framing_ends_where_it_should_and_keeps_to_the_limit() {
    let chunks = "2\r\nab\r\n1\r\nc\r\n0\r\n\r\nxy";
    for (framing, max, input, content, end) in [
        (Framing::None, 0, "abc", "", End::Done(3)),
        (Framing::Length(2), 2, "abc", "ab", End::Done(1)),
        (Framing::Length(4), 9, "abc", "abc", End::Incomplete),
        (Framing::Length(3), 2, "abc", "", End::Refused(413)),
        (Framing::UntilClose, 3, "abc", "abc", End::Incomplete),
        (Framing::UntilClose, 2, "abc", "ab", End::Refused(413)),
        (Framing::Chunked, 3, chunks, "abc", End::Done(2)),
        (Framing::Chunked, 2, chunks, "ab", End::Refused(413)),
    ] {
        let got = decode(framing, max, input.as_bytes(), &[usize::MAX]);
        assert_eq!(got, (content.into(), end), "{framing:?} up to {max}");
    }
}

#[test]
fn ambiguous_chunks_are_refused() {
    for input in [
        "\r\n",
        "+1\r\n",
        "-1\r\n",
        "0x1\r\n",
        " 1\r\n",
        "1 \r\n",
        "1 1\r\n",
        "g\r\n",
        "1\n",
        "1\ra",
        "10000000000000001\r\n",
        "1;a\nb\r\n",
        "1;a=\"\r\n",
        "1;a=\"\\\r\n",
        "1;\0\r\n",
        "1\r\nab\r\n",
        "1\r\na\n",
        "1\r\na\r0",
        "0\r\n\n",
        "0\r\n\rG",
        "0\r\nA : b\r\n",
        "0\r\nA: b\r\n c\r\n",
        "0\r\nA: b\n",
        "0\r\nGET / HTTP/1.1\r\n",
    ] {
        assert_eq!(chunked(input), End::Refused(400), "{input:?}");
    }
}

#[test]
fn framing_cannot_run_far_ahead_of_content() {
    let padding = "0".repeat(17_000);
    assert_eq!(chunked(&padding), End::Refused(400));
    assert_eq!(chunked(&format!("1;{padding}")), End::Refused(400));
    assert_eq!(chunked(&format!("0\r\nA: {padding}")), End::Refused(431));
    let extension = &padding[..100];
    let padded = format!("1;{extension}\r\na\r\n").repeat(1000);
    assert_eq!(chunked(&padded), End::Refused(400));

    let signed = format!("64;{extension}\r\n{extension}\r\n").repeat(1000);
    assert_eq!(chunked(&(signed + "0\r\n\r\n")), End::Done(0));
    assert_eq!(
        chunked(&("1\r\na\r\n".repeat(20_000) + "0\r\n\r\n")),
        End::Done(0)
    );
}

/// Content, and one way to send it in chunks.
fn encoded() -> impl Strategy<Value = (Vec<u8>, Vec<u8>)> {
    let extension = r#"( ?;[a-z]{1,3}(=[a-z]|="(;|\\"|a){0,3}")?){0,2}"#;
    let chunk = (
        prop::collection::vec(any::<u8>(), 1..30),
        0..5usize,
        extension,
    );
    let trailers = "([A-Z]{1,4}:[ -~]{0,6}\r\n){0,2}";
    (prop::collection::vec(chunk, 0..4), trailers).prop_map(|(chunks, trailers)| {
        let (mut content, mut wire) = (Vec::new(), Vec::new());
        for (data, width, extension) in chunks {
            wire.extend(format!("{:0width$X}{extension}\r\n", data.len()).bytes());
            wire.extend(data.iter().chain(b"\r\n"));
            content.extend(data);
        }
        wire.extend(format!("0\r\n{trailers}\r\nnext").bytes());
        (content, wire)
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn chunks_decode_to_their_content((content, wire) in encoded(), reads in read_sizes()) {
        let got = decode(Framing::Chunked, content.len() as u64, &wire, &reads);
        prop_assert_eq!(got, (content, End::Done("next".len())));
    }

    #[test]
    fn any_split_of_a_body_gives_the_same_result(
        wire in damaged(encoded().prop_map(|(_, wire)| wire)),
        framing in prop_oneof![
            4 => Just(Framing::Chunked),
            1 => Just(Framing::UntilClose),
            1 => (0..60u64).prop_map(Framing::Length),
        ],
        max in 0..120u64,
        reads in read_sizes(),
    ) {
        let whole = decode(framing, max, &wire, &[usize::MAX]);
        prop_assert!(whole.0.len() as u64 <= max);
        prop_assert_eq!(decode(framing, max, &wire, &reads), whole);
    }
}
