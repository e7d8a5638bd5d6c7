//! `highwater tune`.

use rustix::process::Signal;

use crate::harness::*;
use crate::observed::*;

#[test]
fn a_new_accept_count_governs_the_next_phase() {
    let observed = Observed::start("--workers 1 --accept-count 2 --admission off");
    let mut served = 0;
    for limit in [2, 5, 12] {
        assert!(
            observed
                .tune(&format!("accept-count={limit}"))
                .status
                .success()
        );
        // A stopped server lets a queue build, which it then meets all at once.
        observed.server.signal(Signal::STOP);
        let mut clients: Vec<Client> = (0..40).map(|_| observed.server.connect()).collect();
        for client in &mut clients {
            client.send(request("GET", "/small", ""));
        }
        observed.server.signal(Signal::CONT);
        for client in &mut clients {
            client.reply().is(200);
        }
        served += 40;
        let stats = observed.shows("/total/accept/connections", served);
        assert_eq!(stats["total"]["accept"]["most_in_phase"], limit);
        assert_eq!(stats["total"]["accept"]["limit"], limit);
    }
}

#[test]
fn it_prints_what_is_in_force_and_the_server_logs_the_change() {
    let observed = Observed::start("--target-delay 20ms");
    assert_eq!(
        observed.settings(),
        "accept-count=auto order=ready target-delay=20ms"
    );
    let output = observed.tune("order=srpt target-delay=1500us accept-count=0");
    assert_eq!(
        output.stdout,
        b"accept-count=0\norder=srpt\ntarget-delay=1500us\n"
    );
    assert_eq!(observed.stats()["settings"]["order"], "srpt");
    eventually("the change is logged", || {
        observed.server.stderr().contains("order=srpt (was ready)")
    });
    observed.server.get("/small").is(200);
}

#[test]
fn one_bad_setting_changes_nothing() {
    let observed = Observed::start("");
    let before = observed.settings();
    for (setting, words) in [
        (
            "workers=3",
            r#"cannot tune "workers": a running server can change only accept-count"#,
        ),
        ("order=random", "fifo"),
        ("order=", "fifo"),
        ("target-delay=5", "with its unit"),
        ("target-delay=0ms", "from 1ms"),
        ("target-delay=2h", "to 60s"),
        ("order", "KEY=VALUE"),
        ("accept-count=8", "twice"),
    ] {
        fails(
            observed.tune(&format!("accept-count=7 {setting}")),
            2,
            words,
        );
    }
    for count in ["-1", "1.5", "many", "99999999999999999999"] {
        fails(
            observed.tune(&format!("accept-count={count}")),
            2,
            "give a number",
        );
    }
    assert_eq!(observed.settings(), before);
}

#[test]
fn a_setting_without_effect_is_refused() {
    for (flags, setting, words) in [
        (
            "--admission off",
            "target-delay=5ms",
            "admission control is off",
        ),
        (
            "--preset accept25",
            "target-delay=5ms",
            "admission control is off",
        ),
        ("--model fork", "accept-count=5", "--model fork"),
        (
            "--model thread-pool --workers 2",
            "order=lifo",
            "--model thread-pool",
        ),
        (
            "--model thread-pool --workers 2",
            "accept-count=auto",
            "only the event model",
        ),
    ] {
        fails(Observed::start(flags).tune(setting), 2, words);
    }
    let pool = Observed::start("--model thread-pool --workers 2");
    assert_eq!(pool.tune("accept-count=5").stdout, b"accept-count=5\n");
}

#[test]
fn a_wrong_address_is_explained() {
    let mut observed = Observed::start("--admin unix:SOCKET");
    observed.url = observed.server.address().to_string();
    fails(
        observed.tune("order=lifo"),
        1,
        "is not Highwater's admin interface",
    );
    observed.url = format!("unix:{}", observed.site.outside("missing").display());
    fails(observed.tune("order=lifo"), 1, "nothing listens there");
}
