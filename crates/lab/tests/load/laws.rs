//! Each model's quantiles against its laws, and a digest that pins what a seed gives.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use highwater_lab::schedule::{Schedule, Shape, Shard, Spacing};
use highwater_lab::workload::{SessionPosition, Settings, Specweb, Surge};

const SEED: u64 = 7;
/// The standard normal distribution at the shares 0.1, 0.5 and 0.9.
const NORMAL: [(f64, f64); 3] = [(0.1, -1.281_552), (0.5, 0.0), (0.9, 1.281_552)];

fn surge(settings: Settings) -> Arc<Surge> {
    Arc::new(Surge::new(&settings, SEED).unwrap())
}

fn steady(rate: f64) -> Shape {
    Shape {
        rate,
        ..Shape::default()
    }
}

fn arrivals(rate: f64, seconds: u64) -> Vec<(f64, SessionPosition)> {
    let length = Duration::from_secs(seconds);
    let arrivals = surge(Settings::default()).arrivals(&steady(rate), Duration::ZERO, length);
    arrivals
        .map(|(arrival, place)| (arrival.due.as_secs_f64(), place))
        .collect()
}

fn paths(surge: &Arc<Surge>, count: usize) -> Vec<String> {
    surge.calls().take(count).map(|call| call.target).collect()
}

