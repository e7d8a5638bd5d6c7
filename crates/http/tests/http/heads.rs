use highwater_http::*;
use proptest::prelude::*;

use crate::{damaged, index, read_sizes, seeded, with_request};

fn parse(input: &[u8]) -> Result<Option<(RequestHead<'_>, usize)>, Refusal> {
    HeadScanner::default().request(input, &Limits::default(), index())
}

fn request(input: &(impl AsRef<[u8]> + ?Sized)) -> RequestHead<'_> {
    let (request, len) = parse(input.as_ref()).unwrap().unwrap();
    assert_eq!(len, input.as_ref().len());
    request
}

fn verdict(input: &str, limits: &Limits) -> u16 {
    match HeadScanner::default().request(input.as_bytes(), limits, index()) {
        Ok(Some(_)) => 200,
        Ok(None) => 0,
        Err(refusal) => refusal.status.0,
    }
}

#[test]
fn a_scanner_is_small_enough_for_an_idle_connection() {
    assert!(size_of::<HeadScanner>() <= 8);
}

#[test]
fn each_form_of_target_gives_its_host_path_and_query() {
    for (line, host, path, query) in [
        ("GET /a%20b", "h", "/a%20b", None),
        ("GET /a?", "h", "/a", Some("")),
        ("GET /a?b=/c?d", "h", "/a", Some("b=/c?d")),
        ("GET http://other:81/a?b", "other:81", "/a", Some("b")),
        ("GET HTTPS://[::1]:443", "[::1]:443", "/", None),
        ("GET http://other?b", "other", "/", Some("b")),
        ("OPTIONS *", "h", "*", None),
        ("CONNECT other:443", "other:443", "/", None),
        ("\r\n\r\nGET /", "h", "/", None),
    ] {
        let head = format!("{line} HTTP/1.1\r\nhOsT:\t h \r\n\r\n");
        let request = request(&head);
        assert_eq!(request.host, host.as_bytes(), "{line}");
        assert_eq!(request.path, path.as_bytes(), "{line}");
        assert_eq!(request.query, query.map(str::as_bytes), "{line}");
    }
    assert_eq!(request(b"GET /\xe9 HTTP/1.0\r\n\r\n").path, b"/\xe9");
}

#[test]
fn methods_are_case_sensitive() {
    for (name, method) in [
        ("GET", Method::Get),
        ("HEAD", Method::Head),
        ("OPTIONS", Method::Options),
        ("get", Method::Other),
        ("M-SEARCH", Method::Other),
    ] {
        with_request(name, "", |r| {
            assert_eq!((r.method, r.method_name), (method, name))
        });
    }
}

#[test]
fn persistence_follows_the_version_and_the_connection_field() {
    for (version, options, keep_alive) in [
        ("1.1", "", true),
        ("1.2", "", true),
        ("1.1", "TE, Close", false),
        ("1.1", "closed", true),
        ("1.1", "close\r\nConnection: keep-alive", false),
        ("1.0", "", false),
        ("1.0", "Keep-Alive", true),
        ("1.0", "keep-alive, close", false),
    ] {
        let head = format!("GET / HTTP/{version}\r\nHost: h\r\nConnection: {options}\r\n\r\n");
        assert_eq!(request(&head).keep_alive, keep_alive, "{head:?}");
    }
}

#[test]
fn framing_and_expectations_come_from_the_fields() {
    for (fields, framing, expects) in [
        ("", Framing::None, false),
        (
            "Content-Length: 0\nExpect: 100-continue",
            Framing::None,
            false,
        ),
        ("content-length: 007 ", Framing::Length(7), false),
        ("Transfer-Encoding:\tChunked", Framing::Chunked, false),
        (
            "Content-Length: 1\nExpect: 100-Continue",
            Framing::Length(1),
            true,
        ),
    ] {
        let got = with_request("PUT", fields, |r| (r.framing(), r.expects_continue));
        assert_eq!(got, (framing, expects), "{fields}");
    }
    let old = "PUT / HTTP/1.0\r\nContent-Length: 1\r\nExpect: 100-continue\r\n\r\n";
    assert!(!request(old).expects_continue);
}

