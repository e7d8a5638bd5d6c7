//! A table of results, for the page and for the terminal.

use std::fmt;

use super::chart::SeriesStyle;
use super::markup::{Text, put};
use crate::terminal::printable;

/// The first column names a row. The others hold figures, except for the last `text_columns` ones.
#[derive(Default)]
pub struct Table {
    headings: Vec<String>,
    text_columns: usize,
    rows: Vec<(Option<SeriesStyle>, Vec<String>)>,
}

impl Table {
    pub fn new(figures: &[&str], words: &[&str]) -> Self {
        Self {
            headings: figures.iter().chain(words).map(|&it| it.into()).collect(),
            text_columns: words.len(),
            rows: Vec::new(),
        }
    }

    /// Adds a row, with the style of its series if it has one.
    pub fn push(&mut self, style: Option<SeriesStyle>, cells: Vec<String>) {
        assert_eq!(cells.len(), self.headings.len());
        self.rows.push((style, cells));
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn html(&self, out: &mut String) {
        let class = |column| {
            if self.holds_words(column) {
                r#" class="words""#
            } else {
                ""
            }
        };
        put!(out, r#"<div class="table"><table><thead><tr>"#);
        for column in self.columns() {
            put!(
                out,
                "<th{}>{}</th>",
                class(column),
                Text(&self.headings[column])
            );
        }
        put!(out, "</tr></thead><tbody>");
        for (style, cells) in &self.rows {
            let swatch = style.map_or(String::new(), |style| {
                format!(
                    r#"<span class="swatch" style="background:{}"></span>"#,
                    style.colour()
                )
            });
            put!(
                out,
                r#"<tr><th scope="row">{swatch}{}</th>"#,
                Text(&cells[0])
            );
            for column in self.columns().skip(1) {
                put!(out, "<td{}>{}</td>", class(column), Text(&cells[column]));
            }
            put!(out, "</tr>");
        }
        put!(out, "</tbody></table></div>");
    }

    /// The columns that have something in them.
    fn columns(&self) -> impl Iterator<Item = usize> {
        (0..self.headings.len())
            .filter(|&column| column == 0 || self.rows.iter().any(|row| !row.1[column].is_empty()))
    }

    fn holds_words(&self, column: usize) -> bool {
        column == 0 || column >= self.headings.len() - self.text_columns
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = || {
            [&self.headings]
                .into_iter()
                .chain(self.rows.iter().map(|row| &row.1))
        };
        let widest = |column: usize| lines().map(|cells| cells[column].chars().count()).max();
        let columns: Vec<_> = self
            .columns()
            .map(|n| (n, widest(n).unwrap_or(0)))
            .collect();
        for cells in lines() {
            let mut line = String::new();
            for &(column, width) in &columns {
                let cell = printable(&cells[column]);
                line += &if self.holds_words(column) {
                    format!("{cell:<width$}  ")
                } else {
                    format!("{cell:>width$}  ")
                };
            }
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }
}
