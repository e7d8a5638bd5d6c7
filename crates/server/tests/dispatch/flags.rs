//! Presets, what overrides them, and combinations that have no meaning.

use crate::harness::{Server, highwater};

/// The exit status, and the process for its output.
fn print_config(flags: &str) -> (Option<i32>, Server) {
    let mut command = highwater();
    command.args(["serve", "--listen", "127.0.0.1:0", "--print-config"]);
    command.args(flags.split_whitespace());
    let mut process = Server::spawn(command);
    (process.wait().code(), process)
}

#[track_caller]
fn in_force(flags: &str, settings: &str) {
    let (status, process) = print_config(flags);
    assert_eq!(status, Some(0), "{flags}");
    let printed = process.stdout();
    for setting in settings.split_whitespace() {
        assert!(
            printed.lines().any(|line| line == setting),
            "{flags} lacks {setting}:\n{printed}"
        );
    }
}

#[test]
fn the_defaults_follow_the_load() {
    in_force(
        "",
        "model=event driver=auto accept-count=auto admission=auto target-delay=30ms cache=on",
    );
}

#[test]
fn the_presets_are_the_published_servers() {
    for (preset, count, eager, full, close) in [
        ("accept1", 1, "off", "off", "off"),
        ("accept25", 25, "off", "off", "off"),
        ("accept-inf", 0, "off", "off", "off"),
        ("eager", 0, "on", "off", "off"),
        ("eager-full", 0, "on", "on", "off"),
        ("eager-close", 0, "on", "off", "on"),
        ("cm", 0, "on", "on", "on"),
    ] {
        let settings = format!(
            "model=event workers=1 driver=select cache=off listenq=128 max-conns=15000 \
             admission=off accept-count={count} eager-read={eager} eager-write={eager} \
             full-read={full} accept-on-close={close}"
        );
        in_force(&format!("--preset {preset}"), &settings);
    }
    in_force("--preset knot-a", "model=thread-per-conn admission=off");
    in_force(
        "--preset knot-c",
        "model=thread-pool accept-count=1 admission=off",
    );
}

#[test]
fn flags_override_a_preset_wherever_they_stand() {
    in_force(
        "--eager-read=off --cache on --preset cm --driver epoll --accept-on-close=off --workers 3",
        "eager-read=off eager-write=on cache=on driver=epoll accept-on-close=off workers=3",
    );
    in_force(
        "--preset accept1 --eager-read --admission auto",
        "eager-read=on target-delay=30ms",
    );
    in_force(
        "--preset knot-c --accept-count 50",
        "model=thread-pool accept-count=50",
    );
    in_force("--preset knot-c --model event", "model=event admission=off");
    in_force("--sqpoll", "driver=uring sqpoll=on");
}

#[test]
fn what_has_no_meaning_is_refused_with_the_reason() {
    for (flags, reason) in [
        ("--driver epoll --sqpoll", "only uring"),
        ("--preset cm --sqpoll", "--driver select"),
        ("--signal-batch 4", "only rtsig and hybrid"),
        ("--driver rtsig --signal-batch 0", "--signal-batch"),
        (
            "--admission off --target-delay 5ms",
            "admission control is off",
        ),
        ("--preset eager --target-delay 5ms", "--admission auto"),
        ("--model fork --driver uring", "readiness drivers"),
        ("--model prefork --sqpoll", "readiness drivers"),
        ("--model prefork --admission auto", "event model"),
        (
            "--model prefork --accept-count 5",
            "one connection at a time",
        ),
        ("--preset knot-c --accept-count auto", "event model"),
        ("--preset knot-a --workers 4", "no pool"),
        ("--preset cm --model fork", "--accept-on-close"),
        ("--model thread-pool --order lifo", "scheduler"),
        ("--model inetd --listenq 5", "does not listen"),
        ("--accept-count many", "auto"),
        ("--max-conns 0", "--max-conns"),
        ("--eager-read=yes", "auto, on, off"),
    ] {
        let (status, process) = print_config(flags);
        let message = process.stderr();
        assert_eq!(status, Some(2), "{flags}: {message}");
        assert!(message.contains(reason), "{flags}: {message}");
    }
}

#[test]
fn help_keeps_the_experiments_under_their_own_heading() {
    let help = highwater().args(["serve", "-h"]).output().unwrap().stdout;
    let help = String::from_utf8(help).unwrap();
    let (operators, experiments) = help.split_once("\nDispatch").unwrap();
    for flag in ["--workers", "--max-conns", "--admission", "--target-delay"] {
        assert!(operators.contains(&format!("  {flag} <")), "{flag}");
    }
    for flag in ["--driver", "--model", "--preset", "--send", "--order"] {
        assert!(experiments.contains(&format!("  {flag} <")), "{flag}");
    }
}
