//! However a study ends, it leaves no process and no temporary file.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process_group};

use crate::harness::{APP, BRIEF, LAB, Study, WITHOUT_NAMESPACES, server, wait_until};

/// The `stat` lines of the live processes that descend from the study, known by its `TMPDIR`.
fn processes(study: &Study) -> Vec<String> {
    let mark = format!("TMPDIR={}\0", study.path("tmp").display());
    let stat = |entry: fs::DirEntry| {
        let environment = fs::read(entry.path().join("environ")).ok()?;
        let ours = String::from_utf8_lossy(&environment).contains(&mark);
        fs::read_to_string(entry.path().join("stat"))
            .ok()
            .filter(|_| ours)
    };
    fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(stat)
        .collect()
}

#[test]
fn a_signal_leaves_nothing_behind_and_the_study_resumes() {
    for wrapper in [&[], WITHOUT_NAMESPACES] {
        for signal in [Signal::INT, Signal::KILL] {
            let cases = "[[case]]\nname = 'short'\n\
                [[case]]\nname = 'long'\nduration = '1m'\ncpu_share = '10%'\n";
            let server = server("app", "sh {{config}}") + "config = 'start.sh'";
            let study = Study::new(&format!("{BRIEF}{cases}{server}")).under(wrapper);
            let app = APP.replace("highwater-lab", LAB);
            study.write("start.sh", &format!("(setsid sleep 120 &)\nexec {app}"));

            let mut command = study.command("study.toml");
            command
                .process_group(0)
                .stdout(Stdio::null())
                .stderr(Stdio::null());
            let mut lab = command.spawn().unwrap();
            let is_stopped = |stat: &String| stat.contains(") T ");
            wait_until("a stopped server", || {
                processes(&study).iter().any(is_stopped)
            });
            kill_process_group(Pid::from_child(&lab), signal).unwrap();
            assert!(!lab.wait().unwrap().success());

            wait_until("no process", || processes(&study).is_empty());
            assert_eq!(fs::read_dir(study.path("tmp")).unwrap().count(), 0);
            let ended = study.run("study.toml --dry-run");
            assert!(ended.stdout.contains("to make: 1,"), "{}", ended.stdout);
        }
    }
}
