//! `--scenario`: against a real application under gunicorn, nginx, and scripted servers.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Barrier, Mutex};

use highwater_lab::results::RunResult;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::harness::{OK, Scripted, assert_all_good, command, lab, load, result_of, text_of};
use crate::nginx::Nginx;

const BUSY: &str = "HTTP/1.1 503 Busy\r\nContent-Length: 0\r\n\r\n";

/// A directory that holds `scenario.toml`.
struct Saved(TempDir);

impl Saved {
    fn new(text: &str) -> Self {
        let saved = Self(TempDir::new().unwrap());
        saved.add("scenario.toml", text);
        saved
    }

    fn add(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    fn flags(&self, url: &str, more: &str) -> String {
        format!("{url} --scenario {} {more}", self.path("scenario.toml"))
    }
}

/// Runs a scenario, and checks that its groups and steps add up to the whole.
fn run(url: &str, text: &str, more: &str) -> RunResult {
    let result = load(&Saved::new(text).flags(url, more));
    let steps = result.groups.iter().flat_map(|group| &group.steps);
    let by_group = result.groups.iter().map(|group| group.outcomes.total());
    assert_eq!(
        steps.map(|step| step.outcomes.total()).sum::<u64>(),
        result.scheduled
    );
    assert_eq!(by_group.sum::<u64>(), result.scheduled);
    result
}

struct Gunicorn(Child);

impl Gunicorn {
    /// Also gives its URL.
    fn start(saved: &Saved) -> (Self, String) {
        saved.add("shop.py", include_str!("shop.py"));
        let mut command = Command::new("/usr/bin/python3");
        command.args("-m gunicorn -b 127.0.0.1:0 -w 2 shop".split(' '));
        let started = command.current_dir(&saved.0).stderr(Stdio::piped()).spawn();
        let mut gunicorn = Self(started.unwrap());
        let mut words = BufReader::new(gunicorn.0.stderr.as_mut().unwrap()).split(b' ');
        let url = words.find(|word| word.as_ref().unwrap().starts_with(b"http://"));
        let url = String::from_utf8(url.expect("gunicorn does not start").unwrap());
        (gunicorn, url.unwrap())
    }
}

impl Drop for Gunicorn {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.0), Signal::INT);
        let _ = self.0.wait();
    }
}

#[test]
fn shoppers_log_in_to_gunicorn_and_order_with_their_token_and_cookie() {
    let manual = include_str!("../../../../docs/lab/scenarios.md");
    let example = manual
        .split("```")
        .nth(1)
        .unwrap()
        .trim_start_matches("toml");
    let saved = Saved::new(
        &example
            .replace("rate = 20 ", "burst = 3 ")
            .replace("1s..3s", "1ms..3ms"),
    );
    saved.add(
        "users.csv",
        "\u{feff}user;password;item\r\nann;ann & co;\"12\"\" pizza\"\r\nbob;bob & co;café\\\r\ncy;wrong;tea\r\n",
    );
    let (_gunicorn, url) = Gunicorn::start(&saved);
    let run = |required: &str| {
        let more = format!("-d 10m -T 60s --json - --require '{required}'");
        command(&saved.flags(&url, &more)).output().unwrap()
    };

    let output = run("order:p99<60s");
    assert!(output.status.success(), "{}", text_of(&output));
    let orders = fs::read_to_string(saved.path("orders.log")).unwrap();
    assert_eq!(
        BTreeSet::from_iter(orders.lines()),
        ["ann 12\" pizza", "bob café\\"].into()
    );
    let result = result_of(&output);
    let (shoppers, [login, order]) = (&result.groups[0], &result.groups[0].steps[..]) else {
        panic!("{:?}", result.groups);
    };
    assert_eq!((shoppers.visits.completed, shoppers.visits.started), (2, 3));
    assert_eq!((login.outcomes.good, login.outcomes.status[&403]), (4, 1));
    assert_eq!((order.runs.completed, order.outcomes.total()), (2, 2));

    for (required, status, said) in [
        ("shoppers/order:p99<1us", 1, "NOT met"),
        ("shoppers:total-p99<1ms", 1, "NOT met"),
        ("login:errors=0", 1, "NOT met: 1"),
        ("shoppers:completed>66%", 0, "met: 66.7%"),
        ("oder:errors=0", 2, "shoppers/login, shoppers/order"),
    ] {
        let output = run(required);
        let text = text_of(&output);
        assert!(
            output.status.code() == Some(status) && text.contains(said),
            "{text}"
        );
    }
}

