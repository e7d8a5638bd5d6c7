//! Shards under a scheduler, `merge`, and `--emit kubernetes`.

use std::collections::BTreeSet;
use std::fs;
use std::process::{Command, Output};
use std::time::SystemTime;

use crate::harness::{
    LAB, OK, Scripted, assert_all_good, command, lab, result_of, text_of, wait_until,
};
use crate::nginx::Nginx;

fn merge(flags: &str, collected: &[u8]) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, collected).unwrap();
    let mut command = lab(&format!("merge {flags}"));
    command.stdin(file.reopen().unwrap()).output().unwrap()
}

#[track_caller]
fn expect(output: &Output, status: i32, words: &str) {
    let text = text_of(output);
    assert!(text.contains(words), "{text}");
    assert_eq!(output.status.code(), Some(status), "{text}");
}

fn variables(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split(' ').filter_map(|pair| pair.split_once('='))
}

#[test]
fn four_shards_under_mpirun_count_what_the_server_did() {
    let nginx = Nginx::start("");
    let mpirun = "--allow-run-as-root --oversubscribe --bind-to none -H localhost:4 -n 4 \
        --mca oob_tcp_if_include lo --mca plm isolated --tag-output";
    let load = "-R 1001 -d 1s -T 30s --require errors=0";
    let output = Command::new("mpirun")
        .args(mpirun.split(' '))
        .args([LAB, "load", &nginx.url("/ok?{{seq}}")])
        .args(load.split(' '))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", text_of(&output));
    assert!(!text_of(&output).contains("Requirement"));

    let merged = merge("--json -", &output.stdout);
    expect(&merged, 0, "Requirement errors=0 met");
    assert_eq!(text_of(&merged).matches("Requirement").count(), 1);
    let merged = result_of(&merged);
    assert_eq!(merged.shards, [0, 1, 2, 3]);
    let log = nginx.into_log();
    assert_all_good(&merged, log.len() as u64);
    let sent: u64 = log.iter().map(|line| line.request_bytes).sum();
    assert_eq!(merged.bytes.sent, sent);
    let uris: BTreeSet<_> = log.into_iter().map(|line| line.uri).collect();
    assert_eq!(uris, (0..1001).map(|n| format!("/ok?{n}")).collect());
}

#[test]
fn the_shard_comes_from_the_scheduler_unless_a_flag_gives_it() {
    let server = Scripted::answering(OK);
    let run = |environment, flag| {
        let flags = format!("{} --burst 12 -d 1ms -T 30s --json - {flag}", server.url());
        command(&flags)
            .envs(variables(environment))
            .output()
            .unwrap()
    };
    let slurm_and_mpi =
        "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2 OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=6";
    for (environment, flag, index, count) in [
        ("JOB_COMPLETION_INDEX=2 HIGHWATER_SHARDS=3", "", 2, 3),
        ("SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=4", "", 1, 4),
        ("SLURM_PROCID=0 SLURM_NTASKS=4", "", 0, 4),
        // A batch script without srun.
        ("SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_JOB_ID=7", "", 0, 1),
        (slurm_and_mpi, "", 5, 6),
        (slurm_and_mpi, "--shard 1/2", 1, 2),
    ] {
        let result = result_of(&run(environment, flag));
        assert_eq!((result.shards[0], result.shard_count), (index, count));
        assert_all_good(&result, 12 / u64::from(count));
    }
    expect(&run("JOB_COMPLETION_INDEX=2", ""), 2, "HIGHWATER_SHARDS");
    let beyond = run("JOB_COMPLETION_INDEX=3 HIGHWATER_SHARDS=3", "");
    expect(&beyond, 2, "name no shard");
}

