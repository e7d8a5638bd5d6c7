//! Holds a program to the names and files of this directory. Several test suites include it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde_json::Value;

/// Fails unless `names/LIST.txt` has exactly these lines. `scripts/record-names` adds to a list,
/// and only an edit takes from it.
#[track_caller]
pub fn names(list: &str, found: impl IntoIterator<Item = String>) {
    let path = directory().join(format!("names/{list}.txt"));
    let text = fs::read_to_string(&path).unwrap();
    let listed: BTreeSet<String> = text.lines().map(String::from).collect();
    let found: BTreeSet<String> = found.into_iter().collect();
    let gone: Vec<_> = listed.difference(&found).collect();
    let mut new: Vec<_> = found.difference(&listed).collect();
    if env::var_os("RECORD_NAMES").is_some() {
        let lines = listed.union(&found).map(|name| name.clone() + "\n");
        fs::write(path, lines.collect::<String>()).unwrap();
        new.clear();
    }
    assert!(
        gone.is_empty(),
        "compat/names/{list}.txt promises these, and they are gone: {gone:#?}"
    );
    assert!(
        new.is_empty(),
        "these are new, and scripts/record-names will promise them: {new:#?}"
    );
}

/// The files of every release whose names begin with `start`.
pub fn files(start: &str) -> Vec<PathBuf> {
    let entries = |path: &Path| fs::read_dir(path).unwrap().map(|it| it.unwrap().path());
    let name = |path: &Path| path.file_name().unwrap().to_str().unwrap().to_owned();
    let releases = entries(&directory()).filter(|path| name(path).starts_with(char::is_numeric));
    let all = releases.flat_map(|release| entries(&release).collect::<Vec<_>>());
    let files: Vec<_> = all.filter(|path| name(path).starts_with(start)).collect();
    assert!(!files.is_empty(), "no release has a {start} file");
    files
}

/// Every value that holds no other, under a path such as `runs.0.rate`.
pub fn leaves(value: &Value) -> Vec<(String, &Value)> {
    let parts: Vec<(String, &Value)> = match value {
        Value::Object(members) => members.iter().map(|(k, v)| (k.clone(), v)).collect(),
        Value::Array(items) => (0..).map(|at: u32| at.to_string()).zip(items).collect(),
        _ => return vec![(String::new(), value)],
    };
    let mut all = Vec::new();
    for (key, part) in parts {
        for (rest, leaf) in leaves(part) {
            all.push((format!("{key}.{rest}").trim_end_matches('.').into(), leaf));
        }
    }
    all
}

/// Each subcommand, and each of its flags, short forms, listed values and variables, from the help.
pub fn flags(program: &str) -> Vec<String> {
    let mut all = Vec::new();
    for command in [String::new()].into_iter().chain(subcommands(program)) {
        let help = help(program, &command);
        let mut flag = "";
        for line in help.lines().map(str::trim) {
            let forms = line.split("  ").next().unwrap().split(", ");
            let forms = forms.take_while(|form| form.starts_with('-'));
            let forms = Vec::from_iter(forms.map(|form| form.split([' ', '[']).next().unwrap()));
            if let Some(long) = forms.last() {
                flag = long;
                all.push(format!("{command} {long}"));
                all.push(format!("{command} {}", forms.join(" is ")));
            } else if line.starts_with(['<', '[']) && line.contains("  ") {
                flag = line.split(['<', '>', '[', ']']).nth(1).unwrap();
            }
            for opening in ["[possible values: ", "[env: "] {
                let list = line.split(opening).skip(1);
                let words =
                    list.flat_map(|rest| rest.split([']', '=']).next().unwrap().split(", "));
                all.extend(words.map(|word| format!("{command} {flag} {word}")));
            }
        }
        all.push(command);
    }
    let all = all.iter().map(|name| name.trim().to_owned());
    all.filter(|name| !name.is_empty()).collect()
}

/// Expects a man page for each subcommand, and completions that offer `line`'s last word as
/// `offers`, and nothing that is hidden.
pub fn check_manuals(program: &str, line: &str, offers: &str) {
    let share = tempfile::tempdir().unwrap();
    let status = Command::new(program)
        .arg("manuals")
        .arg(share.path())
        .status();
    assert!(status.unwrap().success());
    let read = |path: String| fs::read_to_string(share.path().join(&path)).expect(&path);
    let name = program.rsplit('/').next().unwrap();
    let bash = format!("bash-completion/completions/{name}.bash");
    let scripts = [
        read(bash.clone()),
        read(format!("zsh/site-functions/_{name}")),
        read(format!("fish/vendor_completions.d/{name}.fish")),
    ];
    assert!(scripts.iter().all(|script| !script.contains("manuals")));
    for promised in flags(program) {
        if let [command, flag] = promised.split(' ').collect::<Vec<_>>()[..] {
            let page = read(format!("man/man1/{name}-{command}.1")).replace("\\-", "-");
            assert!(page.contains(flag), "the man page lacks {promised}");
            // httperf's flags have a parser of their own.
            let is_in = |script: &String| script.contains(flag.trim_start_matches('-'));
            assert!(
                command == "httperf" || scripts.iter().all(is_in),
                "{promised}"
            );
        }
    }
    let complete = format!(
        "source {bash}; COMP_WORDS=({name} {line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
         [[ $(complete -p {name}) =~ -F\\ ([^ ]+) ]]
         ${{BASH_REMATCH[1]}} {name} ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[*]}}"
    );
    let mut shell = Command::new("bash");
    let output = shell.args(["-c", &complete]).current_dir(&share).output();
    let output = output.unwrap();
    let offered = String::from_utf8_lossy(&output.stdout);
    assert_eq!(offered.trim(), offers, "{output:?}");
}

fn directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../compat")
}

fn subcommands(program: &str) -> Vec<String> {
    let help = help(program, "");
    let lines = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = lines.map_while(|line| line.split_whitespace().next());
    let names = names.filter(|name| *name != "help");
    names.map(String::from).collect()
}

/// With one line for each flag.
fn help(program: &str, subcommand: &str) -> String {
    let mut command = Command::new(program);
    command.args(subcommand.split_whitespace()).arg("-h");
    let output = command.env_clear().env("COLUMNS", "9999").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}
