//! Ratios with their confidence intervals, on a logarithmic axis around 1 (a forest plot).

use super::canvas::{Canvas, MARGIN, WIDTH, shortened, text_width};
use super::scale::Scale;
use super::{Axis, SeriesStyle};
use crate::report::markup::{Text, put};
use crate::stats::Estimate;
use crate::units::Unit;

const ROW: f64 = 24.0;
const VERDICT_WIDTH: f64 = 62.0;

pub struct Ratios(pub Vec<Ratio>);

pub struct Ratio {
    pub name: String,
    pub interval: Estimate,
    /// `None` without a verdict of better or worse.
    pub is_better: Option<bool>,
}

impl Ratios {
    pub(super) fn draw(&self, canvas: &mut Canvas) {
        let names = Vec::from_iter(self.0.iter().map(|ratio| shortened(&ratio.name, 30)));
        let widest = names
            .iter()
            .map(|name| text_width(name))
            .fold(0.0, f64::max);
        let (left, right) = (MARGIN + widest + 14.0, WIDTH - MARGIN - VERDICT_WIDTH);
        let ends = (self.0.iter()).flat_map(|ratio| [ratio.interval.low, ratio.interval.high]);
        let scale = Scale::around_one(ends, left, right);

        canvas.y += 8.0;
        let (top, height) = (canvas.y, ROW * self.0.len() as f64);
        canvas.x_axis(&Axis::logarithmic("Ratio", Unit::Ratio), &scale, height);
        let one = scale.position(1.0);
        put!(
            canvas.body,
            r#"<path class="rule" d="M{one:.1} {top:.1}v{height:.1}"/>"#
        );
        for (row, (ratio, name)) in self.0.iter().zip(&names).enumerate() {
            let y = top + ROW * (row as f64 + 0.5);
            let (word, style) = match ratio.is_better {
                Some(true) => ("better", SeriesStyle::GREEN),
                Some(false) => ("worse", SeriesStyle::RED),
                None => ("", SeriesStyle::GREY),
            };
            canvas.text(left - 14.0, y + 4.5, r#"text-anchor="end""#, name);
            canvas.text(right + 14.0, y + 4.5, "", word);
            let Estimate { value, low, high } = ratio.interval;
            let [x, from, to] = [value, low, high].map(|end| scale.position(end));
            put!(
                canvas.body,
                r#"<g stroke="{0}" fill="{0}" stroke-width="2"><title>{1}: {2}</title><path d="M{from:.1} {y:.1}H{to:.1}"/><circle cx="{x:.1}" cy="{y:.1}" r="3.5"/></g>"#,
                style.colour(),
                Text(&ratio.name),
                ratio.interval
            );
        }
    }
}
