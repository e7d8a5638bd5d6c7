use proptest::prelude::*;

use super::*;
use crate::results::Outcome;

fn parse(text: &str) -> Result<Scenario> {
    let defaults = Defaults {
        url: &"http://site.test/app".parse()?,
        host: Some("alias.test"),
        headers: Vec::new(),
        expect_status: &["2xx".parse().unwrap()],
        seed: 1,
    };
    Scenario::parse(text, Path::new("s.toml"), &defaults)
}

/// The first line of `steps` is line 4.
fn group(steps: &str) -> Result<Group> {
    let text = format!("[[group]]\nrate = 1\n[[group.step]]\n{steps}");
    Ok(parse(&text)?.groups.remove(0))
}

/// Hands a reply to a run, as the generator does.
fn answer(
    group: &Group,
    visit: &mut Visit,
    run: &mut StepRun,
    status: u16,
    fields: &[(&str, &str)],
    body: &str,
) -> Next {
    visit.prepare(run);
    let step = &group.steps[run.step];
    for (name, value) in fields {
        (run.received).keep_field(step, name.as_bytes(), value.as_bytes());
    }
    run.received.keep_content(step, body.as_bytes());
    let outcome = visit.read_reply(group, run, step.expectation.check().finish(status));
    let outcome = outcome.unwrap_or_else(|failure| failure.outcome);
    visit.next(group, run, outcome)
}

#[test]
fn a_mistake_names_its_line() {
    for (steps, line, reason) in [
        ("path = '/'\nthnk = 1", 5, "unknown field `thnk`"),
        ("path = '/'\nthink = 'soon'", 5, "not a duration"),
        ("path = '/'\nthink = '2s..1s'", 5, "not a range"),
        ("name = 'a'", 3, "has no `path`"),
        ("path = 'http://other/'", 4, "starts with a slash"),
        ("path = '/{{token}}'", 4, "no step of the group captures"),
        (
            "path = '/{{a}}'\ncapture.a = { json = '/a' }",
            4,
            "before every visitor has captured",
        ),
        ("path = '/{{csv:id}}'", 4, "`data`"),
        (
            "path = '/'\n\ncapture.a = { json = 'a' }",
            6,
            "not a JSON pointer",
        ),
        (
            "path = '/'\ncapture.a = { pattern = '(' }",
            5,
            "no regular expression",
        ),
        ("path = '/'\ncapture.a = '/a'", 5, "a table such as"),
        ("path = '/'\nheaders.Host = 'a'", 5, "-H"),
        (
            "path = '/'\nheaders.A = \"b\\r\\nC: d\"",
            5,
            "control character",
        ),
        ("path = '/'\nbody = 'a'\njson = {}", 3, "only one of"),
        ("path = '/'\nexpect-status = 'ok'", 5, "write statuses"),
        (
            "path = '/'\nchoice = [{ path = '/' }]",
            3,
            "beside `choice`",
        ),
        (
            "choice = [\n{ path = '/' },\n{ path = '/', weight = 0 }]",
            6,
            "above 0",
        ),
        (
            "path = '/'\n[[group]]\nstep = [{ path = '/' }]",
            5,
            "has no visitors",
        ),
        (
            "path = '/'\n[[group]]\nusers = 1\nrate = 1\nstep = [{ path = '/' }]",
            7,
            "closed loop",
        ),
        (
            "path = '/'\n[[group]]\nrate = 1\nsource = 'x'\nstep = [{ path = '/' }]",
            7,
            "an address",
        ),
        (
            "path = '/'\n[[group]]\nrate = 1\ndata = 'absent.csv'",
            7,
            "absent.csv",
        ),
        ("path = '/'\njson = '{\"a\":}'", 5, "not JSON"),
        (
            "path = '/'\ncapture.a = { json = '/a' }\n[group.headers]\nA = '{{a}}'",
            7,
            "no step comes after",
        ),
        ("path = '/", 4, "string"),
    ] {
        let error = format!("{:#}", group(steps).err().expect(steps));
        let place = format!("s.toml, line {line}: ");
        assert!(
            error.starts_with(&place) && error.contains(reason),
            "{steps}\n{error}"
        );
    }
    let error = parse("[group]\nrate = 1").err().unwrap().to_string();
    assert!(error.contains("two brackets"), "{error}");
}

