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
            let mut reader = csv::ReaderBuilder::new().flexible(true).from_path(path)?;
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
        let mut found = (0..self.names.len()).filter(|&column| self.names[column] == name);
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
