//! Fills in the placeholders of a list's targets. In a log or a HAR file, braces are just text.

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use http::HeaderValue;

use super::Entry;
use crate::text;
use crate::workload::table::Table;
use crate::workload::template::{Escape, Template, Values};

#[derive(Clone)]
pub struct Placeholders {
    pub table: Arc<Table>,
    pub seed: u64,
}

impl Placeholders {
    /// Makes the entry the request with this number. Says whether it read the table.
    pub fn fill(&self, entry: &mut Entry, number: u64) -> Result<bool> {
        // The slots count down, apart from those of the command line's headers.
        let (mut slot, mut reads_table) = (u64::MAX, false);
        let mut render = |text: &[u8], place| -> Result<Option<Bytes>> {
            let Some(text) = str::from_utf8(text).ok().filter(|text| text.contains("{{")) else {
                return Ok(None);
            };
            let template = Template::parse(text, place, &self.table)?;
            reads_table |= template.reads_table();
            slot -= 1;
            Ok(Some(template.render(Values {
                number,
                slot,
                seed: self.seed,
                table: &self.table,
                variables: &[],
            })))
        };
        let target = entry.target_template.take().unwrap_or_default();
        if let Some(target) = render(target.as_bytes(), Escape::Path)? {
            entry.call.target = String::from_utf8(target.into())?;
        }
        for (_, value) in &mut entry.call.headers {
            if let Some(filled) = render(value.as_bytes(), Escape::Header)? {
                *value = HeaderValue::from_maybe_shared(filled)?;
            }
        }
        let Some(body) = &entry.call.body else {
            return Ok(reads_table);
        };
        let escape = Escape::for_media_type(entry.content_type().unwrap_or_default());
        // A body with no placeholder stays as it is, whatever its encoding.
        let text = text::read_bytes(&body[..])?;
        if let Some(body) = render(&text, escape)? {
            entry.call.body = Some(body);
        }
        Ok(reads_table)
    }
}
