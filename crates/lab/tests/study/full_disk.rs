//! `load`, `sweep` and `study` on a disk that is full: a small tmpfs, in a namespace of their own.

use std::fs;
use std::process::Command;

use highwater_lab::results::RunResult;
use highwater_lab::results::sweep;

use crate::harness::{APP, BRIEF, LAB, Study, server};

/// Runs a script in `disk/`, which it can `fill`. What it leaves there is copied to `left/`.
/// `$URL` is a server's.
fn on_a_small_disk(study: &Study, script: &str) -> String {
    let script = format!(
        "lab() {{ '{LAB}' \"$@\"; echo \"status $?\"; }}
        fill() {{ cat /dev/zero > filler 2> /dev/null; }}
        mkdir disk && mount -t tmpfs -o size=1m none disk && cd disk || exit
        mkfifo ../announced
        '{LAB}' backend --listen 127.0.0.1:0 --service-time 0 > /dev/null 2> ../announced &
        exec 3< ../announced
        read -r line <&3
        URL=$(echo \"$line\" | grep -o '127.0.0.1:[0-9]*' | sed 's,^,http://,')
        {script}
        kill $!
        rm -f filler
        cp -r . ../left"
    );
    let mut shell = Command::new("unshare");
    shell.args(["--map-root-user", "--mount", "sh", "-c"]);
    shell.arg(format!("exec 2>&1\n{script}"));
    shell.current_dir(study.path(""));
    let output = shell.env("TMPDIR", study.path("tmp")).output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}

/// The text of the file in which the lab says that it put a result.
#[track_caller]
fn set_aside(output: &str) -> String {
    let said = output.split_once("No space left on device (os error 28); the result is in ");
    let (path, _) = said.expect(output).1.split_once(" instead").unwrap();
    assert!(output.contains(" instead\nstatus 1\n"), "{output}");
    fs::read_to_string(path).unwrap()
}

#[test]
fn a_load_keeps_the_earlier_files_and_its_own_result() {
    let study = Study::new("");
    let output = on_a_small_disk(
        &study,
        "echo earlier | tee run.json > run.csv; fill
        lab load $URL -R 100 -d 100ms -T 20s --quiet --json run.json --csv run.csv",
    );
    let result = RunResult::from_json(&set_aside(&output)).unwrap();
    assert!(result.outcomes.good > 0);
    assert!(output.contains("p99"), "{output}");
    assert_eq!(study.read("left/run.json"), "earlier\n");
    assert_eq!(study.read("left/run.csv"), "earlier\n");
    assert_eq!(fs::read_dir(study.path("left")).unwrap().count(), 2);
}

#[test]
fn a_sweep_keeps_its_steps_whether_its_files_or_its_log_are_on_it() {
    let study = Study::new("");
    let sweep = "lab sweep $URL --rates 100,200 -d 100ms --warmup 0 --settle 0 -T 20s";
    let output = on_a_small_disk(
        &study,
        &format!(
            "echo earlier | tee a.json > a.html; fill
            {sweep} -o a.html
            {sweep} -o ../b.html 2> log"
        ),
    );
    let steps = |text: &str| sweep::SweepResult::from_json(text).unwrap().runs.len();
    assert_eq!(steps(&set_aside(&output)), 1);
    assert_eq!(study.read("left/a.json"), "earlier\n");
    assert_eq!(study.read("left/a.html"), "earlier\n");
    assert_eq!(steps(&study.read("b.json")), 2);
    assert!(output.ends_with("status 0\n"), "{output}");
}

#[test]
fn a_study_shows_what_it_cannot_save_and_resumes_from_either_file() {
    let study = Study::new(&(BRIEF.to_owned() + &server("app", APP)));
    let output = on_a_small_disk(
        &study,
        "lab study ../study.toml > /dev/null; fill
        lab study ../study.toml --repeats 3",
    );
    let rescued = set_aside(&output);
    assert!(output.contains("CPU us/reply"), "{output}");
    let saved = |dir| study.run(&format!("study.toml --dry-run -o {dir}")).stdout;
    assert!(saved("left/study-results").contains("Saved already: 1."));
    assert!(
        study
            .read("left/study-results/report.html")
            .contains("</html>")
    );

    study.write("left/study-results/results.json", &rescued);
    let resumed = study.run("study.toml --repeats 3 -o left/study-results");
    resumed.expect(0, "Saved already: 2.");
}
