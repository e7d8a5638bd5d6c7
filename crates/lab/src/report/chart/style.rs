//! A series' colour, marker and dash pattern. The last two keep charts readable without colour.

/// Middle tones, which stand out from both a white and a near-black background.
const COLOURS: [&str; 12] = [
    "#2f7fe8", "#e8710a", "#1f9d6b", "#d6409f", "#b8950a", "#8e63e6", "#e5484d", "#12a5bd",
    "#a1704b", "#6f9e1f", "#7c8794", "#d98a9c",
];

/// SVG paths relative to the point. With 5 markers and 12 colours, a pair repeats after 60 series.
const MARKERS: [&str; 5] = [
    "m-3.6 0a3.6 3.6 0 1 0 7.2 0a3.6 3.6 0 1 0-7.2 0z",
    "m-3.2-3.2h6.4v6.4h-6.4z",
    "m0-4.4l4.2 7.4h-8.4z",
    "m0-4.6l4.6 4.6l-4.6 4.6l-4.6-4.6z",
    "m0 4.4l4.2-7.4h-8.4z",
];

const DASHES: [&str; 3] = ["none", "7 3", "2 3"];

/// The look of the Nth series. A contender keeps its style in every chart of a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SeriesStyle(pub usize);

impl SeriesStyle {
    pub const GREEN: Self = Self(2);
    pub const RED: Self = Self(6);
    pub const GREY: Self = Self(10);

    pub fn colour(self) -> &'static str {
        COLOURS[self.0 % COLOURS.len()]
    }

    /// The attributes of a line.
    pub(super) fn stroke(self) -> String {
        let dash = DASHES[self.0 / 6 % DASHES.len()];
        format!(r#"fill="none" stroke-width="2" stroke-linejoin="round" stroke-dasharray="{dash}""#)
    }

    /// The path of a marker.
    pub(super) fn marker(self, x: f64, y: f64) -> String {
        format!("M{x:.1} {y:.1}{}", MARKERS[self.0 % MARKERS.len()])
    }
}