#[test]
fn a_captured_value_cannot_change_the_shape_of_json_a_path_or_cookies() {
    let group = group(
        r#"path = '/'
        capture.v = { pattern = 'a=(.*)|b=(.*)' }
        [[group.step]]
        path = '/'
        json = '{"q\"": [{{v}}], "s": "{{v}}"}'
        expect-json = { '/v' = '{{v}}' }
        [[group.step]]
        path = '/{{v}}/x'
        headers.Cookie = 'a={{v}}'"#,
    )
    .unwrap();
    for (value, in_json, is_sent) in [
        ("7", "7", true),
        ("1,2", "\"1,2\"", true),
        ("..", "\"..\"", false),
        ("a; b", "\"a; b\"", false),
    ] {
        let mut visit = Visit::new(&group, 0, None);
        let mut run = visit.begin(&group, 0).ok().unwrap();
        answer(
            &group,
            &mut visit,
            &mut run,
            200,
            &[],
            &format!("b={value}"),
        );
        for (reply, next) in [(in_json, Next::Completed), ("0", Next::Failed)] {
            let mut run = visit.begin(&group, 1).ok().unwrap();
            assert_eq!(
                run.call.body.clone().unwrap(),
                format!(r#"{{"q\"": [{in_json}], "s": "{value}"}}"#)
            );
            assert_eq!(
                answer(
                    &group,
                    &mut visit,
                    &mut run,
                    200,
                    &[],
                    &format!(r#"{{"v": {reply}}}"#)
                ),
                next
            );
        }
        assert_eq!(visit.begin(&group, 2).is_ok(), is_sent, "{value}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_captured_value_stays_text_in_every_place(value in "([a/?#&=%+ \"'\\\\<>é\r\n]|\\{\\{v\\}\\}){1,12}") {
        let group = group(
            "path = '/'\ncapture.v = { json = '/v' }
             [[group.step]]\npath = '/{{v}}?q={{v}}'\njson = { a = '{{v}}' }
             [[group.step]]\npath = '/'\nform = { 'a b' = '{{v}}' }
             [[group.step]]\npath = '/'\nheaders = { Content-Type = 'text/xml' }\nbody = '<a>{{v}}</a>'
             [[group.step]]\npath = '/'\nheaders = { A = 'x{{v}}x' }",
        ).unwrap();
        let mut visit = Visit::new(&group, 0, None);
        let mut run = visit.begin(&group, 0).unwrap();
        let reply = serde_json::json!({ "v": value }).to_string();
        prop_assert_eq!(answer(&group, &mut visit, &mut run, 200, &[], &reply), Next::Completed);
        let [json, form, xml] = [1, 2, 3].map(|step| visit.begin(&group, step).unwrap().call);

        let url = url::Url::parse(&format!("http://a{}", json.target)).unwrap();
        let segments = url.path_segments().unwrap().map(percent_encoding::percent_decode_str);
        prop_assert_eq!(Vec::from_iter(segments.map(|it| it.decode_utf8_lossy())), ["app", &value]);
        prop_assert_eq!(Vec::from_iter(url.query_pairs()), [("q".into(), (&value).into())]);
        let body: serde_json::Value = serde_json::from_slice(&json.body.unwrap()).unwrap();
        prop_assert_eq!(body, serde_json::json!({ "a": value }));
        let form = form.body.unwrap();
        prop_assert_eq!(Vec::from_iter(url::form_urlencoded::parse(&form)), [("a b".into(), (&value).into())]);
        prop_assert_eq!(xml.body.unwrap().iter().filter(|byte| b"<>".contains(byte)).count(), 4);
        match visit.begin(&group, 4) {
            Ok(run) => prop_assert_eq!(run.call.headers[0].1.as_bytes(), format!("x{value}x").into_bytes()),
            Err(failure) => prop_assert!(value.contains(['\r', '\n']) && failure.outcome == Outcome::NotSent),
        }
    }
}

#[test]
fn redirects_are_followed_as_a_browser_does_and_never_leave_the_server() {
    let group = group("path = '/a/b?x'\nform = { k = 'v' }").unwrap();
    for (status, location, expected) in [
        (302, "/c d#part", Some("GET /c%20d")),
        (303, "../c?y=1", Some("GET /app/c?y=1")),
        (307, "?z", Some("POST /app/a/b?z")),
        (308, "http://SITE.test:80/c", Some("POST /c")),
        (301, "//alias.test/c", Some("GET /c")),
        (302, "https://site.test/c", None),
        (302, "//other.test/c", None),
    ] {
        let mut visit = Visit::new(&group, 0, None);
        let mut run = visit.begin(&group, 0).unwrap();
        let next = answer(
            &group,
            &mut visit,
            &mut run,
            status,
            &[("Location", location)],
            "",
        );
        let call = &run.call;
        let request = (next == Next::Redirect).then(|| format!("{} {}", call.method, call.target));
        assert_eq!(request.as_deref(), expected, "{location}");
        assert_eq!(call.body.is_some(), call.method == "POST");
    }
    let mut visit = Visit::new(&group, 0, None);
    let mut run = visit.begin(&group, 0).unwrap();
    let hops = (0..).map(|_| answer(&group, &mut visit, &mut run, 302, &[("location", "/")], ""));
    assert_eq!(hops.take_while(|next| *next == Next::Redirect).count(), 10);
}

#[test]
fn retries_back_off_with_jitter_and_obey_retry_after() {
    let pauses = |retry: &str, number, status, fields: &[_]| {
        let text = format!("[[group]]\nrate = 1\nretry = {retry}\nstep = [{{ path = '/' }}]");
        let group = parse(&text).unwrap().groups.remove(0);
        let mut visit = Visit::new(&group, number, None);
        let mut run = visit.begin(&group, 0).unwrap();
        Vec::from_iter((0..).map_while(|_| {
            match answer(&group, &mut visit, &mut run, status, fields, "") {
                Next::Retry(pause) => Some(pause.as_secs_f64()),
                _ => None,
            }
        }))
    };
    let policy = "{ attempts = 4, backoff = '1s', max-backoff = '3s' }";
    let all: Vec<_> = (0..100)
        .map(|number| pauses(policy, number, 503, &[]))
        .collect();
    assert!(all.iter().all(|pauses| pauses.len() == 3));
    for (retry, limit) in [1.0, 2.0, 3.0].into_iter().enumerate() {
        let shares = || all.iter().map(|pauses| pauses[retry] / limit);
        assert!(shares().all(|share| share < 1.0));
        assert!(shares().any(|share| share < 0.1) && shares().any(|share| share > 0.9));
    }
    let asked = [("Retry-After", "30")];
    assert!((30.0..31.0).contains(&pauses(policy, 0, 429, &asked)[0]));
    let far = [("Retry-After", "Fri, 01 Jan 2100 00:00:00 GMT")];
    assert!(pauses(policy, 0, 503, &far)[0] > 1e6);
    assert!(pauses("{ attempts = 2, retry-after = false }", 0, 429, &asked)[0] < 1.0);
    assert!(pauses(policy, 0, 500, &[]).is_empty());
    assert_eq!(pauses("{ attempts = 2, on = '5xx' }", 0, 500, &[]).len(), 1);
}

#[test]
fn checks_and_captures_decide_whether_a_reply_is_good() {
    let group = group(
        r#"path = '/'
        expect-json = { '/n' = 2, '/state' = 'paid' }
        capture.a = { header = 'X-Next', pattern = 'id=(\d+)' }
        capture.b = { cookie = 'csrf' }
        capture.c = { pattern = 'pa\w+' }
        capture.link = { json = '/link' }
        [[group.step]]
        path = '/{{a}}/{{b}}/{{c}}'
        [[group.step]]
        path = '{{link}}'"#,
    );
    let group = group.unwrap();
    let fields = [
        ("x-next", "no"),
        ("x-next", "id=7"),
        ("set-cookie", "csrf=t"),
    ];
    let body = r#"{"n": 2.0, "state": "paid", "link": "/orders?page=2"}"#;
    let targets = |fields: &[_], body: &str| {
        let mut visit = Visit::new(&group, 0, None);
        let mut run = visit.begin(&group, 0).unwrap();
        (answer(&group, &mut visit, &mut run, 200, fields, body) == Next::Completed).then(|| {
            [1, 2]
                .map(|step| {
                    visit
                        .begin(&group, step)
                        .map_or("-".into(), |run| run.call.target)
                })
                .join(" ")
        })
    };
    assert_eq!(
        targets(&fields, body).unwrap(),
        "/app/7/t/paid /orders?page=2"
    );
    let elsewhere = body.replace("/orders", "http://other.test/");
    assert_eq!(targets(&fields, &elsewhere).unwrap(), "/app/7/t/paid -");
    assert_eq!(targets(&fields[..2], body), None);
    assert_eq!(targets(&fields, &body.replace("2.0", "3")), None);
    assert_eq!(targets(&fields, "<html>"), None);
}

#[test]
fn choices_follow_their_weights() {
    let group =
        group("repeat = 2\nchoice = [{ path = '/a', weight = 9 }, { path = '/b', parallel = 11 }]");
    let group = group.unwrap();
    let chosen = (0..5000).map(|number| Visit::new(&group, number, None).choose(&group.stages[0]));
    assert!((400..600).contains(&chosen.sum::<usize>()));
    assert_eq!(group.requests_per_visit(), 4.0);
}
