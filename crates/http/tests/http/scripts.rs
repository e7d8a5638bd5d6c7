//! The head of a CGI response, and FastCGI's records.

use highwater_http::cgi::{HEAD_BYTES, Head, HeadReader};
use highwater_http::fastcgi::{self, Decoder, Part};
use highwater_http::{HeadScanner, Limits, Refusal, Status};
use proptest::prelude::*;

use crate::{damaged, read_sizes, seeded};

fn pieces<'a>(mut input: &'a [u8], sizes: &'a [usize]) -> impl Iterator<Item = &'a [u8]> {
    sizes.iter().cycle().map_while(move |&size| {
        let piece = input.chunks(size).next()?;
        input = &input[piece.len()..];
        Some(piece)
    })
}

fn read_head(input: &[u8], sizes: &[usize]) -> Result<Option<(Head, usize)>, Refusal> {
    let (mut reader, mut before) = (HeadReader::default(), 0);
    for piece in pieces(input, sizes) {
        if let Some((head, used)) = reader.read(piece)? {
            return Ok(Some((head, before + used)));
        }
        before += piece.len();
    }
    Ok(None)
}

fn document(status: u16, fields: &str, len: Option<u64>) -> Head {
    Head::Document {
        status: Status(status),
        fields: fields.into(),
        len,
    }
}

#[test]
fn a_head_is_read_by_the_rfc() {
    let away = |to: &str| document(302, &format!("Location: {to}\r\n"), None);
    for (text, expected) in [
        (
            "Content-Type:a/b \n\n",
            document(200, "Content-Type: a/b\r\n", None),
        ),
        (
            "status: 404 Gone away\r\nA: 1\nA: 2\n\r\n",
            document(404, "A: 1\r\nA: 2\r\n", None),
        ),
        (
            "Status: 201\nContent-Length: 4\nContent-Length: 4\n\n",
            document(201, "", Some(4)),
        ),
        ("\n", document(200, "", None)),
        ("Location: /a?b\n\n", Head::LocalRedirect(b"/a?b".into())),
        ("Location: http://a/\n\n", away("http://a/")),
        ("Location: //a/\n\n", away("//a/")),
        ("Location: /a#b\n\n", away("/a#b")),
        ("Location: /a b\n\n", away("/a b")),
        (
            "Location: /a\nStatus: 303 See\n\n",
            document(303, "Location: /a\r\n", None),
        ),
        (
            "Location: /a\nSet-Cookie: b\n\n",
            document(302, "Location: /a\r\nSet-Cookie: b\r\n", None),
        ),
    ] {
        let found = read_head(format!("{text}body\n\n").as_bytes(), &[usize::MAX]);
        assert_eq!(found, Ok(Some((expected, text.len()))), "{text:?}");
    }
}

#[test]
fn a_faulty_head_is_refused_with_its_cause() {
    for (text, cause) in [
        ("hello\n", "not a field"),
        ("HTTP/1.1 200 OK\r\n", "not a field"),
        ("A : b\n", "not a field"),
        (": b\n", "not a field"),
        ("A: b\n c: d\n", "not a field"),
        ("A: b\rSet-Cookie: c\n", "not a field"),
        ("A: b\0\n", "not a field"),
        ("Status: 101\n", "Status"),
        ("Status: 600\n", "Status"),
        ("Status: 0200\n", "Status"),
        ("Status: OK\n", "Status"),
        ("Status: 200\nStatus: 404\n", "Status"),
        ("Location:\n", "Location"),
        ("Location: /a\nLocation: /b\n", "Location"),
        ("Content-Length: -1\n", "Content-Length"),
        ("Content-Length: 99999999999999999999\n", "Content-Length"),
        ("Content-Length: 1\nContent-Length: 2\n", "Content-Length"),
        (&"a".repeat(HEAD_BYTES + 1), "larger"),
        (&"a: b\n".repeat(HEAD_BYTES / 4), "larger"),
    ] {
        let refusal = read_head(text.as_bytes(), &[1000]).expect_err(text);
        assert!(refusal.reason.contains(cause), "{text:?}: {refusal}");
    }
}

fn record(kind: u8, content: &[u8], padding: u8) -> Vec<u8> {
    let [high, low] = (content.len() as u16).to_be_bytes();
    [
        &[1, kind, 0, 1, high, low, padding, 0],
        content,
        &vec![0xaa; padding.into()],
    ]
    .concat()
}

/// The output, the errors, and how much had been used at the end.
type Decoded = (Vec<u8>, Vec<u8>, Result<Option<usize>, Refusal>);

fn decode(input: &[u8], sizes: &[usize]) -> Decoded {
    let (mut decoder, mut output, mut errors, mut total) = (Decoder::default(), vec![], vec![], 0);
    for mut piece in pieces(input, sizes) {
        while !piece.is_empty() {
            let (used, part) = match decoder.decode(piece) {
                Ok(step) => step,
                Err(refusal) => return (output, errors, Err(refusal)),
            };
            assert!(used > 0);
            (piece, total) = (&piece[used..], total + used);
            match part {
                Some(Part::Output(bytes)) => output.extend(bytes),
                Some(Part::Errors(bytes)) => errors.extend(bytes),
                Some(Part::End) => return (output, errors, Ok(Some(total))),
                None => {}
            }
        }
    }
    (output, errors, Ok(None))
}

