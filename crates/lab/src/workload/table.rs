//! The CSV file that `{{csv:COLUMN}}` reads.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

/// Named columns and at least one row, or nothing at all when there is no file.
#[derive(Default)]
pub struct Table {
    names: Vec<String>,
    rows: Vec<csv::StringRecord>,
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
            Ok(Self { names, rows })
        };
        read().with_context(|| format!("cannot use the data file {}", path.display()))
    }

    pub fn column(&self, name: &str) -> Result<usize> {
        ensure!(
            !self.rows.is_empty(),
            "{{{{csv:{name}}}}} needs --data-file"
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

    /// A column's values, from the first row to the last.
    pub fn values(&self, column: usize) -> impl Iterator<Item = &str> {
        self.rows.iter().map(move |row| &row[column])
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
