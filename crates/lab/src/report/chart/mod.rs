//! Charts as SVG. Each carries its own title, legend, styles and background, so the same text
//! serves inside the page and as a file, in a light or a dark colour scheme.

mod bars;
mod canvas;
mod lines;
mod ratios;
mod scale;
mod style;

pub use bars::{Bar, Bars, Part};
pub use lines::{Guide, Line, Lines, Point};
pub use ratios::{Ratio, Ratios};
pub use style::SeriesStyle;

use crate::units::Unit;

pub struct Chart {
    pub title: String,
    pub subtitle: String,
    pub plot: Plot,
}

pub enum Plot {
    Lines(Lines),
    Bars(Bars),
    Ratios(Ratios),
}

pub struct Axis {
    pub label: String,
    pub unit: Unit,
    pub spacing: Spacing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Spacing {
    /// From zero.
    Linear,
    Logarithmic,
}

impl Axis {
    pub fn linear(label: &str, unit: Unit) -> Self {
        Self {
            label: label.into(),
            unit,
            spacing: Spacing::Linear,
        }
    }

    pub fn logarithmic(label: &str, unit: Unit) -> Self {
        Self {
            label: label.into(),
            unit,
            spacing: Spacing::Logarithmic,
        }
    }
}

impl Chart {
    pub fn svg(&self) -> String {
        let mut canvas = canvas::Canvas::new(&self.title, &self.subtitle);
        match &self.plot {
            Plot::Lines(lines) => lines.draw(&mut canvas),
            Plot::Ratios(ratios) => ratios.draw(&mut canvas),
            Plot::Bars(bars) => bars.draw(&mut canvas),
        }
        canvas.finish()
    }
}
