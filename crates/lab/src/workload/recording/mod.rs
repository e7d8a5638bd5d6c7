//! A user's own traffic: an access log, a list of URLs, or a HAR file.
//!
//! Each line or entry becomes a request, or is counted with the reason why it did not. Only a HAR
//! file is held in memory, and that without its replies.

mod entry;
mod har;
mod lines;
mod list;
mod log;
mod pace;
mod placeholders;
mod timestamp;

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::Call;
use crate::results::{Reading, Skip};
use entry::Item;
pub use entry::{CONNECTION_FIELDS, Entry, is_credential};
use lines::Lines;
use list::Layout;
pub use pace::InTimeOrder;
pub use placeholders::Placeholders;

/// How many lines are looked at to tell the format.
const SAMPLE_LINES: usize = 200;

/// The flags that choose what of a recording is sent.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[group(id = "selection")]
pub struct Selection {
    /// Replay every method with its body, and not only GET and HEAD
    #[arg(long, help_heading = "Workload")]
    pub all_methods: bool,

    /// Send the recorded cookies and credentials too
    #[arg(long, help_heading = "Workload")]
    pub keep_credentials: bool,

    /// Leave out what was recorded for any other host
    #[arg(long, value_name = "NAME", help_heading = "Workload")]
    pub only_host: Option<String>,
}

pub struct Recording {
    path: PathBuf,
    file: Arc<File>,
    format: Format,
    selection: Selection,
}

enum Format {
    Log,
    List(Layout),
    Har(Vec<Item>),
}

/// What a reader has made of the file so far.
pub type SharedReading = Rc<RefCell<Reading>>;

impl Recording {
    /// Fails unless there is at least one request to send.
    pub fn open(path: &Path, selection: &Selection) -> Result<Arc<Self>> {
        let open = || {
            ensure!(
                path.metadata()?.is_file(),
                "it must be a regular file, since it is read more than once"
            );
            let file = Arc::new(File::open(path)?);
            let recording = Arc::new(Self {
                path: path.to_owned(),
                format: Format::of(&file)?,
                selection: selection.clone(),
                file,
            });
            recording.check_selection()?;
            let reading = SharedReading::default();
            if recording.entries(&reading).next().is_none() {
                bail!("it has no request to send\n{}", reading.borrow());
            }
            Ok(recording)
        };
        open().with_context(|| format!("cannot use {}", path.display()))
    }

    /// Whether it says when each request was made, and how large the reply was.
    pub fn has_times(&self) -> bool {
        !matches!(self.format, Format::List(_))
    }

    /// Fails on a bad placeholder near the start of a list, before anything is sent. Says whether
    /// any entry reads the data file, which may take a look at all of them.
    pub fn check_placeholders(self: &Arc<Self>, placeholders: &Placeholders) -> Result<bool> {
        let mut reads_table = false;
        for (index, Item { at, entry, .. }) in self.items().enumerate() {
            let is_sample = index < SAMPLE_LINES;
            if self.has_times() || !is_sample && (reads_table || placeholders.table.is_empty()) {
                break;
            }
            if let Ok(mut entry) = entry.and_then(|entry| entry.select(&self.selection)) {
                let location = || format!("{}, line {at}", self.path.display());
                reads_table |= placeholders.fill(&mut entry, 0).with_context(location)?;
            }
        }
        Ok(reads_table)
    }

    /// The requests to send, in the file's order.
    pub fn entries(self: &Arc<Self>, reading: &SharedReading) -> Box<dyn Iterator<Item = Entry>> {
        self.entries_with(reading, Ok)
    }

