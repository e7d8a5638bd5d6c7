//! The CSV file that `{{csv:COLUMN}}` reads.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::template::fits_header;

/// Named columns and at least one row, or nothing at all when there is no file.
#[derive(Default)]
pub struct Table {
    names: Vec<String>,
    rows: Vec<csv::StringRecord>,
    /// For each column, the first row that has a control character.
    control_rows: Vec<Option<usize>>,
}

impl Table {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let text = crate::text::read(path)?;
            let mut reader = reader(text.trim_start_matches(['\r', '\n']));
            let mut rows = Vec::new();
            for row in reader.records() {
                rows.push(row?);
            }
            let names: Vec<_> = reader
                .headers()?
                .iter()
                .map(|name| name.trim().to_owned())
                .collect();
            // Spreadsheets save an empty row as its commas.
            rows.retain(|row| !row.as_slice().trim().is_empty());
            ensure!(
                !rows.is_empty(),
                "it needs a line of column names and at least one row"
            );
            if let Some(index) = rows.iter().position(|row| row.len() != names.len()) {
                let (row, fields, columns) = (index + 1, rows[index].len(), names.len());
                bail!("row {row} has {fields} fields, but there are {columns} columns");
            }
            let control_row = |column: usize| {
                let index = rows.iter().position(|row| !fits_header(&row[column]))?;
                Some(index + 1)
            };
            let control_rows = (0..names.len()).map(control_row).collect();
            Ok(Self {
                names,
                rows,
                control_rows,
            })
        };
        read().with_context(|| format!("cannot use the data file {}", path.display()))
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn column(&self, name: &str) -> Result<usize> {
        ensure!(
            !self.rows.is_empty(),
            "{{{{csv:{name}}}}} needs --data-file, or `data` in a scenario's group"
        );
        let is_exact = self.names.iter().any(|known| known == name);
        let mut found = (0..self.names.len()).filter(|&column| {
            let known = &self.names[column];
            known == name || !is_exact && known.eq_ignore_ascii_case(name)
        });
        match (found.next(), found.next()) {
            (Some(column), None) => Ok(column),
            (Some(_), Some(_)) => bail!("the data file has two columns named {name:?}"),
            (None, _) => bail!(
                "the data file has no column {name:?}, only {:?}",
                self.names
            ),
        }
    }

    /// Counted from 1. Such a value cannot go in a header.
    pub fn first_row_with_control_character(&self, column: usize) -> Option<usize> {
        self.control_rows[column]
    }

    /// The value for the request with this number. After the last row comes the first.
    pub fn value(&self, number: u64, column: usize) -> &str {
        &self.rows[(number % self.rows.len() as u64) as usize][column]
    }
}

/// The line of names shows the dialect: its separator, and whether a space follows that.
fn reader(text: &str) -> csv::Reader<&[u8]> {
    // Excel's way of naming the separator.
    let (stated, text) = match text
        .strip_prefix("sep=")
        .and_then(|rest| rest.split_once('\n'))
    {
        Some((separator, rest)) => (separator.bytes().next(), rest),
        None => (None, text),
    };
    let names = text.split(['\r', '\n']).next().unwrap_or_default();
    let unquoted = || names.split('"').step_by(2).flat_map(str::bytes);
    let seen = |separator: &u8| unquoted().any(|byte| byte == *separator);
    let separator = stated.or((*b",;\t").into_iter().find(seen)).unwrap_or(b',');
    let is_spaced = names
        .as_bytes()
        .windows(2)
        .any(|pair| pair == [separator, b' ']);
    csv::ReaderBuilder::new()
        .flexible(true)
        .delimiter(separator)
        .trim(if is_spaced {
            csv::Trim::All
        } else {
            csv::Trim::None
        })
        .from_reader(text.as_bytes())
}
