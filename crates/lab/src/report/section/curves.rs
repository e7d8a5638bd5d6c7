//! Goodput, latency and errors against offered load.

use super::{Entry, cells, details, requests, titled, warnings};
use crate::analysis::curve::{self, Kept};
use crate::report::chart::{self, Axis, Chart, Guide, Line, Lines, Plot, SeriesStyle};
use crate::report::dataset::{Case, Cell, Contender};
use crate::report::metric::Metric;
use crate::report::page::Section;
use crate::report::table::Table;
use crate::results::Outcome;
use crate::units::Unit;

const EXPLANATION: &str = "Goodput counts the successful replies that came within the timeout. An ideal server answers all that is offered up to its peak, and holds that peak under any load. Latency is that of good replies, from when each request was due. A point is the median of its repeats and a whisker their range. A hollow marker means that the generator warned of its own limits.";
const FROM_DUE: &str = "Good replies, from when each request was due";

pub fn section(case: &Case) -> Section {
    let latency = || Axis::logarithmic("Latency", Unit::Seconds);
    let failed = || Axis::linear("Share of requests", Unit::Share);
    let each = |metric| Vec::from_iter(case.contenders.iter().map(|one| line(one, &metric)));
    let mut charts = vec![("goodput", goodput(case, each(Metric::GOODPUT)))];
    let mut add = |word, title, subtitle, y, lines| {
        charts.push((
            word,
            against_load(case, title, subtitle, y, lines, Vec::new()),
        ));
    };
    if let [only] = &case.contenders[..] {
        let percentiles = [Metric::P50, Metric::P90, Metric::P99, Metric::P999];
        let lines = percentiles.iter().zip(0..).map(|(metric, n)| Line {
            name: metric.name.into(),
            style: SeriesStyle(n),
            ..line(only, metric)
        });
        add(
            "latency",
            "Latency percentiles",
            FROM_DUE,
            latency(),
            lines.collect(),
        );
        let subtitle = "Requests that failed, by cause";
        add("errors", "Errors", subtitle, failed(), causes(only));
    } else {
        let subtitle = "Requests that got no good reply in time";
        add("errors", "Errors", subtitle, failed(), each(Metric::ERRORS));
        let (p50, p99) = (each(Metric::P50), each(Metric::P99));
        add("p50", "Median latency", FROM_DUE, latency(), p50);
        let title = "99th percentile of latency";
        add("p99", title, FROM_DUE, latency(), p99);
    }
    if cells(case).any(|(_, cell)| cell.spread(&Metric::CPU).is_some()) {
        let (y, cpu) = (
            Axis::logarithmic("CPU time", Unit::Seconds),
            each(Metric::CPU),
        );
        add("cpu", "CPU per good reply", "User and kernel time", y, cpu);
    }
    Section {
        heading: case.name.clone(),
        summary: summary(case),
        tables: tables(case),
        warnings: warnings(case),
        charts,
        explanation: EXPLANATION,
        details: details(cells(case).filter(|(_, cell)| cell.rate.is_some())),
        ..Section::default()
    }
}

fn tables(case: &Case) -> Vec<(String, Table)> {
    let highest = |contender| Some((contender, Contender::rated(contender).last()?.1));
    let highest: Vec<Entry> = case.contenders.iter().filter_map(highest).collect();
    let first = &case.contenders[0];
    let rated = Vec::from_iter(first.rated().map(|(_, cell)| cell));
    let mut tables = Vec::new();
    if case.contenders.len() == 1 {
        // The parts at the highest rate that met the requirements, or else at the peak.
        let (steps, met) = (first.curve(), first.threshold().and_then(|it| it.met));
        let peak = steps
            .iter()
            .find(|step| step.goodput == curve::peak(&steps));
        let rate = met.or(peak.map(|step| step.offered));
        let entries = Vec::from_iter(rated.iter().map(|cell| (first, *cell)));
        let chosen = entries.iter().filter(|(_, cell)| cell.rate == rate);
        tables.push(requests::errors(&entries));
        for entry in chosen.filter(|_| rate != highest[0].1.rate) {
            tables.extend(requests::parts(&[*entry]));
        }
    } else {
        tables.push(requests::errors(&highest));
    }
    tables.extend(requests::parts(&highest));
    tables
}

/// Each contender's peak, and the share of a peak that it kept past saturation.
pub fn summary(case: &Case) -> Table {
    match common_peak(case) {
        Some(peak) => against_common_peak(case, peak),
        None => against_own_peaks(case),
    }
}

fn common_peak(case: &Case) -> Option<f64> {
    case.study.as_ref()?.peak.filter(|&peak| peak > 0.0)
}

