//! The manual's links resolve, and its commands, studies and scenarios are valid. The server's
//! `config` suite checks its configurations.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use regex::Regex;

use crate::harness::{LAB, Study};

static FENCED_BLOCK: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?ms)^```(\w*)\n(.*?)^```").unwrap());

#[test]
fn every_relative_link_resolves() {
    let link = Regex::new(r"\]\(([^)\s]+)\)").unwrap();
    let mut broken = Vec::new();
    for page in pages() {
        let text = prose(&page);
        for found in link.captures_iter(&text) {
            if !found[1].contains("://") && !resolves(&page, &found[1]) {
                broken.push(format!("{}: {}", page.display(), &found[1]));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

/// A built-in study gets a dry run. Any other command gets `--help` last, which has the flags
/// before it parsed, and runs nothing.
#[test]
fn every_command_is_accepted() {
    let study = Study::new("");
    let mut count = 0;
    for page in pages() {
        let script = blocks(&page, "sh").concat() + blocks(&page, "console").concat().as_str();
        for words in commands(&script) {
            let is_built_in = words[1] == "study"
                && !words.iter().any(|word| {
                    word.ends_with(".toml") || word == "--list" || word == "--baseline"
                });
            let mut arguments = words[1..].to_vec();
            let last = if is_built_in { "--dry-run" } else { "--help" };
            arguments.push(last.to_owned());
            expect_success(&study, &page, &words[0], &arguments);
            count += 1;
        }
    }
    assert!(count >= 50, "only {count} commands were found");
}

/// A fragment of a study only has to be TOML.
#[test]
fn every_study_and_scenario_is_valid() {
    let pages = pages().into_iter();
    for page in pages.filter(|page| page.parent().unwrap().ends_with("docs/lab")) {
        for text in blocks(&page, "toml") {
            let parsed = text.parse::<toml::Table>();
            let table = parsed.unwrap_or_else(|error| panic!("{}: {error}", page.display()));
            let arguments = if table.contains_key("group") {
                "load http://[::1]/ --scenario study.toml --emit kubernetes --shards 1 --image a"
            } else if table.contains_key("server") && table.len() > 1 {
                "study study.toml --dry-run"
            } else {
                continue;
            };
            let study = Study::new(&text);
            study.write("users.csv", "user,password,item\nann,secret,tea\n");
            study.write("before.conf", "");
            study.write("after.conf", "");
            let arguments: Vec<String> = arguments.split(' ').map(String::from).collect();
            expect_success(&study, &page, "highwater-lab", &arguments);
        }
    }
}

fn expect_success(study: &Study, page: &Path, program: &str, arguments: &[String]) {
    let mut command = Command::new(Path::new(LAB).with_file_name(program));
    command.args(arguments).current_dir(study.path("."));
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{}: {program} {arguments:?}\n{}",
        page.display(),
        String::from_utf8_lossy(&output.stderr)
    );
}

/// Every Markdown file of the repository.
fn pages() -> Vec<PathBuf> {
    let mut directories = vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")];
    let mut pages = Vec::new();
    while let Some(directory) = directories.pop() {
        for entry in fs::read_dir(directory).unwrap() {
            let entry = entry.unwrap();
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_generated =
                name.starts_with('.') || name == "target" || name.ends_with("-results");
            if name.ends_with(".md") {
                pages.push(entry.path());
            } else if entry.file_type().unwrap().is_dir() && !is_generated {
                directories.push(entry.path());
            }
        }
    }
    pages
}

fn blocks(page: &Path, language: &str) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let mut blocks = Vec::new();
    for block in FENCED_BLOCK.captures_iter(&text) {
        if &block[1] == language {
            blocks.push(block[2].to_owned());
        }
    }
    blocks
}

fn prose(page: &Path) -> String {
    let text = fs::read_to_string(page).unwrap();
    FENCED_BLOCK.replace_all(&text, "").into_owned()
}

fn resolves(page: &Path, link: &str) -> bool {
    let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = match path {
        "" => page.to_path_buf(),
        _ => page.parent().unwrap().join(path),
    };
    target.exists() && (anchor.is_empty() || has_anchor(&prose(&target), anchor))
}

/// Derives anchors from headings as GitHub does.
fn has_anchor(prose: &str, anchor: &str) -> bool {
    let mut headings = prose.lines().filter(|line| line.starts_with('#'));
    headings.any(|heading| {
        let mut title = heading.trim_start_matches('#').trim().to_lowercase();
        title.retain(|c| c.is_alphanumeric() || " -_".contains(c));
        title.replace(' ', "-") == anchor
    })
}

/// The words of each call of our programs in a shell script, from the program's bare name on.
fn commands(script: &str) -> Vec<Vec<String>> {
    let substitution = Regex::new(r"\$\(.*\)").unwrap();
    let assignment = Regex::new(r#"(?m)^(\w+)="(.*)"$"#).unwrap();
    let call = Regex::new(r"(?m)(?:^|[ /])(highwater(?:-lab)? [a-z]+(?: .*)?)$").unwrap();

    let joined = script.replace("\\\n", " ");
    let mut script = substitution.replace_all(&joined, "1").into_owned();
    for variable in assignment.captures_iter(&joined) {
        script = script.replace(&format!("${}", &variable[1]), &variable[2]);
    }
    let mut commands = Vec::new();
    for part in script.split(" | ") {
        for found in call.captures_iter(part) {
            let mut words = shlex::split(&found[1]).expect("its quotes are closed");
            let ends = ["&", "&&", ">", "--"];
            let end = words.iter().position(|word| ends.contains(&word.as_str()));
            words.truncate(end.unwrap_or(words.len()));
            commands.push(words);
        }
    }
    commands
}