#[test]
fn fields_are_found_by_kind_by_name_and_in_order() {
    let lines = "accept-encoding: a\nX: 1:2\nRANGE:\nAccept-Encoding:  b\t\nx:3";
    with_request("GET", lines, |RequestHead { fields, .. }| {
        assert_eq!(fields.get(Known::AcceptEncoding), Some(&b"a"[..]));
        assert_eq!(fields.only(Known::AcceptEncoding), None);
        assert!(fields.all(Known::AcceptEncoding).eq([b"a", b"b"]));
        assert!(fields.all(Known::Range).eq([b""]));
        assert_eq!(fields.all(Known::Referer).count(), 0);
        assert!(fields.named("x").eq([&b"1:2"[..], b"3"]));
        assert_eq!(fields.iter().next(), Some((&b"Host"[..], &b"h"[..])));
        assert_eq!(fields.iter().count(), 6);
    });
    for known in Known::ALL {
        with_request("GET", &format!("{}: v", known.name().to_uppercase()), |r| {
            assert!(Known::ALL.iter().all(|&k| r.fields.has(k) == (k == known)));
            assert_eq!(r.fields.get(known), Some(&b"v"[..]));
        });
    }
}

#[test]
fn ambiguous_fields_are_refused() {
    for (fields, status) in [
        ("Content-Length: 1\r\nTransfer-Encoding: chunked", 400),
        ("Transfer-Encoding: chunked\r\nContent-Length: 0", 400),
        ("Content-Length: 1\r\nContent-Length: 2", 400),
        ("Content-Length: 1\r\nContent-Length: 1", 400),
        ("Content-Length: 1, 1", 400),
        ("Content-Length: +1", 400),
        ("Content-Length: -1", 400),
        ("Content-Length: 0x1", 400),
        ("Content-Length: 1 1", 400),
        ("Content-Length:", 400),
        ("Content-Length: 1073741825", 413),
        ("Content-Length: 18446744073709551617", 413),
        ("Transfer-Encoding:", 400),
        ("Transfer-Encoding: identity", 400),
        ("Transfer-Encoding: chunked,", 400),
        ("Transfer-Encoding: chunked;a=b", 400),
        ("Transfer-Encoding: chunked, gzip", 400),
        (
            "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
            400,
        ),
        ("Transfer-Encoding: \x0bchunked", 400),
        ("Transfer-Encoding: gzip, chunked", 501),
        ("Transfer-Encoding: gzip\r\nTransfer-Encoding: chunked", 501),
        ("Expect: 200-ok", 417),
        ("Host: h", 400),
        ("A : b", 400),
        ("A\t: b", 400),
        (": b", 400),
        ("A", 400),
        ("A: b\r\n c", 400),
        ("A: b\rC: d", 400),
        ("A: b\nC: d", 400),
        ("A: b\0", 400),
        ("A: b\x7f", 400),
        ("Ä: b", 400),
    ] {
        let head = format!("PUT / HTTP/1.1\r\nHost: h\r\n{fields}\r\n\r\n");
        assert_eq!(verdict(&head, &Limits::default()), status, "{fields:?}");
    }
}

