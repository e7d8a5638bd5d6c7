//! Findings as a user writes them, on figures that do not depend on the machine's speed.

use crate::harness::{Study, server};

const FLOORS: &str = r#"
repeats = 4
warmup = 0
duration = "1m"
timeout = "20s"
rate = 100
parameters = { size = [1000, 4000, 9000] }
quick = { duration = "20ms" }
figures.bytes = { title = "Bytes <b>", unit = "bytes", is = "load.bytes.received / load.outcomes.good" }

[[server]]
name = "floor"
command = "highwater-lab floor --listen {{address}} --driver epoll --body-size {{size}}"

[[finding]]
id = "more"
claim = "A <larger> body | is *larger*."
rules = [
  { name = "Ratio", test = "max(bytes[size=1000|4000]) / bytes[size=1000] > 3", paper = "4×" },
  { name = "Heat", not_measurable = "there is no thermometer", stand_in = "bytes[size=4000]" },
]
charts = [{ y = "bytes", x = "size" }]

[[finding]]
id = "same"
question = "Are they alike?"
where = "floor, size=1000"
rules = [{ name = "Gap", test = "0 < bytes[size=4000] - bytes < 100" }]
"#;

#[test]
fn quick_repeats_what_rules_read_and_the_verdicts_come_from_the_runs() {
    let study = Study::new(FLOORS);
    let record = study.measure("study.toml --quick");
    let runs = ["1000", "4000", "9000"].map(|size| {
        let runs = record.runs.iter();
        runs.filter(|run| run.case.parameters["size"] == size)
            .count()
    });
    assert_eq!(runs, [3, 3, 1]);

    let table = study.read("study-results/findings.md");
    for words in [
        r"| more | A \<larger\> body \| is \*larger\*. |  |  | **holds** |",
        "|  | Ratio | 4× | 3.88×",
        "n=3, with floor rate=100 size=4000 | holds (needs over 3×) |",
        "|  | Heat |  | stand-in: 4.04 kB, n=3 | not measurable: there is no thermometer |",
        "- This is only a first look",
        "| Gap | 3.00 kB",
        "| **no** |",
    ] {
        assert!(table.contains(words), "{words:?} in {table}");
    }
    let chart = study.read("study-results/charts/more.svg");
    assert_eq!(chart.matches(r#"<path class="point"#).count(), 3);
    let page = study.read("study-results/report.html");
    assert!(page.contains("only a first look"));
    assert!(page.contains("Bytes &lt;b&gt;") && !page.contains("<larger>"));

    // An edited rule is judged on the saved runs.
    study.write("study.toml", &FLOORS.replace("> 3", "> 5"));
    let ended = study.run("study.toml --quick --output study-results");
    ended.expect(0, "Runs to make: 0,");
    ended.expect(0, "only a first look");
    assert!(
        ended.stdout.contains("more: does not hold"),
        "{}",
        ended.stdout
    );
}

#[test]
fn a_mistake_in_a_finding_is_named_before_any_run() {
    for (written, instead, words) in [
        ("max(bytes[size=1000|4000])", "bytes", "matches both"),
        ("max(bytes[", "max(byte[", "no figure called byte"),
        ("max(bytes[", "best(bytes[", "neither max() nor min()"),
        ("|4000])", "|400])", "no size called 400"),
        ("floor, size", "flor, size", "no contender called flor"),
        ("floor, size", "floor, sise", "called sise"),
        (
            "floor, size",
            "floor, floor, size",
            "selects the same thing twice",
        ),
        ("paper = \"4×\"", "side = true", "a `side` rule needs"),
        (
            "paper = \"4×\"",
            "stand_in = 'cpu'",
            "goes with `not_measurable`",
        ),
        (
            "\"bytes[size=4000]\"",
            "'1'",
            "in stand_in: it reads no figure",
        ),
        ("\"bytes[size=4000]\"", "'heat'", "no figure called heat"),
        ("> 3", "", "write FORMULA > NUMBER"),
        ("> 3", "/ > 3", "expected a figure or a number"),
        ("> 3", "> three", "is not a number"),
        ("0 < ", "200 < ", "no number lies between"),
        ("x = \"size\"", "x = \"case\"", "has no number"),
        ("question =", "note =", "either a `claim` or a `question`"),
        ("\"same\"", "\"more\"", "two findings are called more"),
        (
            "load.bytes.received",
            "bytes",
            "no built-in figure called bytes",
        ),
        ("load.bytes.", "lode.bytes.", "must begin with load."),
        (".received", ".recieved", "no field recieved in load."),
        (".received", "", "load.bytes is not a number"),
        (
            "{ duration =",
            "{ durration =",
            "no parameter called durration",
        ),
        (
            "{ duration =",
            "{ size = 9000, duration =",
            "with --quick: no run matches",
        ),
        ("repeats = 4", "micro = ['spoon']", "micro: invalid value"),
        ("warmup = 0", "drain = true", "`drain` needs a warmup of 0"),
    ] {
        let study = Study::new(&FLOORS.replacen(written, instead, 1));
        study.run("study.toml --quick").expect(2, words);
        assert!(!study.path("study-quick-results").exists());
    }
    let plain = Study::new(&server("app", "true"));
    plain.run("study.toml --quick").expect(2, "--quick needs");
}

#[test]
fn a_drained_run_counts_the_packets_that_follow_its_window() {
    let settings = "repeats = 1\ndrain = true\nwarmup = 0\nduration = '20ms'\ntimeout = '60s'\n\
        rate = 200\nlink = 'rtt=100ms mtu=536'\nload = '--requests-per-conn 1'\n";
    let floor = "highwater-lab floor --listen {{address}} --driver epoll --body-size 5000 --close";
    let record = Study::new(&(settings.to_owned() + &server("floor", floor))).measure("study.toml");
    let run = &record.runs[0];
    assert_eq!((run.good_replies(), run.goodput().round()), (4, 200.0));
    let link = run.measured.load.as_ref().unwrap().link.as_ref().unwrap();
    assert!(link.counters.server_bytes > 4 * 5000, "{link:?}");
}