#[test]
fn merge_names_what_is_wrong_with_a_set_of_shards() {
    let server = Scripted::answering(OK);
    let shard = |index: u32, flags: &str| {
        let mut command = command(&format!("{} -d 1ms -T 30s {flags}", server.url()));
        let environment = format!("HIGHWATER_SHARDS=2 JOB_COMPLETION_INDEX={index}");
        command
            .envs(variables(&environment))
            .output()
            .unwrap()
            .stdout
    };
    let flags = "--burst 4 --require errors>0";
    let (first, again) = (shard(0, flags), shard(0, flags));
    let second = shard(1, &format!("{flags} --json - -t 2"));
    let other = shard(1, "--burst 6");
    let cut = &second[..second.len() / 2];
    let headless = &first[first.iter().position(|&byte| byte == b'\n').unwrap()..];
    let cases: [(&[&[u8]], _, _); 9] = [
        (&[&second, b"{ noise\n", &first], 1, "errors>0 NOT met"),
        (&[&first, &second], 1, "windows do not overlap"),
        (&[&first], 1, "missing shard 1 of 2"),
        (&[&first, &second, &first], 2, "shard 0/2 is there twice"),
        (&[&first, &second, &again], 2, "shard 0/2 is there twice"),
        (&[&first, &other], 2, "--burst=4, and shard 1 has --burst=6"),
        (&[&first, cut], 2, "cut short"),
        (&[headless, &second], 2, "shard 0 is damaged"),
        (&[], 2, "no result"),
    ];
    for (outputs, status, words) in cases {
        expect(&merge("", &outputs.concat()), status, words);
    }

    let directory = tempfile::tempdir().unwrap();
    for (name, output) in [("a", &first), ("b", &second), ("c", &again)] {
        fs::write(directory.path().join(name), output).unwrap();
    }
    let merged = lab("merge .").current_dir(&directory).output().unwrap();
    expect(&merged, 2, "shard 0/2 is there twice: in ./a and in ./c");
}

#[test]
fn a_late_shard_says_so_and_so_does_the_merge_of_its_file() {
    let (server, directory) = (Scripted::answering(OK), tempfile::tempdir().unwrap());
    let start = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() - 1.0;
    let shards = [0, 1].map(|index| {
        let flags = format!("--start-at {start} --shard {index}/2 -q --json {{shard}}.json");
        let mut command = command(&format!("{}{{{{seq}}}} -R 100 -d 1h {flags}", server.url()));
        let command = command.current_dir(&directory);
        command
            .stderr(std::process::Stdio::piped())
            .spawn()
            .unwrap()
    });
    // One shard has the even numbers, and the other the odd ones.
    for ending in ["0 HTTP", "1 HTTP"] {
        wait_until(|| server.requests().iter().any(|head| head.contains(ending)));
    }
    for shard in shards {
        let pid = rustix::process::Pid::from_child(&shard);
        rustix::process::kill_process(pid, rustix::process::Signal::TERM).unwrap();
        assert!(text_of(&shard.wait_with_output().unwrap()).contains("started late"));
    }
    let merged = lab("merge .").current_dir(&directory).output().unwrap();
    expect(&merged, 0, "In shards 0, 1: It was ready");
}

#[test]
fn the_job_runs_the_same_load() {
    let server = Scripted::answering(OK);
    let emit = "--emit kubernetes --shards 2 --image lab:1";
    let flags = r#"--burst 6 -d 1h -H 'X: "$(HOME)" @name@ #' --close-with-reset"#;
    let output = command(&format!("{} {flags} {emit}", server.url())).output();
    let job = String::from_utf8(output.unwrap().stdout).unwrap();
    for line in [
        "completionMode: Indexed",
        "completions: 2",
        "parallelism: 2",
        "backoffLimit: 0",
        "restartPolicy: Never",
        "- topologyKey: kubernetes.io/hostname",
        "- name: HIGHWATER_SHARDS",
        r#"image: "lab:1""#,
    ] {
        assert!(job.lines().any(|own| own.trim() == line), "{line}\n{job}");
    }
    let items = job
        .lines()
        .filter_map(|line| line.trim().strip_prefix("- "));
    let mut words: Vec<String> = items.flat_map(serde_json::from_str).collect();
    assert!(words.pop().unwrap().starts_with("--start-at="));
    let header = r#"--header=X: "$$(HOME)" @name@ #"#;
    let expected = [
        "--burst=6",
        &server.url(),
        "--duration=1h",
        "--close-with-reset",
        header,
    ];
    assert_eq!(words, expected);
    assert!(server.requests().is_empty());

    for (flags, cause) in [
        ("--json a.json", "give --json to `merge`"),
        ("-c 1", "--connections 2"),
    ] {
        let output = command(&format!("{} {flags} {emit}", server.url())).output();
        expect(&output.unwrap(), 2, cause);
    }
}
