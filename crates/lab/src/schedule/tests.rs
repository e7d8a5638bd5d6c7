use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

const SECOND: Duration = Duration::from_secs(1);

fn steady(rate: f64) -> Shape {
    Shape {
        rate,
        ..Shape::default()
    }
}

fn dues(shape: &Shape, seconds: u32, spacing: Spacing, seed: u64) -> Vec<Duration> {
    let schedule = Schedule::new(shape, 1, Duration::ZERO, SECOND * seconds, spacing, seed);
    schedule
        .arrivals(Shard::WHOLE)
        .map(|arrival| arrival.due)
        .collect()
}

fn per_second(dues: &[Duration], seconds: u64) -> Vec<usize> {
    let within = |second| dues.iter().filter(|due| due.as_secs() == second).count();
    (0..seconds).map(within).collect()
}

#[test]
fn the_count_is_the_rate_times_the_duration() {
    for spacing in [Spacing::Even, Spacing::Poisson] {
        for (rate, seconds, count) in [
            (1.0, 1, 1),
            (0.1, 30, 3),
            (7.0, 3600, 25_200),
            (5e4, 1, 50_000),
        ] {
            assert_eq!(dues(&steady(rate), seconds, spacing, 1).len(), count);
        }
    }
}

#[test]
fn even_arrivals_do_not_drift() {
    let dues = dues(&steady(3.0), 10_000, Spacing::Even, 1);
    assert_eq!(dues[3 * 9_999], SECOND * 9_999);
}

#[test]
fn poisson_gaps_are_exponential_and_follow_the_seed() {
    let draw = |seed| dues(&steady(1000.0), 50, Spacing::Poisson, seed);
    let dues = draw(7);
    assert_eq!(dues, draw(7));
    assert_ne!(dues, draw(8));
    let mut gaps: Vec<_> = dues.windows(2).map(|pair| pair[1] - pair[0]).collect();
    gaps.sort_unstable();
    for quantile in [0.25, 0.5, 0.9, 0.99] {
        let seen = gaps[(gaps.len() as f64 * quantile) as usize].as_secs_f64();
        let law = -f64::ln(1.0 - quantile) / 1000.0;
        assert!(
            (seen / law - 1.0).abs() < 0.04,
            "{quantile}: {seen} against {law}"
        );
    }
}

#[test]
fn ramps_spikes_and_bursts_shape_the_rate() {
    let shape = |change: fn(&mut Shape)| {
        let mut shape = steady(100.0);
        change(&mut shape);
        per_second(&dues(&shape, 4, Spacing::Even, 1), 4)
    };
    assert_eq!(shape(|s| s.ramp_to = Some(500.0)), [150, 250, 350, 450]);
    assert_eq!(shape(|s| s.ramp_to = Some(20.0)), [90, 70, 50, 30]);
    assert_eq!(
        shape(|s| s.spikes.push("1k@1s+1500ms".parse().unwrap())),
        [100, 1000, 550, 100]
    );
    assert_eq!(
        shape(|s| s.bursts.push("2k@3s".parse().unwrap())),
        [100, 100, 100, 2100]
    );
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn shards_together_offer_what_one_generator_would(
        rate in prop_oneof![Just(0.0), 0.1..200.0],
        ramp_to in proptest::option::of(0.1..200.0),
        (spike_ms, burst_ms, warmup_ms) in (0..2000u64, 0..2000u64, 0..1000u64),
        (shards, threads, requests_each) in (1..4u32, 1..4u32, 1..9u32),
        spacing in prop_oneof![Just(Spacing::Even), Just(Spacing::Poisson)],
        seed: u64,
    ) {
        let ms = Duration::from_millis;
        let spikes = vec![Spike { rate: 300.0, start: ms(spike_ms), length: ms(400) }];
        let shape = Shape { rate, ramp_to, spikes, bursts: vec![Burst { count: 9, at: ms(burst_ms) }] };
        let warmup = ms(warmup_ms);
        let schedule = Schedule::new(&shape, requests_each, warmup, SECOND * 2, spacing, seed);
        let whole: Vec<_> = schedule.arrivals(Shard::WHOLE).collect();
        prop_assert!(whole.is_sorted_by_key(|arrival| arrival.due));
        prop_assert!(whole.iter().all(|arrival| arrival.due < warmup + SECOND * 2));

        let mut together = Vec::new();
        for part in 0..shards * threads {
            let shard = Shard { index: part / threads, count: shards }.split(part % threads, threads);
            let measured = schedule.arrivals(shard).filter(|arrival| arrival.due >= warmup);
            prop_assert_eq!(measured.count() as u64, schedule.measured(shard));
            together.extend(schedule.arrivals(shard));
        }
        together.sort_by_key(|arrival| arrival.number);
        prop_assert_eq!(together, whole);
    }
}
