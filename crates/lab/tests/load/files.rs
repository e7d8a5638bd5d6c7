//! `highwater-lab files`, and what it leaves alone.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

pub fn files(flags: &str, directory: impl AsRef<Path>) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_highwater-lab"));
    command.arg("files").args(shlex::split(flags).unwrap());
    command.arg(directory.as_ref()).output().unwrap()
}

#[track_caller]
pub fn write(flags: &str, directory: impl AsRef<Path>) -> String {
    let output = files(flags, directory);
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{said}");
    said
}

#[test]
fn its_own_files_are_replaced_and_their_bytes_never_vary() {
    let root = tempfile::tempdir().unwrap();
    let file = root.path().join("one-packet.bin");
    write("one-packet", &root);
    assert_eq!(fs::read(&file).unwrap().len(), 1024);
    write("one-packet --mean-size 10B", &root);
    assert_eq!(
        fs::read(&file).unwrap(),
        [244, 45, 94, 221, 65, 31, 175, 101, 14, 40]
    );
    for seed in [1, 2, 2] {
        write(&format!("surge --total-size 2MB --seed {seed}"), &root);
    }
}

#[test]
fn nothing_is_written_where_another_file_is_in_the_way() {
    for contents in ["", "mine", "a longer file of mine"] {
        let root = tempfile::tempdir().unwrap();
        let directory = root.path().join("dir00000");
        fs::create_dir(&directory).unwrap();
        fs::write(directory.join("class2_5"), contents).unwrap();
        let output = files("specweb99 --total-size 5MB", &root);
        assert_eq!(output.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&output.stderr).contains("class2_5"));
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
        let kept = fs::read_to_string(directory.join("class2_5"));
        assert_eq!(kept.unwrap(), contents);
    }
}

#[test]
fn links_are_not_followed() {
    let [root, elsewhere] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let link = |to: &Path, name| std::os::unix::fs::symlink(to, root.path().join(name)).unwrap();
    link(elsewhere.path(), "surge");
    link(&elsewhere.path().join("absent"), "one-packet.bin");
    assert!(!files("surge --total-size 2MB", &root).status.success());
    assert!(!files("one-packet", &root).status.success());
    assert_eq!(fs::read_dir(&elsewhere).unwrap().count(), 0);
}