#[test]
fn records_that_are_no_answer_are_refused() {
    let end = |verdict| record(3, &[0, 0, 0, 0, verdict, 0, 0, 0], 0);
    for (input, status, cause) in [
        (b"H".to_vec(), 502, "does not speak"),
        (vec![1, 6, 0, 2, 0, 0, 0, 0], 502, "no part"),
        (record(5, b"a", 0), 502, "no part"),
        (record(3, b"", 0), 502, "no part"),
        (end(2), 503, "overloaded"),
        (end(3), 502, "role"),
    ] {
        let refusal = decode(&input, &[3]).2.unwrap_err();
        assert!(
            refusal.status.0 == status && refusal.reason.contains(cause),
            "{input:?}: {refusal}"
        );
    }
}

fn split_records(mut bytes: &[u8]) -> Vec<(u8, &[u8])> {
    let mut records = Vec::new();
    while let [1, kind, 0, 1, high, low, 0, 0, rest @ ..] = bytes {
        let content;
        (content, bytes) = rest.split_at(u16::from_be_bytes([*high, *low]).into());
        records.push((*kind, content));
    }
    assert!(bytes.is_empty());
    records
}

/// `None` unless it holds whole pairs.
fn split_pairs(mut bytes: &[u8]) -> Option<Vec<(&[u8], &[u8])>> {
    let mut pairs = Vec::new();
    while !bytes.is_empty() {
        let mut length = || match *bytes.first()? {
            0..128 => Some(usize::from(*bytes.split_off_first()?)),
            _ => Some(
                (u32::from_be_bytes(bytes.split_off(..4)?.try_into().ok()?) << 1 >> 1) as usize,
            ),
        };
        let (name, value) = (length()?, length()?);
        pairs.push((bytes.split_off(..name)?, bytes.split_off(..value)?));
    }
    Some(pairs)
}

fn heads() -> impl Strategy<Value = Vec<u8>> {
    let line = "(Status: [1-6]0[0-4]( OK)?|Location: /?/[a-c#]|Content-Length: [0-2]|[A-Z]{1,3}:[ -~]{0,9})\r?\n";
    prop::collection::vec(line, 0..4).prop_map(|lines| format!("{}\nrest", lines.concat()).into())
}

/// Its bytes, its output and its errors.
fn responses() -> impl Strategy<Value = [Vec<u8>; 3]> {
    let one = (6..=7u8, prop::collection::vec(any::<u8>(), 0..300), 0..9u8);
    (prop::collection::vec(one, 0..6), any::<[u8; 4]>(), 0..9u8).prop_map(
        |(records, exit, padding)| {
            let mut all = [vec![], vec![], vec![]];
            for (kind, content, padding) in records {
                all[0].extend(record(kind, &content, padding));
                all[usize::from(kind) - 5].extend(content);
            }
            all[0].extend(record(3, &[exit, [0; 4]].concat(), padding));
            all
        },
    )
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_head_reads_the_same_however_it_is_split_and_makes_a_valid_response(
        input in damaged(heads()),
        sizes in read_sizes(),
    ) {
        let whole = read_head(&input, &[usize::MAX]);
        prop_assert_eq!(&whole, &read_head(&input, &sizes));
        if let Ok(Some((Head::Document { status, fields, .. }, _))) = whole {
            let head = [format!("HTTP/1.1 {} \r\n", status.0).as_bytes(), &fields, b"\r\n"].concat();
            let parsed = HeadScanner::default().response(&head, true, &Limits::default());
            prop_assert_eq!(parsed.map(|found| found.map(|(_, len)| len)), Ok(Some(head.len())));
        }
    }

    #[test]
    fn a_response_is_decoded_up_to_its_end([bytes, output, errors] in responses(), sizes in read_sizes()) {
        let followed = [&bytes[..], b"more"].concat();
        prop_assert_eq!(decode(&followed, &sizes), (output, errors, Ok(Some(bytes.len()))));
        prop_assert_eq!(decode(&bytes[..bytes.len() - 1], &sizes).2, Ok(None));
    }

    #[test]
    fn damaged_records_read_the_same_however_they_are_split(
        input in damaged(responses().prop_map(|[bytes, ..]| bytes)),
        sizes in read_sizes(),
    ) {
        prop_assert_eq!(decode(&input, &sizes), decode(&input, &[usize::MAX]));
    }

    #[test]
    fn a_request_keeps_its_variables_whole_and_its_body_in_order(
        lengths in prop::collection::vec((1..200usize, prop_oneof![0..200usize, 30_000..70_000usize]), 0..5),
        body_len in prop_oneof![0..3usize, 65_530..65_540usize],
        keeps: bool,
    ) {
        let filler: Vec<u8> = b"0123456789".repeat(7000);
        let variables = Vec::from_iter(lengths.iter().map(|&(name, value)| (&filler[1..=name], &filler[..value])));
        let mut bytes = Vec::new();
        fastcgi::begin(keeps, variables.iter().copied(), &mut bytes);
        fastcgi::body(&filler[..body_len], &mut bytes);
        fastcgi::end(&mut bytes);
        let records = split_records(&bytes);
        prop_assert_eq!(records[0], (1, &[0, 1, keeps.into(), 0, 0, 0, 0, 0][..]));
        prop_assert!(records.is_sorted_by_key(|record| record.0));
        let [params, stdin] = [4, 5].map(|kind| {
            Vec::from_iter(records.iter().filter(|record| record.0 == kind).map(|record| record.1))
        });
        for stream in [&params, &stdin] {
            prop_assert_eq!(stream.iter().position(|content| content.is_empty()), Some(stream.len() - 1));
        }
        let joined = params.concat();
        prop_assert!(split_pairs(&joined) == Some(variables) && stdin.concat() == filler[..body_len]);
        if lengths.iter().all(|(name, value)| name + value + 8 <= 65_535) {
            prop_assert!(params.iter().all(|content| split_pairs(content).is_some()));
        }
    }
}
