//! The report's first line, in which httperf repeats its settings in an order of its own.

use super::flags::Flags;
use super::plan::{Period, Plan, Script};

pub fn line(flags: &Flags, plan: &Plan) -> String {
    let switch = |name: &str| flags.has(name).then(|| format!("--{name}"));
    let value = |name: &str| flags.text(name).map(|text| format!("--{name}={text}"));
    let or = |name: &str, default: &str| value(name).or(Some(format!("--{name}={default}")));
    let words = [
        Some("httperf".into()),
        switch("verbose").map(|word| {
            if plan.verbosity > 1 {
                word + "=2"
            } else {
                word
            }
        }),
        switch("hog"),
        switch("close-with-reset"),
        value("think-timeout").filter(|_| !plan.think_timeout.is_zero()),
        value("timeout").filter(|_| plan.timeout.is_some()),
        or("client", "0/1"),
        or("server", &plan.server),
        flags
            .text("server-name")
            .map(|name| format!("--server_name={name}")),
        or("port", &plan.port.to_string()),
        or("uri", "/"),
        value("failure-status"),
        value("http-version").filter(|_| plan.version != "1.1"),
        value("max-connections"),
        value("max-piped-calls"),
        pace(plan.period),
        // Parsers expect these two. httperf's defaults stand for buffers that were left alone.
        or("send-buffer", "4096"),
        or("recv-buffer", "16384"),
        switch("session-cookies"),
        switch("ssl"),
        switch("ssl-no-reuse"),
        flags
            .text("add-header")
            .map(|text| format!("--add-header='{text}'")),
        value("method"),
    ];
    words
        .into_iter()
        .chain(workload(flags, plan))
        .flatten()
        .collect::<Vec<_>>()
        .join(" ")
}

fn pace(period: Period) -> Option<String> {
    // Six digits, like C's `%g`.
    let short = |value: f64| format!("{value:.5e}").parse().unwrap_or(value);
    match period {
        Period::Sequential => None,
        Period::Fixed(seconds) => Some(format!("--rate={}", short(1.0 / seconds))),
        Period::Uniform(least, most) => Some(format!("--period=u{},{}", short(least), short(most))),
        Period::Exponential(mean) => Some(format!("--period=e{}", short(mean))),
    }
}

fn workload(flags: &Flags, plan: &Plan) -> Vec<Option<String>> {
    let (count, think) = (
        plan.count,
        plan.sessions
            .as_ref()
            .map(|sessions| sessions.think.as_secs_f64()),
    );
    let Script::Regular {
        calls,
        burst_length,
    } = plan.script
    else {
        let path = flags
            .text("wsesslog")
            .and_then(|text| text.splitn(3, ',').last());
        return vec![
            think
                .zip(path)
                .map(|(think, path)| format!("--wsesslog={count},{think:.3},{path}")),
        ];
    };
    let set = flags.text("wset").and_then(|text| text.split_once(','));
    vec![
        Some(match think {
            Some(think) => format!("--wsess={count},{calls},{think:.3}"),
            None => format!("--num-conns={count} --num-calls={calls}"),
        }),
        (burst_length > 1).then(|| format!("--burst-length={burst_length}")),
        set.and_then(|(files, share)| {
            Some(format!("--wset={files},{:.3}", share.parse::<f64>().ok()?))
        }),
    ]
}
