//! A sweep's progress: one line for each step.

use crate::report::dataset::Run;
use crate::report::metric::Metric;
use crate::results::sweep;
use crate::units::Unit;

pub fn heading(has_probe: bool) -> String {
    let cpu = if has_probe { "  CPU/reply" } else { "" };
    format!(" offered/s  goodput/s   errors       p50       p99{cpu}")
}

pub fn line(sweep::Run { rate, load }: &sweep::Run) -> String {
    use Metric as M;
    let run = Run::of_step(load.clone());
    let [goodput, errors, p50, p99, cpu] = [M::GOODPUT, M::ERRORS, M::P50, M::P99, M::CPU]
        .map(|metric| metric.unit.show((metric.of)(&run).unwrap_or(f64::NAN)));
    let rate = Unit::Plain.show(*rate);
    let mut line = format!("{rate:>10} {goodput:>10} {errors:>8} {p50:>9} {p99:>9}");
    if load.server.is_some() {
        line += &format!(" {cpu:>10}");
    }
    if load.generator_limited() {
        line += "  (generator at its limit)";
    }
    line
}