fn against_own_peaks(case: &Case) -> Table {
    let mut table = Table::new(
        &["", "Peak goodput", "Kept at 2x", "Kept at 4x"],
        &["Highest rate that meets", ""],
    );
    for contender in case
        .contenders
        .iter()
        .filter(|one| one.rated().next().is_some())
    {
        let steps = contender.curve();
        let kept = |times| match curve::kept(&steps, times) {
            Kept::Measured(share) => Unit::Share.show(share),
            Kept::Interpolated(share) => format!("about {}", Unit::Share.show(share)),
            Kept::NotReached => "not reached".into(),
        };
        let meets = contender.threshold().map(|it| {
            let rate = it
                .met
                .map_or("none".into(), |rate| Unit::Plain.show(rate) + "/s");
            format!("{}: {rate}", it.conditions)
        });
        let remark = curve::peak_caveat(&steps).unwrap_or_default();
        let peak = Unit::Plain.show(curve::peak(&steps)) + "/s";
        table.push(
            Some(contender.style),
            vec![
                contender.name.clone(),
                peak,
                kept(2.0),
                kept(4.0),
                meets.unwrap_or_default(),
                remark.into(),
            ],
        );
    }
    table
}

fn against_common_peak(case: &Case, peak: f64) -> Table {
    let mut rates: Vec<_> = case.contenders.iter().flat_map(Contender::rated).collect();
    rates.sort_by(|a, b| a.0.total_cmp(&b.0));
    rates.dedup_by_key(|(rate, _)| *rate);
    let mut headings = vec![format!(
        "Goodput as a share of {}/s",
        Unit::Plain.show(peak)
    )];
    headings.extend(rates.iter().map(|(_, cell)| format!("at {}", cell.label)));
    let mut table = Table::new(
        &headings.iter().map(String::as_str).collect::<Vec<_>>(),
        &[],
    );
    for contender in &case.contenders {
        let steps = contender.curve();
        let shares = rates.iter().map(|(rate, _)| {
            let step = steps.iter().find(|step| step.offered == *rate);
            step.map_or(String::new(), |step| Unit::Share.show(step.goodput / peak))
        });
        table.push(
            Some(contender.style),
            [contender.name.clone()].into_iter().chain(shares).collect(),
        );
    }
    table
}

fn goodput(case: &Case, lines: Vec<Line>) -> Chart {
    let curves = case.contenders.iter().map(Contender::curve);
    let best = curves
        .filter(|steps| curve::saturated(steps))
        .map(|steps| curve::peak(&steps))
        .reduce(f64::max);
    let most = cells(case)
        .filter_map(|(_, cell)| cell.rate)
        .fold(0.0, f64::max);
    // With no peak in sight, the ideal is to answer everything.
    let peak = common_peak(case).or(best).unwrap_or(most).min(most);
    let ideal = Guide {
        name: "ideal".into(),
        corners: vec![(0.0, 0.0), (peak, peak), (most, peak)],
    };
    let axis = Axis::linear("Good replies a second", Unit::Plain);
    against_load(
        case,
        "Goodput",
        "Successful replies within the timeout",
        axis,
        lines,
        vec![ideal],
    )
}

fn against_load(
    case: &Case,
    title: &str,
    subtitle: &str,
    y: Axis,
    lines: Vec<Line>,
    guides: Vec<Guide>,
) -> Chart {
    let x = Axis::linear("Offered load (requests a second)", Unit::Plain);
    titled(
        case,
        title,
        subtitle,
        Plot::Lines(Lines {
            x,
            y,
            lines,
            guides,
        }),
    )
}

fn line(contender: &Contender, metric: &Metric) -> Line {
    let place = |(rate, cell): (f64, &Cell)| {
        let spread = cell.spread(metric);
        chart::Point {
            x: rate,
            y: spread.map_or(f64::NAN, |spread| spread.median),
            spread: spread
                .filter(|_| cell.runs.len() > 1)
                .map(|spread| (spread.min, spread.max)),
            warning: cell.warning().map(String::from),
        }
    };
    Line {
        name: contender.name.clone(),
        style: contender.style,
        points: contender.rated().map(place).collect(),
    }
}

/// A line for each way in which requests failed, or one flat line if none did.
fn causes(contender: &Contender) -> Vec<Line> {
    let ends: Vec<_> = contender
        .rated()
        .map(|(rate, cell)| (rate, cell.outcomes()))
        .collect();
    let mut causes = Vec::new();
    for (cause, _) in ends.iter().flat_map(|(_, outcomes)| outcomes.iter()) {
        if cause != Outcome::Good && !causes.contains(&cause) {
            causes.push(cause);
        }
    }
    if causes.is_empty() {
        return vec![line(contender, &Metric::ERRORS)];
    }
    let lines = causes.into_iter().zip(1..).map(|(cause, style)| {
        let points = ends.iter().map(|(rate, outcomes)| {
            let count = outcomes
                .iter()
                .find(|end| end.0 == cause)
                .map_or(0, |end| end.1);
            chart::Point::at(*rate, count as f64 / outcomes.total() as f64)
        });
        Line {
            name: cause.to_string(),
            style: SeriesStyle(style),
            points: points.collect(),
        }
    });
    lines.collect()
}
