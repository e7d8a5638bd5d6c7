use std::collections::BTreeSet;
use std::fs;

use clap::Parser;

use super::*;

#[derive(Parser)]
struct Flags {
    urls: Vec<String>,
    #[command(flatten)]
    options: Options,
}

fn workload(flags: &[&str], csv: Option<&str>) -> Result<Workload> {
    let Flags { urls, mut options } = Flags::parse_from(["load"].iter().chain(flags));
    let file = tempfile::NamedTempFile::new()?;
    if let Some(csv) = csv {
        fs::write(&file, csv)?;
        options.data_file = Some(file.path().into());
    }
    Workload::new(&urls, &options, 1)
}

fn text(workload: &Workload, number: u64) -> String {
    let mut out = Vec::new();
    workload.write_http1(number, Then::KeepAlive, &mut out);
    String::from_utf8(out).unwrap()
}

#[test]
fn flags_become_a_request() {
    let cases: [(&[&str], &str); 6] = [
        (&["http://a.test"], "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n"),
        (
            &["[::1]:81?q#part"],
            "GET /?q HTTP/1.1\r\nHost: [::1]:81\r\n\r\n",
        ),
        (
            &["https://a:443/é x", "-H", "host: b"],
            "GET /%C3%A9%20x HTTP/1.1\r\nHost: b\r\n\r\n",
        ),
        (
            &["a/{{seq}}", "-H", "N:{{ seq }}"],
            "GET /7 HTTP/1.1\r\nHost: a\r\nN: 7\r\n\r\n",
        ),
        (
            &["a", "-X", "PUT"],
            "PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 0\r\n\r\n",
        ),
        (
            &["a", "--body", "{{{{{{seq}}"],
            "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 3\r\n\r\n{{7",
        ),
    ];
    for (flags, expected) in cases {
        assert_eq!(text(&workload(flags, None).unwrap(), 7), expected);
    }
}

#[test]
fn random_values_cover_their_range_independently() {
    let workload = workload(&["a/{{random:1-3}}/{{random:8-9}}"], None).unwrap();
    let seen: BTreeSet<_> = (0..200)
        .map(|number| text(&workload, number)[5..8].to_owned())
        .collect();
    assert_eq!(
        Vec::from_iter(seen),
        ["1/8", "1/9", "2/8", "2/9", "3/8", "3/9"]
    );
}

#[test]
fn csv_values_stay_text_in_every_place() {
    let flags = [
        "a/{{csv:v}}?q={{csv:v}}",
        "-H",
        "Content-Type: application/json",
        "--body",
    ];
    let csv = Some("v\n\"a/b&\"\"\r\n\"\n");
    let request = text(
        &workload(&[&flags[..], &[r#"["{{csv:v}}"]"#]].concat(), csv).unwrap(),
        0,
    );
    assert!(
        request.starts_with("POST /a/b%26%22%0D%0A?q=a%2Fb%26%22%0D%0A HTTP"),
        "{request}"
    );
    assert!(request.ends_with(r#"["a/b&\"\r\n"]"#), "{request}");
    let whole = text(
        &workload(&[&flags[..], &["{{csv:v}}"]].concat(), csv).unwrap(),
        0,
    );
    assert!(whole.ends_with("\r\n\r\na/b&\"\r\n"), "{whole}");
}

#[test]
fn a_data_file_reads_the_same_however_it_was_saved() {
    for csv in [
        "id,n\n1,x\n2,y\n",
        "\u{feff}id, n\r\n1,x\r\n\r\n \r\n,\r\n\"2\",y",
        "ID;N\n1;x\n2;y\n",
        "id\tn\n1\tx\n2\ty\n",
        "sep=|\r\nid|n\r\n1|x\r\n2|y\r\n",
        "id, n\n1, x\n2, y\n",
        "\nid,n\r1,x\r2,y\r",
    ] {
        let workload = workload(&["a/{{csv:id}}{{csv:n}}"], Some(csv)).unwrap();
        let paths = [0, 1, 2].map(|number| text(&workload, number)[5..7].to_owned());
        assert_eq!(paths, ["1x", "2y", "1x"], "{csv:?}");
    }
}

#[test]
fn mistakes_are_named() {
    let cases: [(&[&str], Option<&str>, &str); 15] = [
        (&["ftp://a"], None, "http or https"),
        (&["a:99999"], None, "not a port"),
        (&["http://me:secret@a"], None, "Authorization"),
        (&["a/1", "b/2"], None, "one server"),
        (&["a/{{sequence}}"], None, "no placeholder"),
        (&["a/{{seq"], None, "never closed"),
        (&["a/{{random:9-1}}"], None, "not a range"),
        (&["a", "-H", "no colon"], None, "not a header"),
        (&["a", "-H", "A: b\r\nC: d"], None, "control character"),
        (&["a/{{csv:id}}"], None, "needs --data-file"),
        (&["a"], Some("id\n1\n"), "no {{csv:COLUMN}} reads it"),
        (&["a/{{csv:id}}"], Some("id\n"), "at least one row"),
        (&["a/{{csv:id}}"], Some("a|id\n1|2\n"), "only [\"a|id\"]"),
        (
            &["a/{{csv:id}}"],
            Some("id,n\n1,2\n3\n"),
            "row 2 has 1 fields",
        ),
        (
            &["a", "-H", "A: {{csv:id}}"],
            Some("id\n1\n\"2\n\"\n"),
            "row 2 of the column",
        ),
    ];
    for (flags, csv, reason) in cases {
        let error = format!("{:#}", workload(flags, csv).err().expect(reason));
        assert!(error.contains(reason), "{error}");
    }
}
