//! Horizontal bars, plain or stacked, with whiskers.

use super::canvas::{Canvas, Key, MARGIN, WIDTH, shortened, text_width};
use super::scale::Scale;
use super::{Axis, SeriesStyle};
use crate::report::markup::{Text, put};

const ROW: f64 = 28.0;
const THICKNESS: f64 = 18.0;

pub struct Bars {
    pub axis: Axis,
    pub bars: Vec<Bar>,
}

pub struct Bar {
    pub name: String,
    /// Stacked from the left. Parts named otherwise than their bar get a legend.
    pub parts: Vec<Part>,
    /// The least and the greatest total of the repeats.
    pub spread: Option<(f64, f64)>,
    /// Written to the right of the plot.
    pub remark: String,
}

pub struct Part {
    pub name: String,
    pub style: SeriesStyle,
    pub value: f64,
}

impl Bars {
    pub(super) fn draw(&self, canvas: &mut Canvas) {
        canvas.legend(&self.keys());
        canvas.y += 8.0;
        let names: Vec<_> = self
            .bars
            .iter()
            .map(|bar| shortened(&bar.name, 30))
            .collect();
        let left = MARGIN
            + 10.0
            + names
                .iter()
                .map(|name| text_width(name))
                .fold(0.0, f64::max);
        let remarks = self
            .bars
            .iter()
            .map(|bar| text_width(&bar.remark))
            .fold(0.0, f64::max);
        let right = WIDTH - MARGIN - 14.0 - remarks;
        let ends = self.bars.iter().flat_map(|bar| {
            let total = bar.parts.iter().map(|part| part.value).sum();
            [total, bar.spread.map_or(0.0, |spread| spread.1)]
        });
        let scale = Scale::covering(ends, self.axis.spacing, left, right);

        let top = canvas.y;
        canvas.x_axis(&self.axis, &scale, ROW * self.bars.len() as f64);
        for (row, (bar, name)) in self.bars.iter().zip(&names).enumerate() {
            let y = top + ROW * (row as f64 + 0.5);
            canvas.text(left - 10.0, y + 4.5, r#"text-anchor="end""#, name);
            canvas.text(right + 14.0, y + 4.5, "", &bar.remark);
            self.bar(&mut canvas.body, bar, &scale, y);
        }
    }

    fn keys(&self) -> Vec<Key<'_>> {
        let mut keys: Vec<Key> = Vec::new();
        for bar in &self.bars {
            for Part { name, style, .. } in &bar.parts {
                if *name != bar.name && keys.iter().all(|key| key.name != name) {
                    let sample =
                        format!(r#"<path d="M10-7h14v14h-14z" fill="{}"/>"#, style.colour());
                    keys.push(Key { name, sample });
                }
            }
        }
        keys
    }

    fn bar(&self, out: &mut String, bar: &Bar, scale: &Scale, y: f64) {
        let mut total = 0.0;
        for part in bar.parts.iter().filter(|part| part.value > 0.0) {
            let from = scale.position(total);
            total += part.value;
            put!(
                out,
                r#"<rect class="series" data-series="{0}" x="{from:.1}" y="{1:.1}" width="{2:.1}" height="{THICKNESS}" fill="{3}"><title>{0}: {4}</title></rect>"#,
                Text(&part.name),
                y - THICKNESS / 2.0,
                scale.position(total) - from,
                part.style.colour(),
                Text(&self.axis.unit.show(part.value))
            );
        }
        if let Some((low, high)) = bar.spread {
            let (from, to) = (scale.position(low), scale.position(high));
            put!(
                out,
                r#"<path class="whisker" d="M{from:.1} {y:.1}m0-4v8m0-4H{to:.1}m0-4v8"/>"#
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::Unit;

    #[test]
    fn parts_stack_and_share_one_legend() {
        let bar = |name: &str, values: [f64; 2]| {
            let parts = ["user", "kernel"].into_iter().zip(values).zip(0..);
            let parts = parts.map(|((name, value), style)| Part {
                name: name.into(),
                style: SeriesStyle(style),
                value,
            });
            Bar {
                name: name.into(),
                parts: parts.collect(),
                spread: None,
                remark: String::new(),
            }
        };
        let bars = Bars {
            axis: Axis::linear("CPU", Unit::Plain),
            bars: vec![bar("a", [1.0, 3.0]), bar("b", [2.0, 1.0])],
        };
        assert_eq!(
            bars.keys().iter().map(|key| key.name).collect::<Vec<_>>(),
            ["user", "kernel"]
        );

        let scale = Scale::covering([4.0].into_iter(), bars.axis.spacing, 0.0, 400.0);
        let mut svg = String::new();
        bars.bar(&mut svg, &bars.bars[0], &scale, 9.0);
        assert!(
            svg.contains(r#""user" x="0.0" y="0.0" width="100.0""#),
            "{svg}"
        );
        assert!(
            svg.contains(r#""kernel" x="100.0" y="0.0" width="300.0""#),
            "{svg}"
        );
    }
}