    /// As [`Self::entries`] with placeholders filled in, and after the last entry the first again.
    /// `reading` counts the first pass.
    pub fn calls(
        self: &Arc<Self>,
        reading: &SharedReading,
        placeholders: Placeholders,
    ) -> impl Iterator<Item = Call> + use<> {
        let (is_list, number) = (!self.has_times(), Rc::new(Cell::new(0)));
        let fill = move |mut entry: Entry| {
            if is_list {
                let filled = placeholders.fill(&mut entry, number.get());
                filled.map_err(|_| Skip::BadPlaceholder)?;
                number.update(|number| number + 1);
            }
            Ok(entry)
        };
        let (recording, mut pass) = (Arc::clone(self), self.entries_with(reading, fill.clone()));
        std::iter::from_fn(move || {
            let entry = pass.next().or_else(|| {
                pass = recording.entries_with(&SharedReading::default(), fill.clone());
                pass.next()
            });
            Some(entry?.call)
        })
    }

    /// Refuses a flag that this file gives nothing to act on.
    fn check_selection(self: &Arc<Self>) -> Result<()> {
        ensure!(
            !self.selection.keep_credentials || !matches!(self.format, Format::Log),
            "--keep-credentials does not apply: no header is replayed from a log (add them with -H)"
        );
        let names_host = |item: Item| item.entry.is_ok_and(|entry| entry.host.is_some());
        ensure!(
            self.selection.only_host.is_none() || self.items().take(SAMPLE_LINES).any(names_host),
            "--only-host does not apply: its first {SAMPLE_LINES} entries name no host"
        );
        Ok(())
    }

    fn entries_with(
        self: &Arc<Self>,
        reading: &SharedReading,
        finish: impl Fn(Entry) -> Parsed + 'static,
    ) -> Box<dyn Iterator<Item = Entry>> {
        let (mut items, selection) = (self.items(), self.selection.clone());
        reading.borrow_mut().file = self.path.display().to_string();
        let reading = Rc::clone(reading);
        Box::new(std::iter::from_fn(move || {
            let mut reading = reading.borrow_mut();
            for Item { at, text, entry } in &mut items {
                reading.read += 1;
                match entry
                    .and_then(|entry| entry.select(&selection))
                    .and_then(&finish)
                {
                    Ok(entry) => return Some(entry),
                    Err(skip) => reading.skip(skip, at, &text),
                }
            }
            reading.to_the_end = true;
            None
        }))
    }

    fn items(self: &Arc<Self>) -> Box<dyn Iterator<Item = Item>> {
        let recording = Arc::clone(self);
        match self.format {
            Format::Log => Box::new(Lines::new(&self.file).map(log::item)),
            Format::List(layout) => Box::new(list::items(Lines::new(&self.file), layout)),
            Format::Har(_) => Box::new((0..).map_while(move |index| match &recording.format {
                Format::Har(items) => items.get(index).cloned(),
                _ => None,
            })),
        }
    }
}

impl Format {
    /// Goes by what most of the first lines are, since any one of them may be garbage.
    fn of(file: &Arc<File>) -> Result<Self> {
        let sample: Vec<_> = Lines::new(file).take(SAMPLE_LINES).collect();
        let first = sample.first().context("it is empty")?;
        let logged = sample.iter().filter(|line| log::is_record(&line.text));
        let logged = logged.count();
        if logged == 0 && first.text.starts_with(b"{") {
            return Ok(Self::Har(har::items(lines::decoded(file)?)?));
        }
        let binary = sample.iter().filter(|line| line.text.contains(&0)).count();
        let layout = Layout::of(&sample);
        let listed = list::items(sample.into_iter(), layout);
        let listed = listed.filter(|item| matches!(item.entry, Ok(_) | Err(Skip::Ambiguous)));
        let listed = listed.count();
        // In compressed bytes, a line now and then begins with a slash and would pass for a path.
        ensure!(
            logged > 0 || binary <= listed,
            "it is not text (if it is compressed with anything but gzip, decompress it first)"
        );
        Ok(if listed > logged {
            Self::List(layout)
        } else {
            Self::Log
        })
    }
}

/// Why an item gives no request.
type Parsed = std::result::Result<Entry, Skip>;
