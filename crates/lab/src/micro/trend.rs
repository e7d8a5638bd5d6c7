//! Whether a cost stays flat as N rises, by a least-squares line through its points.

use crate::results::micro::Trend;

const MIN_POINTS: usize = 6;
/// Flat: the line's rise or fall, with twice its standard error, is within this share of the mean.
/// That is a factor of 1.5 from end to end.
const FLAT_RISE: f64 = 0.4;
/// Linear: the line at least doubles, and explains this share of the variance.
const LINEAR_GROWTH: f64 = 2.0;
const LINEAR_FIT: f64 = 0.85;

/// The verdict on points in order of N, and the factor by which their line grows.
pub fn judge(points: &[(f64, f64)]) -> (Trend, f64) {
    let [(first, _), .., (last, _)] = *points else {
        return (Trend::Unclear, 1.0);
    };
    let count = points.len() as f64;
    let sum = |term: &dyn Fn(f64, f64) -> f64| points.iter().map(|&(x, y)| term(x, y)).sum::<f64>();
    let (mean_x, mean_y) = (sum(&|x, _| x) / count, sum(&|_, y| y) / count);
    let spread_x = sum(&|x, _| (x - mean_x).powi(2));
    let slope = sum(&|x, y| (x - mean_x) * (y - mean_y)) / spread_x;
    let line = |x: f64| mean_y + slope * (x - mean_x);
    let unexplained = sum(&|x, y| (y - line(x)).powi(2));
    let slope_error = (unexplained / (count - 2.0) / spread_x).sqrt();

    // A steep line can begin below zero, where no measurement does.
    let least = points.iter().map(|point| point.1).fold(f64::MAX, f64::min);
    let growth = line(last).max(least) / line(first).max(least);
    let verdict = if points.len() < MIN_POINTS {
        Trend::Unclear
    } else if (slope.abs() + 2.0 * slope_error) * (last - first) <= FLAT_RISE * mean_y {
        Trend::Flat
    } else if growth >= LINEAR_GROWTH
        && unexplained <= (1.0 - LINEAR_FIT) * sum(&|_, y| (y - mean_y).powi(2))
    {
        Trend::Linear
    } else {
        Trend::Unclear
    };
    (verdict, if growth.is_finite() { growth } else { 1.0 })
}