#[test]
fn malformed_request_lines_are_refused() {
    for (line, status) in [
        ("GET /", 400),
        ("GET  / HTTP/1.1", 400),
        ("GET  HTTP/1.1", 400),
        (" GET / HTTP/1.1", 400),
        ("GET\t/ HTTP/1.1", 400),
        ("GET /a b HTTP/1.1", 400),
        ("GET / HTTP/1.1 ", 400),
        ("GET / http/1.1", 400),
        ("GET / HTTP/1.10", 400),
        ("GET a HTTP/1.1", 400),
        ("GET * HTTP/1.1", 400),
        ("GET /a#b HTTP/1.1", 400),
        ("GET /a?b#c HTTP/1.1", 400),
        ("GET ftp://h/ HTTP/1.1", 400),
        ("GET http:///a HTTP/1.1", 400),
        ("GET http://user@h/ HTTP/1.1", 400),
        ("CONNECT / HTTP/1.1", 400),
        ("\nGET / HTTP/1.1", 400),
        ("\r\n\r\n\r\n\r\n\r\nGET / HTTP/1.1", 400),
        ("PUT / HTTP/1.0\r\nTransfer-Encoding: chunked", 400),
        ("PRI * HTTP/2.0", 505),
        ("GET / HTTP/0.9", 505),
    ] {
        let head = format!("{line}\r\nHost: h\r\n\r\n");
        assert_eq!(verdict(&head, &Limits::default()), status, "{line:?}");
    }
}

#[test]
fn the_host_must_be_one_host_and_an_optional_port() {
    let status = |host| {
        let head = format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n");
        verdict(&head, &Limits::default())
    };
    for host in ["a.b.", "a_b:65535", "127.0.0.1:", "[::ffff:1.2.3.4]:1"] {
        assert_eq!(status(host), 200, "{host}");
    }
    for host in [
        "", ":1", "a b", "a,b", "a/b", "u@a", "a:b", "a:65536", "[::1", "[a]", "::1",
    ] {
        assert_eq!(status(host), 400, "{host}");
    }
    assert_eq!(verdict("GET / HTTP/1.1\r\n\r\n", &Limits::default()), 400);
}

#[test]
fn garbage_is_refused_without_waiting_for_more() {
    assert!(parse(b"\x16").unwrap_err().reason.contains("TLS"));
    for start in ["\0", "{", "SSH-2.0-x\r", "GET / X", &"A".repeat(33)] {
        assert_eq!(verdict(start, &Limits::default()), 400, "{start:?}");
    }
}

#[test]
fn a_head_at_each_limit_is_accepted_and_one_past_it_is_not() {
    let head = "PUT /abc HTTP/1.1\r\nHost: h\r\nContent-Length: 9\r\n\r\n";
    let exact = Limits {
        head_bytes: head.len(),
        fields: 2,
        target_bytes: 4,
        body_bytes: 9,
    };
    let short = Limits {
        head_bytes: head.len() - 1,
        ..exact
    };
    assert_eq!(verdict(&format!("{head}123456789"), &exact), 200);
    assert_eq!(verdict(head, &short), 431);
    assert_eq!(verdict(&head[..short.head_bytes], &short), 431);
    assert_eq!(verdict(head, &Limits { fields: 1, ..exact }), 431);
    assert_eq!(
        verdict(
            head,
            &Limits {
                target_bytes: 3,
                ..exact
            }
        ),
        414
    );
    assert_eq!(
        verdict(
            head,
            &Limits {
                body_bytes: 8,
                ..exact
            }
        ),
        413
    );
}

/// A scanner that looked again at these bytes would refuse them.
#[test]
fn bytes_that_were_checked_are_not_scanned_again_while_the_head_is_incomplete() {
    let filler = "a".repeat(100);
    for start in ["GET /", "GET / HTTP/1.1\r\n", "GET / HTTP/1.1\r\nA: "] {
        let mut scanner = HeadScanner::default();
        let limits = Limits::default();
        let mut input = format!("{start}{filler}").into_bytes();
        assert_eq!(scanner.request(&input, &limits, index()), Ok(None));
        input[50] = 0;
        input.push(b'a');
        assert_eq!(scanner.request(&input, &limits, index()), Ok(None));
    }
}

