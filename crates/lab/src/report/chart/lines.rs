//! Line charts: several series against one quantity, with spreads and reference lines.

use super::canvas::{CENTRED, Canvas, Key, WIDTH};
use super::scale::Scale;
use super::{Axis, SeriesStyle};
use crate::report::markup::{Text, put};

const HEIGHT: f64 = 270.0;
const LEFT: f64 = 92.0;
const RIGHT: f64 = WIDTH - 32.0;
/// A longer series is drawn without markers, which would hide its line.
const MAX_MARKERS: usize = 60;
const GUIDE: &str = r#"class="rule" stroke-width="1.5" stroke-dasharray="5 5""#;

pub struct Lines {
    pub x: Axis,
    pub y: Axis,
    pub lines: Vec<Line>,
    pub guides: Vec<Guide>,
}

pub struct Line {
    pub name: String,
    pub style: SeriesStyle,
    /// In order of `x`. A point whose `y` is not a number leaves a gap.
    pub points: Vec<Point>,
}

pub struct Point {
    pub x: f64,
    pub y: f64,
    /// The least and the greatest of the repeats.
    pub spread: Option<(f64, f64)>,
    /// Why this point may mislead. Its marker is then hollow.
    pub warning: Option<String>,
}

/// A dashed line that is computed and not measured.
pub struct Guide {
    pub name: String,
    pub corners: Vec<(f64, f64)>,
}

impl Point {
    pub fn at(x: f64, y: f64) -> Self {
        Self {
            x,
            y,
            spread: None,
            warning: None,
        }
    }
}

impl Lines {
    pub(super) fn draw(&self, canvas: &mut Canvas) {
        canvas.legend(&self.keys());
        canvas.y += 20.0;
        let (top, bottom) = (canvas.y, canvas.y + HEIGHT);
        let points = || self.lines.iter().flat_map(|line| &line.points);
        let corners = || self.guides.iter().flat_map(|guide| &guide.corners);
        let xs = points()
            .map(|point| point.x)
            .chain(corners().map(|corner| corner.0));
        let ys = points()
            .flat_map(|point| {
                point
                    .spread
                    .into_iter()
                    .flat_map(<[f64; 2]>::from)
                    .chain([point.y])
            })
            .chain(corners().map(|corner| corner.1));
        let x = Scale::covering(xs, self.x.spacing, LEFT, RIGHT);
        let y = Scale::covering(ys, self.y.spacing, bottom, top);

        self.y_axis(canvas, &y, top);
        canvas.x_axis(&self.x, &x, HEIGHT);
        put!(
            canvas.body,
            r#"<path class="rule" d="M{LEFT} {bottom:.1}H{RIGHT}"/>"#
        );
        for guide in &self.guides {
            let path = path(
                guide
                    .corners
                    .iter()
                    .map(|c| Some((x.position(c.0), y.position(c.1)))),
            );
            put!(
                canvas.body,
                r#"<path data-series="{}" {GUIDE} d="{path}"/>"#,
                Text(&guide.name)
            );
        }
        // The first series is the subject, so it goes on top.
        for line in self.lines.iter().rev() {
            self.line(&mut canvas.body, line, &x, &y);
        }
    }

    fn keys(&self) -> Vec<Key<'_>> {
        let lines = self.lines.iter().map(|Line { name, style, .. }| Key {
            name,
            sample: format!(
                r#"<path d="M0 0h24" stroke="{0}" {1}/><path d="{2}" fill="{0}"/>"#,
                style.colour(),
                style.stroke(),
                style.marker(12.0, 0.0)
            ),
        });
        let guides = self.guides.iter().map(|guide| Key {
            name: &guide.name,
            sample: format!(r#"<path d="M0 0h25" {GUIDE}/>"#),
        });
        lines.chain(guides).collect()
    }

    fn y_axis(&self, canvas: &mut Canvas, scale: &Scale, top: f64) {
        for &tick in &scale.ticks {
            let y = scale.position(tick);
            put!(
                canvas.body,
                r#"<path class="grid" d="M{LEFT} {y:.1}H{RIGHT}"/>"#
            );
            let label = self.y.unit.tick(tick);
            canvas.text(
                LEFT - 8.0,
                y + 4.5,
                r#"class="quiet" text-anchor="end""#,
                &label,
            );
        }
        let turned = format!(r#"{CENTRED} transform="rotate(-90)""#);
        canvas.text(-(top + HEIGHT / 2.0), 22.0, &turned, &self.y.label);
    }

    fn line(&self, out: &mut String, line: &Line, x: &Scale, y: &Scale) {
        let place = |point: &Point| {
            (self.x.spacing.holds(point.x) && self.y.spacing.holds(point.y))
                .then(|| (x.position(point.x), y.position(point.y)))
        };
        let (name, style) = (Text(&line.name), line.style);
        put!(
            out,
            r#"<g class="series" data-series="{name}" stroke="{0}" fill="{0}">"#,
            style.colour()
        );
        put!(
            out,
            r#"<path {} d="{}"/>"#,
            style.stroke(),
            path(line.points.iter().map(place))
        );
        let marked = if line.points.len() <= MAX_MARKERS {
            &line.points[..]
        } else {
            &[]
        };
        for point in marked {
            let Some((px, py)) = place(point) else {
                continue;
            };
            let mut tip = format!(
                "{} at {}",
                self.y.unit.show(point.y),
                self.x.unit.show(point.x)
            );
            if let Some((low, high)) = point.spread {
                let (from, to) = (y.position(low), y.position(high));
                put!(
                    out,
                    r#"<path opacity=".55" d="M{px:.1} {from:.1}V{to:.1}"/>"#
                );
                tip += &format!(" ({} to {})", self.y.unit.show(low), self.y.unit.show(high));
            }
            let mut class = "point";
            if let Some(warning) = &point.warning {
                tip += &format!("\n{warning}");
                class = "point paper";
            }
            let marker = style.marker(px, py);
            put!(
                out,
                r#"<path class="{class}" d="{marker}"><title>{name}: {}</title></path>"#,
                Text(&tip)
            );
        }
        put!(out, "</g>");
    }
}

/// An SVG path through the positions, with a gap where one is missing.
fn path(places: impl Iterator<Item = Option<(f64, f64)>>) -> String {
    let mut path = String::new();
    let mut command = 'M';
    for place in places {
        if let Some((x, y)) = place {
            path += &format!("{command}{x:.1} {y:.1}");
        }
        command = if place.is_some() { 'L' } else { 'M' };
    }
    path
}