#[test]
fn attempts_and_outcomes_are_counted_apart() {
    let seen = Mutex::new(BTreeMap::new());
    let server = Scripted::start(move |client| {
        while let Some(request) = client.request() {
            let mut seen = seen.lock().unwrap();
            let count = seen.entry(request.clone()).and_modify(|count| *count += 1);
            match (*count.or_insert(1), request.contains("/flaky")) {
                (1, true) => return,
                (3, true) => client.send(OK),
                _ => client.send(BUSY),
            };
        }
    });
    let text = "[[group]]\nburst = 5\nretry = { attempts = 3, backoff = '1ms' }
        step = [{ path = '/flaky/{{seq}}' }, { path = '/down' }, { path = '/never' }]";
    let result = run(&server.url(), text, "-d 10m -t 2");
    let group = &result.groups[0];
    let steps = group.steps.iter();
    let figures = steps.map(|it| {
        [
            it.outcomes.total(),
            it.retries,
            it.runs.started,
            it.runs.completed,
        ]
    });
    assert_eq!(
        Vec::from_iter(figures),
        [[15, 10, 5, 5], [15, 10, 5, 0], [0; 4]]
    );
    assert_eq!((group.retries, group.outcomes.reset), (20, 5));
    assert_eq!((result.sessions.started, result.sessions.completed), (5, 0));
}

#[test]
fn a_visit_that_is_told_to_retry_after_the_run_has_failed() {
    let server =
        Scripted::answering("HTTP/1.1 503 Busy\r\nRetry-After: 3600\r\nContent-Length: 0\r\n\r\n");
    for (visitors, flags) in [("burst = 2", "-d 10m"), ("users = 2", "-d 500ms")] {
        let text = format!(
            "[[group]]\n{visitors}\nretry.attempts = 2\nstep = [{{ path = '/' }}]
            [[group]]\nburst = 1\nstep = [{{ path = '/', expect-status = 503 }}]"
        );
        let group = &run(&server.url(), &text, flags).groups[0];
        let visits = &group.visits;
        assert_eq!(
            [visits.started, visits.completed, group.unfinished_visits],
            [2, 0, 0]
        );
    }
}

#[test]
fn groups_have_their_own_protocols_connections_and_addresses() {
    let nginx = Nginx::start_with_http2("");
    let group = |name: &str, keys: &str| {
        let path = format!("path = '/ok?{name}'");
        format!(
            "[[group]]\nname = '{name}'\nburst = 4\n{keys}\nstep = [{{ {path} }}, {{ {path}, parallel = 9 }}]\n"
        )
    };
    let groups = [
        (
            "browser",
            "protocol = 'http2'\nsource = 'per-visitor'",
            "HTTP/2.0",
            4,
            4,
        ),
        ("old", "source = 'per-visitor'", "HTTP/1.1", 24, 4),
        (
            "balancer",
            "protocol = 'http2'\nconnections = 'pool'",
            "HTTP/2.0",
            1,
            1,
        ),
        (
            "fixed",
            "connections = 3\nsource = '127.9.0.0/30'",
            "HTTP/1.1",
            3,
            2,
        ),
        (
            "curl",
            "connections = 'per-request'\nsource = '127.0.0.9'",
            "HTTP/1.1",
            40,
            1,
        ),
    ];
    let text: String = groups.iter().map(|it| group(it.0, it.1)).collect();
    let url = format!("https://127.0.0.1:{}/", nginx.tls_port);
    let result = run(&url, &text, "-k -d 10m");
    assert_all_good(&result, 200);
    let (log, mut all_clients) = (nginx.into_log(), BTreeSet::new());
    for ((name, _, protocol, connections, clients), group) in groups.iter().zip(&result.groups) {
        let lines = || log.iter().filter(|line| line.uri.ends_with(name));
        assert!(lines().all(|line| line.protocol == *protocol), "{name}");
        let addresses = BTreeSet::from_iter(lines().map(|line| &line.client));
        assert_eq!(
            (group.connections.established, addresses.len()),
            (*connections, *clients),
            "{name}"
        );
        all_clients.extend(addresses);
    }
    assert_eq!(all_clients.len(), 12);
}

