//! Starts either httperf, in a directory that holds the workloads' files.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

const SESSIONS: &str =
    "# two\n/a think=0.01\n\t/b\n  /c method=POST contents=\"x y\\n\"\n/d method=HEAD\n\n/e\n";

pub struct Bench(TempDir);

impl Bench {
    pub fn new() -> Self {
        let bench = Self(tempfile::tempdir().unwrap());
        symlink(
            env!("CARGO_BIN_EXE_highwater-lab"),
            bench.0.path().join("httperf"),
        )
        .unwrap();
        bench.write("uris", "/a\0/missing\0/c\0");
        bench.write("sessions", SESSIONS);
        bench
    }

    pub fn directory(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    /// Ours, through a link named `httperf`.
    pub fn ours(&self, port: u16, flags: &str) -> Command {
        self.aimed(Command::new(self.0.path().join("httperf")), port, flags)
    }

    pub fn debians(&self, port: u16, flags: &str) -> Command {
        // It spins for ever on some inputs.
        let mut command = Command::new("timeout");
        command.args(["--signal=KILL", "30", "httperf"]);
        self.aimed(command, port, flags)
    }

    fn aimed(&self, mut command: Command, port: u16, flags: &str) -> Command {
        command.args(["--server", "127.0.0.1", "--port", &port.to_string()]);
        command
            .args(shlex::split(flags).unwrap())
            .current_dir(self.0.path());
        command
    }
}

pub fn report(mut command: Command) -> String {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
