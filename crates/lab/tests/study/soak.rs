//! `study soak` against Highwater, and against servers that deserve to fail it.

use highwater_lab::results::study::Run;

use crate::harness::{Study, server};

const CONFIG: &str = include_str!("../../../../studies/soak/highwater.toml");

const BRIEF_SOAK: &str = "
repeats = 1
rate = 60
warmup = 0
duration = '1s'
files.'cert.pem'.certificate = 'ecdsa-p256'
parameters = { driver = 'epoll', patience = '1s', file_cache = false }
";
const CASE: &str = "[[case]]\nname = 'soak'\nsoak = true\n";

/// Runs the server on copies of the files, each with one byte changed, and takes memory and a
/// descriptor at the first reload. It listens meanwhile, since the files come only then.
const SABOTEUR: &str = r#"
import glob, os, signal, socket, subprocess, sys, time
config, root, spoilt, port = sys.argv[1:]
with socket.create_server(("127.0.0.1", int(port))):
    while len(paths := glob.glob(root + "/soak-*")) < 24:
        time.sleep(0.01)
for path in paths:
    body = bytearray(open(path, "rb").read())
    body[50] = ord("Z")
    open(os.path.join(spoilt, os.path.basename(path)), "wb").write(body)
def reload(*_):
    if not hoard:
        hoard.extend([os.dup(1), b"x" * (32 << 20)])
    server.send_signal(signal.SIGHUP)
hoard = []
signal.signal(signal.SIGHUP, reload)
server = subprocess.Popen([os.environ["SERVER"], "run", config])
server.wait()
"#;

fn soak_of(command: &str, config: &str) -> Study {
    let highwater = std::path::Path::new(crate::harness::LAB).with_file_name("highwater");
    let more = format!("config = 'server.toml'\nenv.SERVER = {highwater:?}\n");
    let study = Study::new(&[BRIEF_SOAK, CASE, &server("it", command), &more].concat());
    study.write("server.toml", config);
    study
}

#[test]
fn highwater_passes_on_both_drivers_with_every_kind_of_trouble() {
    let soak = |driver: &str| {
        let study = Study::new("");
        let ended = study.run(&format!(
            "soak --smoke --only {driver} --output study-results"
        ));
        ended.expect(0, &format!("{driver}: soak passed"));
        assert!(
            ended.stdout.contains(", 0 wrong replies"),
            "{}",
            ended.stdout
        );
        assert!(
            study
                .read("study-results/report.html")
                .contains("soak passed")
        );
        let [Run { measured, .. }] = &study.record().runs[..] else {
            panic!("{}", ended.stderr);
        };
        let (soaked, counters) = (measured.soak.as_ref().unwrap(), measured.counters.as_ref());
        let (seen, done) = (&soaked.seen, soaked.done);
        assert_eq!(counters.unwrap()["driver"], driver);
        assert_eq!(counters.unwrap()["panics"], 0);
        assert!(seen.clients_closed + seen.clients_reset + seen.clients_silent > 0);
        assert!(done.files_replaced * done.backends_killed * done.reloads > 0);
        assert!(measured.load.as_ref().unwrap().link.is_some());
    };
    std::thread::scope(|scope| {
        for driver in ["uring", "epoll"] {
            scope.spawn(move || soak(driver));
        }
    });
}

#[test]
fn a_wrong_byte_a_descriptor_and_memory_each_fail_it_and_the_failure_is_kept() {
    let config = CONFIG.replace("files = \"{{root}}\"", "files = \"{{work}}\"");
    let study = soak_of(
        "python3 saboteur.py {{config}} {{root}} {{work}} {{port}}",
        &config,
    );
    study.write("saboteur.py", SABOTEUR);
    for _ in 0..2 {
        let ended = study.run("study.toml --set timeout=6s");
        ended.expect(1, "it: soak failed: wrong replies: ");
        ended.expect(1, "; descriptors grew from ");
        ended.expect(1, "; memory grew from ");
        assert!(ended.stdout.contains("byte 50 of "), "{}", ended.stdout);
    }
    let load = study.record().runs.remove(0).measured.load.unwrap();
    for row in &load.urls {
        let is_spoilt = !row.url.starts_with("proxy");
        if row.url != "file, a range" {
            assert_eq!(row.outcomes.wrong_body > 0, is_spoilt, "{}", row.url);
        }
    }
}

#[test]
fn a_server_that_dies_fails_it_until_the_soak_is_redone() {
    let script = "[ -e healed ] && exec \"$SERVER\" run \"$0\"; \"$SERVER\" run \"$0\"; true";
    let study = soak_of(&format!("sh -c '{script}' {{{{config}}}}"), CONFIG);
    for flags in ["", "", "-d 2s"] {
        let ended = study.run(&format!("study.toml {flags}"));
        ended.expect(1, "the server ended in the middle of the run");
        assert!(!ended.stderr.contains("passed"), "{}", ended.stderr);
        assert!(
            study
                .read("study-results/report.html")
                .contains("ended in the middle")
        );
        study.write("healed", "");
    }
    let ended = study.run("study.toml --redo --set timeout=30s");
    ended.expect(0, "it: soak passed");
    assert!(
        !study
            .read("study-results/report.html")
            .contains("ended in the middle")
    );
}

#[test]
fn what_a_soak_would_ignore_is_refused() {
    let it = server("it", "highwater run {{config}}") + "config = 'server.toml'\n";
    for (top, config, flags, words) in [
        ("load = '-c 1'\n", CONFIG, "", "brings its own clients"),
        ("", CONFIG, "--set rate=max", "needs a `rate`"),
        ("", CONFIG, "--set rate=2x", "needs a `rate`"),
        ("", "", "", "answers /reload with {{reload}}"),
    ] {
        let study = Study::new(&[top, BRIEF_SOAK, CASE, &it].concat());
        study.write("server.toml", config);
        let ended = study.run(&format!("study.toml --dry-run {flags}"));
        ended.expect(2, words);
    }
}