#[test]
fn shards_share_the_visits_and_rows_and_merge_judges_a_step() {
    let server = Scripted::answering(OK);
    let text = "[[group]]\nburst = 6\ndata = 'rows.csv'\nconnections = 'pool'
        forwarded-for = 'per-visitor'\nstep = [{ name = 'get', path = '/{{csv:id}}' }]";
    let saved = Saved::new(text);
    saved.add("rows.csv", "id\na\nb\nc\nd\ne\nf\n");
    let shard = |index| {
        let json = saved.path(&format!("{index}.json"));
        let more =
            format!("-d 10m -T 30s -t 2 --shard {index}/2 --json {json} -H 'A: {{{{csv:id}}}}'");
        assert!(
            command(&saved.flags(&server.url(), &more))
                .output()
                .unwrap()
                .status
                .success()
        );
        json
    };
    let merge = format!(
        "merge {} {} --require get:completed=6 --json -",
        shard(0),
        shard(1)
    );
    let output = lab(&merge).output().unwrap();
    assert!(output.status.success(), "{}", text_of(&output));
    assert_eq!(result_of(&output).groups[0].visits.latency.count(), 6);
    let requests = server.requests().concat();
    for (number, id) in (1..).zip('a'..='f') {
        let expected = format!("a: {id}\r\nx-forwarded-for: 100.64.0.{number}\r\n");
        assert_eq!(requests.matches(&expected).count(), 1, "{requests}");
    }

    saved.add("scenario.toml", &text.replace("6", "8"));
    shard(1);
    assert!(text_of(&lab(&merge).output().unwrap()).contains("their scenarios differ"));
}

#[test]
fn a_rate_scales_the_open_groups_to_that_many_requests() {
    let server = Scripted::answering(OK);
    let text = "[[group]]\nrate = 1\nstep = [{ path = '/', parallel = 4 }]
        [[group]]\nrate = 6\nconnections = 'pool'\nstep = [{ path = '/' }]";
    let result = run(&server.url(), text, "-R 100 -d 500ms");
    assert_all_good(&result, 50);
    assert_eq!(result.groups[0].visits.completed, 5);
    assert!((result.target_rate.unwrap() - 100.0).abs() < 1e-6);
}

#[test]
fn users_keep_their_connections_and_a_spike_adds_more() {
    // Nobody gets a reply until all five users have asked.
    let all_there = Arc::new(Barrier::new(5));
    let server = Scripted::start(move |client| {
        client.request();
        all_there.wait();
        client.send(OK);
        client.answer_all(OK);
    });
    let text = "[[group]]\nusers = 2\nspike = '5@10ms+1h'
        step = [{ path = '/{{seq}}', think = '1ms' }, { path = '/last', think = '1h' }]";
    let result = run(&server.url(), text, "-d 2s -t 2");
    let group = &result.groups[0];
    assert_eq!(
        (group.connections.established, result.target_rate),
        (5, None)
    );
    assert_eq!(group.visits.completed + group.unfinished_visits, 5);
    assert_eq!(group.steps[0].outcomes.good, 5);
}

#[test]
fn a_visit_that_outlasts_the_window_is_unfinished_and_a_closed_loop_does_not_think() {
    let server = Scripted::answering(OK);
    let text = "[[group]]\nrate = 10\nstep = [{ path = '/', think = '1h' }, { path = '/' }]";
    let result = run(&server.url(), text, "-d 300ms");
    assert_all_good(&result, 3);
    assert_eq!(
        (result.groups[0].unfinished_visits, result.sessions.started),
        (3, 0)
    );
    assert!(
        run(&server.url(), text, "--closed-loop -c 2 -d 1s")
            .sessions
            .completed
            > 0
    );
}

#[test]
fn flags_that_cannot_apply_to_a_scenario_are_refused() {
    let server = Scripted::answering(OK);
    let saved =
        Saved::new("[[group]]\nusers = 1\ndata = 'a.csv'\nstep = [{ path = '/{{csv:a}}' }]");
    saved.add("a.csv", "a\n1\n");
    for (more, reason) in [
        ("-X PUT", "cannot be used with"),
        ("--burst 5", "cannot be used with"),
        ("--mean-size 1KB", "is for the workloads"),
        ("-R 5", "the scenario has none"),
        ("--arrivals poisson", "needs a group with a rate"),
        (&format!("--csv {}", saved.path("a.csv")), "is an input"),
    ] {
        let output = command(&saved.flags(&server.url(), more)).output().unwrap();
        let said = text_of(&output);
        assert!(
            output.status.code() == Some(2) && said.contains(reason),
            "{said}"
        );
    }
    assert!(server.requests().is_empty());
}
