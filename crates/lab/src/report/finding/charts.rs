//! Draws the charts that a finding asks for.

use crate::analysis::finding::{CellKey, ChartSpec, Figure, Figures, Finding, Sample};
use crate::report::chart::{Axis, Bar, Bars, Chart, Line, Lines, Part, Plot, Point, SeriesStyle};
use crate::stats::MedianRange;
use crate::units::Unit;

/// An axis whose values lie further apart than this is logarithmic.
const WIDEST_LINEAR: f64 = 50.0;

type Measured<'a> = (&'a Sample, MedianRange);

/// `None` if none of its points has been measured.
pub fn draw(
    finding: &Finding,
    chart: &ChartSpec,
    figures: &Figures,
    samples: &[Sample],
) -> Option<Chart> {
    let figure = figures.get(&chart.y).ok()?;
    let filter = chart.of.within(&finding.scope);
    let drawn: Vec<Measured> = (samples.iter())
        .filter(|sample| filter.admits(&sample.key))
        .filter_map(|sample| Some((sample, sample.spread(figures, &chart.y)?)))
        .collect();
    drawn.first()?;
    let keys: Vec<CellKey> = drawn.iter().map(|(one, _)| one.key.clone()).collect();
    let shared = CellKey::shared_by(&keys);
    Some(Chart {
        title: format!("{}: {}", finding.id, figure.title),
        subtitle: shared.to_string(),
        plot: match &chart.x {
            Some(x) => Plot::Lines(lines(&drawn, &shared, x, figure)),
            None => Plot::Bars(bars(&drawn, &shared, figure)),
        },
    })
}

fn lines(drawn: &[Measured], shared: &CellKey, x: &str, figure: &Figure) -> Lines {
    let mut lines: Vec<Line> = Vec::new();
    for &(sample, spread) in drawn {
        let name = sample.key.apart_from(shared).without(x).to_string();
        let index = lines.iter().take_while(|line| line.name != name).count();
        if index == lines.len() {
            let (style, points) = (SeriesStyle(index), Vec::new());
            lines.push(Line {
                name,
                style,
                points,
            });
        }
        let own = sample.key.number(x).map(|at| (at, spread));
        let points = (sample.curve.iter().copied().chain(own)).map(|(at, spread)| Point {
            spread: range(spread),
            warning: (sample.limited).then(|| "The generator was at its limit.".into()),
            ..Point::at(at, spread.median)
        });
        lines[index].points.extend(points);
        lines[index].points.sort_by(|a, b| a.x.total_cmp(&b.x));
    }
    let label = match x {
        "rate" if drawn[0].0.key.is_at_a_multiple() => "Offered load (times the capacity)",
        "rate" => "Offered load (requests a second)",
        _ => x,
    };
    let points = || lines.iter().flat_map(|line| &line.points);
    Lines {
        x: axis(label, Unit::Plain, points().map(|point| point.x)),
        y: match figure.unit {
            Unit::Seconds => axis(&figure.title, figure.unit, points().map(|point| point.y)),
            unit => Axis::linear(&figure.title, unit),
        },
        lines,
        guides: Vec::new(),
    }
}

fn axis(label: &str, unit: Unit, values: impl Iterator<Item = f64>) -> Axis {
    match MedianRange::of(&values.collect::<Vec<_>>()) {
        Some(all) if all.min > 0.0 && all.max > all.min * WIDEST_LINEAR => {
            Axis::logarithmic(label, unit)
        }
        _ => Axis::linear(label, unit),
    }
}

fn bars(drawn: &[Measured], shared: &CellKey, figure: &Figure) -> Bars {
    let mut contenders: Vec<&str> = drawn.iter().map(|(one, _)| one.key.contender()).collect();
    contenders.dedup();
    let bar = |&(sample, spread): &Measured| {
        let name = sample.key.apart_from(shared).to_string();
        let earlier = contenders.iter();
        let earlier = earlier.take_while(|name| **name != sample.key.contender());
        Bar {
            parts: vec![Part {
                name: name.clone(),
                style: SeriesStyle(earlier.count()),
                value: spread.median,
            }],
            name,
            spread: range(spread),
            remark: figure.unit.show(spread.median) + if sample.limited { " *" } else { "" },
        }
    };
    Bars {
        axis: Axis::linear(&figure.title, figure.unit),
        bars: drawn.iter().map(bar).collect(),
    }
}

fn range(spread: MedianRange) -> Option<(f64, f64)> {
    (spread.min < spread.max).then_some((spread.min, spread.max))
}
