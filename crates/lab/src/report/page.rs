//! The report as one HTML file that needs nothing else, and its charts as SVG files.

use std::collections::{BTreeSet, HashSet};

use super::chart::Chart;
use super::markup::{Text, put};
use super::table::Table;

#[derive(Default)]
pub struct Page {
    pub title: String,
    /// What the results say, in a sentence or two. The page opens with it.
    pub conclusion: String,
    pub description: String,
    pub notices: Vec<String>,
    pub sections: Vec<Section>,
    /// How each result was made, as pairs of a name and a value.
    pub origins: Vec<Vec<(&'static str, String)>>,
}

#[derive(Default)]
pub struct Section {
    /// Empty if the page has no other section.
    pub heading: String,
    /// Paragraphs above the summary.
    pub prose: Vec<String>,
    pub summary: Table,
    /// Further tables above the charts, each with its heading. Empty ones are left out.
    pub tables: Vec<(String, Table)>,
    /// Where the generator, and not the server, may have set the figures.
    pub warnings: Vec<String>,
    /// Each chart, with the last part of its SVG file name.
    pub charts: Vec<(&'static str, Chart)>,
    pub explanation: &'static str,
    /// The table in the collapsed "All figures" element.
    pub details: Table,
}

impl Page {
    pub fn html(&self) -> String {
        let (title, content) = (Text(&self.title).to_string(), self.content());
        // One pass over the template, so that a user's text is never taken for a slot.
        let pieces = include_str!("page.html")
            .split("{{")
            .flat_map(|piece| piece.split("}}"));
        pieces
            .map(|piece| match piece {
                "title" => &title,
                "content" => &content,
                "style" => include_str!("page.css"),
                "script" => include_str!("page.js"),
                "version" => env!("CARGO_PKG_VERSION"),
                literal => literal,
            })
            .collect()
    }

    /// Every chart, with a file name that no other has.
    pub fn charts(&self) -> impl Iterator<Item = (String, &Chart)> {
        self.named_sections().flat_map(|(name, section)| {
            section
                .charts
                .iter()
                .map(move |(word, chart)| (file_name(&name, word), chart))
        })
    }

    fn named_sections(&self) -> impl Iterator<Item = (String, &Section)> {
        let mut taken = HashSet::new();
        self.sections.iter().map(move |section| {
            let plain = slug(&section.heading);
            let (mut name, mut copy) = (plain.clone(), 1);
            while !taken.insert(name.clone()) {
                copy += 1;
                name = slug(&format!("{plain} {copy}"));
            }
            (name, section)
        })
    }

    fn content(&self) -> String {
        let mut out = String::new();
        put!(
            out,
            r#"<p class="conclusion">{}</p>"#,
            Text(&self.conclusion)
        );
        if !self.description.is_empty() {
            put!(out, "<p>{}</p>", Text(&self.description));
        }
        for notice in &self.notices {
            put!(out, r#"<p class="notice">{}</p>"#, Text(notice));
        }
        if self.sections.len() > 2 {
            put!(out, "<nav>");
            for (name, section) in self.named_sections() {
                put!(
                    out,
                    r##"<a href="#case-{name}">{}</a>"##,
                    Text(&section.heading)
                );
            }
            put!(out, "</nav>");
        }
        for (name, section) in self.named_sections() {
            section.html(&name, &mut out);
        }
        put!(out, "<h2>How this was measured</h2>");
        let explanations: BTreeSet<_> = self
            .sections
            .iter()
            .map(|section| section.explanation)
            .collect();
        for explanation in explanations {
            put!(out, "<p>{}</p>", Text(explanation));
        }
        for origin in &self.origins {
            put!(out, "<dl>");
            for (name, value) in origin {
                put!(out, "<dt>{name}</dt><dd>{}</dd>", Text(value));
            }
            put!(out, "</dl>");
        }
        out
    }
}

impl Section {
    fn html(&self, name: &str, out: &mut String) {
        put!(out, r#"<section id="case-{name}">"#);
        if !self.heading.is_empty() {
            put!(out, "<h2>{}</h2>", Text(&self.heading));
        }
        for paragraph in &self.prose {
            put!(out, "<p>{}</p>", Text(paragraph));
        }
        self.summary.html(out);
        if !self.warnings.is_empty() {
            put!(
                out,
                r#"<details class="notice"><summary>Some figures may show the generator's limits, and not the server's</summary>"#
            );
            for warning in &self.warnings {
                put!(out, "<p>{}</p>", Text(warning));
            }
            put!(out, "</details>");
        }
        for (heading, table) in self.tables.iter().filter(|(_, table)| !table.is_empty()) {
            put!(out, "<h3>{}</h3>", Text(heading));
            table.html(out);
        }
        put!(out, r#"<div class="charts">"#);
        for (word, chart) in &self.charts {
            put!(
                out,
                r#"<figure data-file="{}">{}</figure>"#,
                file_name(name, word),
                chart.svg()
            );
        }
        put!(out, "</div>");
        if !self.details.is_empty() {
            put!(out, "<details><summary>All figures</summary>");
            self.details.html(out);
            put!(out, "</details>");
        }
        put!(out, "</section>");
    }
}

fn file_name(section: &str, word: &str) -> String {
    format!("{}.svg", slug(&format!("{section} {word}")))
}

fn slug(text: &str) -> String {
    let words = text
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").to_ascii_lowercase()
}