#[test]
fn a_response_is_framed_by_its_request_status_and_fields() {
    use Framing::*;
    for (head, to_head, expected) in [
        (
            "1.1 200 OK\r\nContent-Length: 5",
            false,
            Ok((Length(5), true)),
        ),
        ("1.1 200 OK\r\nContent-Length: 5", true, Ok((None, true))),
        ("1.1 200\r\nContent-Length: 0", false, Ok((None, true))),
        (
            "1.1 200 \r\nTransfer-Encoding: chunked",
            false,
            Ok((Chunked, true)),
        ),
        ("1.1 200 OK", false, Ok((UntilClose, false))),
        (
            "1.0 200 OK\r\nContent-Length: 5",
            false,
            Ok((Length(5), false)),
        ),
        ("1.1 100 Continue", false, Ok((None, true))),
        (
            "1.1 204 No Content\r\nConnection: close",
            false,
            Ok((None, false)),
        ),
        (
            "1.1 304 Not Modified\r\nContent-Length: 5",
            false,
            Ok((None, true)),
        ),
        (
            "1.1 200 OK\r\nContent-Length: 5\r\nTransfer-Encoding: chunked",
            false,
            Err(502),
        ),
        ("1.1 2000 OK", false, Err(502)),
        ("1.1 099 OK", false, Err(502)),
        ("2.0 200 OK", false, Err(502)),
    ] {
        let input = format!("HTTP/{head}\r\n\r\n");
        let got = HeadScanner::default()
            .response(input.as_bytes(), to_head, &Limits::default())
            .map(|parsed| parsed.unwrap().0)
            .map(|head| (head.framing, head.keep_alive));
        assert_eq!(
            got.map_err(|refusal| refusal.status.0),
            expected,
            "{head:?}"
        );
    }
}

#[test]
fn a_response_is_accepted_where_it_has_only_one_meaning() {
    for (head, expected) in [
        ("HTTP/1.1 200 OK\nA: b\nContent-Length: 5\n\n", Ok(5)),
        ("HTTP/1.1 200\nA: b\r\nContent-Length: 5\n\r\n", Ok(5)),
        (
            "HTTP/1.1 200 OK\nA: b\nContent-Length: 5\ncontent-length: 5\n\n",
            Ok(5),
        ),
        ("HTTP/1.1 200 OK\nA: b\nContent-Length: 5, 5\n\n", Ok(5)),
        ("HTTP/1.1 200 OK\nContent-Length: 5, 6\n\n", Err(502)),
        (
            "HTTP/1.1 200 OK\nContent-Length: 5\nContent-Length: 6\nContent-Length: 5\n\n",
            Err(502),
        ),
        ("HTTP/1.1 200 OK\nA: b\rContent-Length: 5\n\n", Err(502)),
    ] {
        let parsed = HeadScanner::default().response(head.as_bytes(), false, &Limits::default());
        let got = parsed.map_err(|refusal| refusal.status.0).map(|parsed| {
            let (response, len) = parsed.unwrap();
            let mut copied = Vec::new();
            response.fields.copy_if(&mut copied, |name, _| name == b"A");
            assert_eq!((len, &*copied), (head.len(), &b"A: b\r\n"[..]), "{head:?}");
            response.framing
        });
        assert_eq!(got, expected.map(Framing::Length), "{head:?}");
    }
}

#[test]
fn a_head_from_parts_is_held_to_the_parser_s_rules() {
    for (method, target, (name, value), status) in [
        ("GET", "/a?b", ("x", "y"), 200),
        ("G T", "/", ("x", "y"), 400),
        ("GET", "/a b", ("x", "y"), 400),
        ("GET", "/a#b", ("x", "y"), 400),
        ("GET", "/", ("x y", "y"), 400),
        ("GET", "/", ("", "y"), 400),
        ("GET", "/", ("x", "y\r\nz: 1"), 400),
        ("GET", "/", ("host", "other"), 400),
        ("PUT", "/", ("content-length", "1073741825"), 413),
    ] {
        let pairs = [("host", "h"), (name, value)].map(|(n, v)| (n.as_bytes(), v.as_bytes()));
        let fields = FieldsBuf::from_iter(pairs);
        let (method, target) = (method.as_bytes(), target.as_bytes());
        let got = RequestHead::new(
            method,
            target,
            Version::Http2,
            fields.fields(),
            true,
            &Limits::default(),
        );
        assert_eq!(
            got.map_or_else(|it| it.status.0, |_| 200),
            status,
            "{name} {value:?}"
        );
    }
}

