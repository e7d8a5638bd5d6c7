//! A directory with a study file in it, and the lab run there.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use highwater_lab::results::study::StudyResult;
use tempfile::TempDir;

pub const LAB: &str = env!("CARGO_BIN_EXE_highwater-lab");

/// Settings for runs that are as short as they can be.
pub const BRIEF: &str = "repeats = 1\nwarmup = 0\nduration = '200ms'\ntimeout = '20s'\n";

/// A server that answers at once.
pub const APP: &str = "highwater-lab backend --listen {{address}} --service-time 0";

/// Runs what follows it where no further user namespace can be made.
pub const WITHOUT_NAMESPACES: &[&str] = &[
    "unshare",
    "--map-root-user",
    "sh",
    "-c",
    "echo 0 > /proc/sys/user/max_user_namespaces && exec \"$@\"",
    "sh",
];

pub struct Study {
    dir: TempDir,
    wrapper: &'static [&'static str],
}

pub struct Ended {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Study {
    /// `text` becomes `study.toml`.
    pub fn new(text: &str) -> Self {
        let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let study = Self { dir, wrapper: &[] };
        fs::create_dir(study.path("tmp")).unwrap();
        study.write("study.toml", text);
        study
    }

    pub fn under(self, wrapper: &'static [&'static str]) -> Self {
        Self { wrapper, ..self }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn command(&self, arguments: &str) -> Command {
        let words = [self.wrapper, &[LAB, "study"]].concat();
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).args(arguments.split_whitespace());
        command.current_dir(self.dir.path()).stdin(Stdio::null());
        command.env("TMPDIR", self.path("tmp"));
        command
    }

    pub fn run(&self, arguments: &str) -> Ended {
        let output = self.command(arguments).output().unwrap();
        Ended {
            status: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    /// Runs a study that has to succeed, and gives what it saved.
    pub fn measure(&self, arguments: &str) -> StudyResult {
        let ended = self.run(&format!("{arguments} --output study-results"));
        assert_eq!(ended.status, Some(0), "{}", ended.stderr);
        self.record()
    }

    pub fn record(&self) -> StudyResult {
        StudyResult::read(&self.path("study-results/results.json")).unwrap()
    }
}

impl Ended {
    #[track_caller]
    pub fn expect(&self, status: i32, words: &str) {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        assert!(self.stderr.contains(words), "{words:?} in {}", self.stderr);
    }
}

pub fn server(name: &str, command: &str) -> String {
    format!("[[server]]\nname = '{name}'\ncommand = '''{command}'''\n")
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "never: {what}");
        sleep(Duration::from_millis(3));
    }
}
