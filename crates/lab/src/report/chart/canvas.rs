//! The frame that every chart shares, filled from the top down: title, legend, plot, axis.

use super::Axis;
use super::scale::Scale;
use crate::report::markup::{Text, put};

pub const WIDTH: f64 = 720.0;
pub const MARGIN: f64 = 20.0;

pub struct Canvas {
    pub body: String,
    /// The top of the space that is still free.
    pub y: f64,
    title: String,
}

/// One entry of a legend.
pub struct Key<'a> {
    pub name: &'a str,
    /// SVG for a sample of the series, 24 wide and centred on y = 0.
    pub sample: String,
}

impl Canvas {
    pub fn new(title: &str, subtitle: &str) -> Self {
        let mut canvas = Self {
            body: String::new(),
            y: 40.0,
            title: title.into(),
        };
        canvas.text(MARGIN, 30.0, r#"class="heading""#, &shortened(title, 72));
        if !subtitle.is_empty() {
            canvas.text(MARGIN, 50.0, r#"class="quiet""#, &shortened(subtitle, 104));
            canvas.y = 60.0;
        }
        canvas
    }

    pub fn text(&mut self, x: f64, y: f64, attributes: &str, text: &str) {
        put!(
            self.body,
            r#"<text x="{x:.1}" y="{y:.1}" {attributes}>{}</text>"#,
            Text(text)
        );
    }

    /// Lays the keys out in columns of one width, as many as fit.
    pub fn legend(&mut self, keys: &[Key]) {
        let names: Vec<_> = keys.iter().map(|key| shortened(key.name, 42)).collect();
        let width = |name: &String| text_width(name) + 46.0;
        let room = WIDTH - 2.0 * MARGIN;
        let one_row = names.iter().map(width).sum::<f64>() <= room;
        let column = names.iter().map(width).fold(0.0, f64::max);
        let mut x = 0.0;
        for (key, name) in keys.iter().zip(&names) {
            let advance = if one_row { width(name) } else { column };
            if x > 0.0 && x + advance > room + 16.0 {
                (x, self.y) = (0.0, self.y + 20.0);
            }
            put!(
                self.body,
                r#"<g class="key" data-series="{0}" transform="translate({1:.1} {2:.1})"><title>{0}</title>{3}"#,
                Text(key.name),
                MARGIN + x,
                self.y + 14.0,
                key.sample
            );
            self.text(30.0, 4.5, "", name);
            put!(self.body, "</g>");
            x += advance;
        }
        if !keys.is_empty() {
            self.y += 26.0;
        }
    }

    /// Draws the horizontal axis under a plot of this height, and moves below it.
    pub fn x_axis(&mut self, axis: &Axis, scale: &Scale, height: f64) {
        let bottom = self.y + height;
        let widths = scale
            .ticks
            .iter()
            .map(|&tick| text_width(&axis.unit.tick(tick)) + 20.0);
        let room = scale.position(scale.ticks[1]) - scale.position(scale.ticks[0]);
        let stride = (widths.fold(0.0, f64::max) / room).ceil().max(1.0) as usize;
        for &tick in scale.ticks.iter().step_by(stride) {
            let x = scale.position(tick);
            put!(
                self.body,
                r#"<path class="grid" d="M{x:.1} {:.1}v{height:.1}"/>"#,
                self.y
            );
            self.text(x, bottom + 19.0, CENTRED, &axis.unit.tick(tick));
        }
        let middle = f64::midpoint(scale.position(0.0), scale.position(f64::INFINITY));
        self.text(middle, bottom + 40.0, CENTRED, &axis.label);
        self.y = bottom + 54.0;
    }

    pub fn finish(self) -> String {
        let height = self.y.ceil();
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" class="chart" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" role="group" aria-label="{}">
<style>
{}</style>
<rect class="paper" width="{WIDTH}" height="{height}" rx="8"/>
{}</svg>
"#,
            Text(&self.title),
            include_str!("chart.css"),
            self.body
        )
    }
}

pub const CENTRED: &str = r#"class="quiet" text-anchor="middle""#;

/// An upper estimate in pixels, since the reader's font is not known.
pub fn text_width(text: &str) -> f64 {
    text.chars()
        .map(|c| if c < '\u{1100}' { 7.4 } else { 13.0 })
        .sum()
}

/// Cuts the middle out of a long name: names that are URLs differ at their ends.
pub fn shortened(text: &str, most: usize) -> String {
    let characters: Vec<char> = text.chars().collect();
    if characters.len() <= most {
        return text.into();
    }
    let (start, end) = (
        &characters[..most / 2],
        &characters[characters.len() - (most - 1) / 2..],
    );
    start.iter().chain(&['…']).chain(end).collect()
}