fn reply_sizes(surge: &Arc<Surge>) -> Vec<f64> {
    let sizes: HashMap<_, _> = surge.files().collect();
    let paths = paths(surge, 100_000);
    paths.iter().map(|path| sizes[path] as f64).collect()
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn share<T>(items: &[T], test: impl Fn(&T) -> bool) -> f64 {
    items.iter().filter(|item| test(item)).count() as f64 / items.len() as f64
}

fn pareto(least: f64, alpha: f64, share: f64) -> (f64, f64) {
    (share, least * (1.0 - share).powf(-1.0 / alpha))
}

#[track_caller]
fn assert_near(found: f64, expected: f64, tolerance: f64) {
    let off = (found / expected - 1.0).abs();
    assert!(off <= tolerance, "{found} is not near {expected}");
}

#[track_caller]
fn assert_quantiles(mut values: Vec<f64>, law: &[(f64, f64)], tolerance: f64) {
    values.sort_by(f64::total_cmp);
    for (share, expected) in law {
        let found = values[(share * values.len() as f64) as usize];
        assert_near(found, *expected, tolerance);
    }
}

#[test]
fn surge_file_sizes_are_lognormal_with_a_pareto_tail() {
    let surge = surge(Settings::default());
    let sizes: Vec<_> = surge.files().map(|(_, size)| size as f64).collect();
    assert_near(share(&sizes, |size| *size >= 133_000.0), 0.07, 0.01);
    let (body, tail) = sizes.iter().partition(|size| **size < 133_000.0);
    // The cut at 133,000 B leaves 96.8% of the lognormal.
    let law = NORMAL.map(|(share, z)| (share / 0.968, (9.357 + 1.318 * z).exp()));
    assert_quantiles(body, &law, 0.02);
    assert_quantiles(tail, &[0.1, 0.5, 0.9].map(|s| pareto(133e3, 1.1, s)), 0.05);
}

#[test]
fn surge_reply_sizes_are_pareto() {
    let law = [0.1, 0.25, 0.5, 0.75, 0.9, 0.99].map(|share| pareto(1000.0, 1.0, share));
    assert_quantiles(reply_sizes(&surge(Settings::default())), &law, 0.2);
}

#[test]
fn surge_scales_to_a_mean_and_a_total() {
    let surge = surge(Settings {
        mean_size: Some(10_000),
        total_size: Some(146_000_000),
        surge: Vec::new(),
    });
    let total: u64 = surge.files().map(|(_, size)| size).sum();
    assert_near(total as f64, 146e6, 0.01);
    assert_near(mean(&reply_sizes(&surge)), 10e3, 0.1);
}

#[test]
fn surge_popularity_is_zipf() {
    let mut counts = HashMap::new();
    for path in paths(&surge(Settings::default()), 100_000) {
        *counts.entry(path).or_insert(0.0) += 1e-5;
    }
    let mut shares: Vec<f64> = counts.into_values().collect();
    shares.sort_by(|a, b| b.total_cmp(a));
    let harmonic = |ranks: usize| (1..=ranks).map(|rank| 1.0 / rank as f64).sum::<f64>();
    for top in [1, 2, 10, 100, 1000] {
        let expected = harmonic(top) / harmonic(2000);
        assert_near(shares[..top].iter().sum(), expected, 0.03);
    }
}

#[test]
fn surge_stack_distances_are_lognormal() {
    let mut distances = Vec::new();
    for round in paths(&surge(Settings::default()), 20_000).chunks(1000) {
        // The stack holds the files that the round will ask for again.
        let mut stack = Vec::new();
        for (index, path) in round.iter().enumerate() {
            if let Some(depth) = stack.iter().position(|held| *held == path) {
                distances.push(depth as f64 + 1.0);
                stack.remove(depth);
            } else {
                distances.push(f64::INFINITY);
            }
            if round[index + 1..].contains(path) {
                stack.insert(0, path);
            }
        }
    }
    // A first request for a file lies deeper than can be seen, so only the near end is checked.
    for (distance, law) in [(1.0, 0.0857), (2.0, 0.233), (3.0, 0.379), (4.0, 0.502)] {
        assert_near(share(&distances, |found| *found <= distance), law, 0.2);
    }
}

#[test]
fn surge_users_follow_their_laws() {
    let (mut gaps, mut thinks, mut embedded) = (Vec::new(), Vec::new(), Vec::new());
    let (arrivals, mut users) = (arrivals(100.0, 2000), HashMap::new());
    for &(due, place) in &arrivals {
        let (last, objects) = users.entry(place.session).or_insert((None, 0));
        match (last.replace(due), place.starts_page) {
            (Some(last), true) => thinks.push(due - last),
            (Some(last), false) => gaps.push(due - last),
            (None, _) => {}
        }
        *objects += u32::from(!place.starts_page);
        if place.ends_page {
            embedded.push(std::mem::take(objects));
        }
    }
    assert_near(arrivals.len() as f64, 200_000.0, 0.02);
    assert_near(embedded.len() as f64 / users.len() as f64, 5.0, 0.03);
    let shares = [0.1, 0.5, 0.9, 0.99];
    assert_quantiles(thinks, &shares.map(|s| pareto(1.0, 1.5, s)), 0.08);
    let weibull = |share: f64| (share, 0.382 * (-(1.0 - share).ln()).powf(1.0 / 1.46));
    assert_quantiles(gaps, &shares.map(weibull), 0.03);
    for least in [1, 2, 3, 5] {
        let law = f64::from(least).powf(-2.43);
        assert_near(share(&embedded, |count| *count >= least), law, 0.08);
    }
}

#[test]
fn surge_is_at_its_rate_from_the_first_second() {
    assert_near(arrivals(10_000.0, 1).len() as f64, 10_000.0, 0.05);
}

#[test]
fn surge_is_burstier_than_poisson_at_the_same_rate() {
    let dispersion = |times: Vec<f64>| {
        let mut counts = vec![0.0; 400];
        times.iter().for_each(|at| counts[*at as usize / 5] += 1.0);
        let average = mean(&counts);
        let squares: Vec<_> = counts.iter().map(|n| (n - average).powi(2)).collect();
        mean(&squares) / average
    };
    let (shape, length) = (steady(50.0), Duration::from_secs(2000));
    let poisson = Schedule::new(&shape, 1, Duration::ZERO, length, Spacing::Poisson, SEED);
    let poisson = poisson.arrivals(Shard::WHOLE).map(|a| a.due.as_secs_f64());
    assert_near(dispersion(poisson.collect()), 1.0, 0.25);
    let surge = dispersion(arrivals(50.0, 2000).iter().map(|(at, _)| *at).collect());
    assert!(surge > 3.0, "{surge}");
}

#[test]
fn specweb99_has_its_classes_and_ranks() {
    let mix = Specweb::new(None, SEED).unwrap();
    let sizes: HashMap<_, _> = mix.files().collect();
    assert_eq!(sizes.len(), 360);
    assert_eq!(sizes.values().sum::<u64>(), 10 * 5_119_484);
    assert_eq!(sizes["/dir00009/class3_8"], 921_600);
    let paths: Vec<_> = (0..200_000).map(|number| mix.call(number).target).collect();
    for (part, law) in [
        ("class0", 0.35),
        ("class1", 0.50),
        ("class2", 0.14),
        ("class3", 0.01),
        ("dir00000", 1.0 / 2.929),
        ("dir00009", 0.1 / 2.929),
        ("_4", 1.0 / 2.829),
        ("_3", 0.5 / 2.829),
        ("_0", 1.0 / 9.0 / 2.829),
    ] {
        assert_near(share(&paths, |path| path.contains(part)), law, 0.05);
    }
    let replies: Vec<_> = paths.iter().map(|path| sizes[path] as f64).collect();
    assert_near(mean(&replies), 14.7e3, 0.04);
}

/// A change to these digests makes saved results incomparable with new ones.
#[test]
fn a_seed_gives_the_same_files_and_requests_on_every_machine() {
    let digest = |text: String| {
        let mut crc = flate2::Crc::new();
        crc.update(text.as_bytes());
        crc.sum()
    };
    let (surge, mix) = (
        surge(Settings::default()),
        Specweb::new(None, SEED).unwrap(),
    );
    let arrivals = surge.arrivals(&steady(500.0), Duration::ZERO, Duration::from_secs(10));
    let times = arrivals.map(|(arrival, place)| (arrival.due.as_nanos(), place.session));
    let digests = [
        format!("{:?}", Vec::from_iter(surge.files())),
        format!("{:?}", Vec::from_iter(times)),
        paths(&surge, 5000).concat(),
        (0..5000).map(|number| mix.call(number).target).collect(),
    ];
    assert_eq!(
        digests.map(digest),
        [3765077021, 1145682579, 1560913623, 4176149716]
    );
}
