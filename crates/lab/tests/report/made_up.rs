//! Saved results of imaginary servers, whose figures are known beforehand.

use std::path::Path;
use std::time::Duration;

use highwater_lab::results::study::Role;
use highwater_lab::results::{Interval, Machine, RunResult, study, sweep};

/// Ten seconds, in which goodput wavers by 5% around its mean.
pub fn load(rate: u64, goodput: u64, latency_ms: u64) -> RunResult {
    let mut run = RunResult {
        duration_s: 10.0,
        timeout_s: 2.0,
        machine: Machine::detect(),
        ..RunResult::default()
    };
    (run.target_rate, run.scheduled) = (Some(rate as f64), 10 * rate);
    (run.outcomes.good, run.outcomes.timed_out) = (10 * goodput, 10 * (rate - goodput));
    for (share, stretch) in [(9, 1), (1, 3)] {
        run.latency
            .whole
            .record_many(Duration::from_millis(stretch * latency_ms), share * goodput);
    }
    run.intervals.width_s = 1.0;
    for second in 0..10 {
        let good = if second % 2 == 0 {
            goodput + goodput / 20
        } else {
            goodput - goodput / 20
        };
        let (failed, latency_sum_us) = (rate - goodput, good * latency_ms * 1200);
        run.intervals.rows.push(Interval {
            good,
            failed,
            latency_sum_us,
            replies: good,
            ..Interval::default()
        });
    }
    run
}

/// A server that peaks at `peak`, and keeps these percentages of it at 2x and 4x.
pub fn sweep(path: &Path, name: &str, peak: u64, kept: [u64; 2]) {
    let mut record = sweep::SweepResult::new(name.into());
    record.complete = true;
    for (rate, goodput, latency_ms) in [
        (peak / 2, peak / 2, 1),
        (peak, peak, 4),
        (2 * peak, peak * kept[0] / 100, 90),
        (4 * peak, peak * kept[1] / 100, 300),
    ] {
        record.runs.push(sweep::Run {
            rate: rate as f64,
            load: load(rate, goodput, latency_ms),
        });
    }
    std::fs::write(path, record.to_json().unwrap()).unwrap();
}

/// Three rounds at these rates, of a server that answers up to `capacity` and collapses beyond it.
/// Its latency wavers by 10% from round to round.
pub fn repeated_sweep(path: &Path, rates: &[u64], capacity: u64, requirements: &[&str]) {
    let mut record = sweep::SweepResult::new("app".into());
    record.complete = true;
    record.requirements = requirements.iter().map(|&text| text.into()).collect();
    for round in 0..3 {
        record.runs.extend(rates.iter().map(|&rate| {
            let goodput = if rate <= capacity {
                rate
            } else {
                capacity / 2 + round
            };
            sweep::Run {
                rate: rate as f64,
                load: load(rate, goodput, rate * (9 + round) / 1000),
            }
        }));
    }
    std::fs::write(path, record.to_json().unwrap()).unwrap();
}

/// Twelve contenders in five repeats: at one load, where the Nth spends N times `cpu_us`, and at four.
pub fn study(path: &Path, cpu_us: f64) {
    let mut record = study::StudyResult {
        name: "dozen".into(),
        description: "Twelve imaginary servers.".into(),
        ..Default::default()
    };
    for n in 1..=12 {
        let name = if n == 1 {
            "ours".into()
        } else {
            format!("peer listen_queue={}", 1 << n)
        };
        let role = if n == 1 { Role::Subject } else { Role::Peer };
        record.contenders.push(study::Contender {
            name: name.clone(),
            role,
            version: None,
        });
        let loads = [
            ("cost", 1),
            ("overload", 1),
            ("overload", 2),
            ("overload", 4),
            ("overload", 10),
        ];
        for (repeat, (case, times)) in (0..5).flat_map(|repeat| loads.map(|load| (repeat, load))) {
            let goodput = 12_000 / (12 + (n - 1) * (times - 1));
            let mut run = study::Run {
                contender: name.clone(),
                repeat,
                ..Default::default()
            };
            run.case.name = case.into();
            run.rate = Some(study::Rate {
                per_second: 1e3 * times as f64,
                multiple: Some(times as f64),
            });
            run.measured.load = Some(load(1000 * times, goodput, n * times));
            let drift = 0.9 + 0.05 * f64::from(repeat);
            run.measured.server.cpu_s = n as f64 * cpu_us * 1e-6 * drift * (10 * goodput) as f64;
            record.runs.push(run);
        }
    }
    record.write(path).unwrap();
}
