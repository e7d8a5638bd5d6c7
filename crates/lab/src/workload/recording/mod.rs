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

use std::cell::RefCell;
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
pub use pace::InTimeOrder;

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
    List,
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
        !matches!(self.format, Format::List)
    }

    /// The requests to send, in the file's order.
    pub fn entries(self: &Arc<Self>, reading: &SharedReading) -> Box<dyn Iterator<Item = Entry>> {
        let lines = || Lines::new(&self.file);
        let (recording, selection) = (Arc::clone(self), self.selection.clone());
        let mut items: Box<dyn Iterator<Item = Item>> = match &self.format {
            Format::Log => Box::new(lines().map(log::item)),
            Format::List => Box::new(list::items(lines())),
            Format::Har(_) => Box::new((0..).map_while(move |index| match &recording.format {
                Format::Har(items) => items.get(index).cloned(),
                _ => None,
            })),
        };
        reading.borrow_mut().file = self.path.display().to_string();
        let reading = Rc::clone(reading);
        Box::new(std::iter::from_fn(move || {
            let mut reading = reading.borrow_mut();
            for Item { at, text, entry } in &mut items {
                reading.read += 1;
                match entry.and_then(|entry| entry.select(&selection)) {
                    Ok(entry) => return Some(entry),
                    Err(skip) => reading.skip(skip, at, &text),
                }
            }
            reading.to_the_end = true;
            None
        }))
    }

    /// The same, and after the last the first again. The tally is of the first pass.
    pub fn calls(self: &Arc<Self>, reading: &SharedReading) -> impl Iterator<Item = Call> + use<> {
        let (recording, mut pass) = (Arc::clone(self), self.entries(reading));
        std::iter::from_fn(move || {
            let entry = pass.next().or_else(|| {
                pass = recording.entries(&SharedReading::default());
                pass.next()
            });
            Some(entry?.call)
        })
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
        let listed = list::items(sample.into_iter()).filter(|item| item.entry.is_ok());
        let listed = listed.count();
        // In compressed bytes, a line now and then begins with a slash and would pass for a path.
        ensure!(
            logged > 0 || binary <= listed,
            "it is not text (if it is compressed with anything but gzip, decompress it first)"
        );
        Ok(if listed > logged {
            Self::List
        } else {
            Self::Log
        })
    }
}

/// Why an item gives no request.
type Parsed = std::result::Result<Entry, Skip>;
