//! A table of the file. An unknown key is an error, and so is a known key that no reader takes.

use super::{Error, Result, Value};

/// How alike two keys must be, from 0 to 1, for one to be offered in place of the other.
const MIN_SIMILARITY: f64 = 0.75;

#[derive(Clone)]
pub struct Table<'a> {
    pub whole: Value<'a>,
    untaken: Vec<Value<'a>>,
}

impl<'a> Table<'a> {
    pub(super) fn new(whole: Value<'a>, keys: &[&[&str]]) -> Result<Self> {
        // The top level is the first table to be read.
        let owned = || keys.concat().into_iter().map(String::from).collect();
        whole.document.shared.top_keys.get_or_init(owned);
        let untaken = whole.entries()?;
        let is_known = |entry: &&Value<'_>| keys.iter().any(|keys| keys.contains(&entry.key));
        match untaken.iter().find(|entry| !is_known(entry)) {
            Some(entry) => Err(unknown(entry, whole.key, keys)),
            None => Ok(Self { whole, untaken }),
        }
    }

    /// A table with no keys, whose errors point at `whole`.
    pub fn empty(whole: Value<'a>) -> Self {
        let untaken = Vec::new();
        Self { whole, untaken }
    }

    pub fn is_empty(&self) -> bool {
        self.untaken.is_empty()
    }

    pub fn peek(&self, key: &str) -> Option<Value<'a>> {
        self.untaken.iter().find(|entry| entry.key == key).copied()
    }

    pub fn has(&self, key: &str) -> bool {
        self.peek(key).is_some()
    }

    pub fn take(&mut self, key: &str) -> Option<Value<'a>> {
        let at = self.untaken.iter().position(|entry| entry.key == key)?;
        Some(self.untaken.remove(at))
    }

    pub fn require(&mut self, key: &str) -> Result<Value<'a>> {
        self.take(key)
            .ok_or_else(|| self.whole.error(format_args!("`{key}` is missing")))
    }

    /// Takes a key that may be absent, and reads its value.
    pub fn get<T>(
        &mut self,
        key: &str,
        read: impl FnOnce(&Value<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.take(key).as_ref().map(read).transpose()
    }

    /// False unless it is given.
    pub fn flag(&mut self, key: &str) -> Result<bool> {
        Ok(self.get(key, Value::boolean)?.unwrap_or(false))
    }

    /// Empty unless it is given.
    pub fn list(&mut self, key: &str) -> Vec<Value<'a>> {
        self.take(key).map_or_else(Vec::new, |value| value.list())
    }

    pub fn each<T>(&mut self, key: &str, read: impl Fn(&Value<'a>) -> Result<T>) -> Result<Vec<T>> {
        self.list(key).iter().map(read).collect()
    }

    pub fn into_untaken(self) -> Vec<Value<'a>> {
        self.untaken
    }

    pub fn finish(self) -> Result<()> {
        match self.untaken.first() {
            Some(entry) => Err(entry.blame(format_args!(
                "`{}` has no meaning beside the other keys of this {}",
                entry.key, self.whole.key
            ))),
            None => Ok(()),
        }
    }
}

fn unknown(entry: &Value<'_>, table: &str, lists: &[&[&str]]) -> Error {
    let mut keys = lists.concat();
    keys.sort_unstable();
    keys.dedup();
    let key = entry.key;
    let mut top_keys = entry.document.shared.top_keys.get().into_iter().flatten();
    if top_keys.any(|top| top == key) {
        return entry.blame(match table {
            "" => format!("`{key}` belongs in the main file: an included one holds only sites"),
            _ => format!("`{key}` belongs at the top of the file, before any [table]"),
        });
    }
    let spelt = key.to_lowercase().replace('_', "-");
    let likeness = |known: &str| {
        strsim::jaro_winkler(&spelt, known)
            .max(strsim::normalized_damerau_levenshtein(&spelt, known))
    };
    let nearest = keys
        .iter()
        .filter(|known| likeness(known) >= MIN_SIMILARITY)
        .max_by(|one, other| likeness(one).total_cmp(&likeness(other)));
    let place = match table {
        "" => "at the top level".into(),
        table => format!("in `{table}`"),
    };
    entry.blame(match nearest {
        Some(nearest) => format!("unknown key `{key}` {place} (did you mean `{nearest}`?)"),
        None => format!(
            "unknown key `{key}` {place} (its keys are {})",
            keys.join(", ")
        ),
    })
}