fn head(start_line: &'static str) -> impl Strategy<Value = Vec<u8>> {
    let field = prop_oneof![
        4 => "[A-Za-z-]{1,12}:[ -~\té]{0,24}",
        1 => "Content-Length: [0-9]{1,3}|Transfer-Encoding: chunked|Connection: close",
        1 => "Accept-Encoding: (gzip|br)|Range: bytes=0-|Expect: 100-continue",
    ];
    let fields = prop::collection::vec(field.prop_map(|line| line + "\r\n"), 0..5);
    let join = |(line, fields): (String, Vec<String>)| {
        format!("{line}\r\nHost: h\r\n{}\r\nnext", fields.concat()).into_bytes()
    };
    damaged((start_line, fields).prop_map(join))
}

fn limits() -> impl Strategy<Value = Limits> {
    let tight = (0..200usize, 0..8usize, 0..40usize, 0..1000u64).prop_map(
        |(head_bytes, fields, target_bytes, body_bytes)| Limits {
            head_bytes,
            fields,
            target_bytes,
            body_bytes,
        },
    );
    prop_oneof![Just(Limits::default()), tight]
}

/// After every read, a scanner that saw the earlier reads must agree with one that did not.
fn check_split<'a, T: PartialEq + std::fmt::Debug>(
    input: &'a [u8],
    reads: &[usize],
    scan: impl Fn(&mut HeadScanner, &'a [u8]) -> Result<Option<T>, Refusal>,
) {
    let whole = scan(&mut HeadScanner::default(), input);
    let (mut scanner, mut len) = (HeadScanner::default(), 0);
    for read in reads.iter().cycle() {
        len = input.len().min(len + read);
        let got = scan(&mut scanner, &input[..len]);
        assert_eq!(got, scan(&mut HeadScanner::default(), &input[..len]));
        if got != Ok(None) || len == input.len() {
            assert_eq!(got, whole);
            assert_eq!(scan(&mut scanner, input), whole, "the scanner is reusable");
            return;
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_split_of_a_request_gives_the_same_result(
        input in head("(\r\n){0,2}(GET|HEAD|PUT) (http://h)?/[a-z?%é/]{0,20} HTTP/1\\.[01]"),
        limits in limits(),
        reads in read_sizes(),
    ) {
        check_split(&input, &reads, |scanner, input| scanner.request(input, &limits, index()));
    }

    #[test]
    fn any_split_of_a_response_gives_the_same_result(
        input in head("HTTP/1\\.[01] [1-5]0[04]( [A-Za-z ]{0,20})?"),
        limits in limits(),
        reads in read_sizes(),
    ) {
        check_split(&input, &reads, |scanner, input| scanner.response(input, false, &limits));
    }

    #[test]
    fn an_accepted_head_reads_the_same_to_a_naive_parser(input in head("GET /[a-z]{0,9} HTTP/1\\.1")) {
        if let Ok(Some((request, len))) = parse(&input) {
let copy = RequestHeadBuf::new(&request);
prop_assert_eq!(copy.get(), request);
            let mut lines = input[..len].split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
            let words: Vec<_> = lines.next().unwrap().split(|&byte| byte == b' ').collect();
            prop_assert_eq!(&words[..2], [request.method_name.as_bytes(), request.target]);
            for (name, value) in request.fields.iter() {
                let mut halves = lines.next().unwrap().splitn(2, |&byte| byte == b':');
                prop_assert_eq!(halves.next(), Some(name));
                prop_assert_eq!(halves.next().map(<[u8]>::trim_ascii), Some(value));
                prop_assert!(!value.contains(&b'\r'));
            }
            prop_assert!(lines.eq([b"", b""]));
        }
    }
}
