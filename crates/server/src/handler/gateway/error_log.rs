//! Copies a script's standard error to the server's log. The text may come from a client, so
//! control characters are escaped and the amount is limited.

use std::cell::Cell;
use std::time::{Duration, Instant};

use highwater_io::now;

use super::Script;
use crate::telemetry::error_log::{self, Throttle};

const MAX_LINE_BYTES: usize = 2048;
const MAX_LINES_PER_REQUEST: usize = 50;
/// For each worker.
const MAX_LINES_PER_SECOND: usize = 200;

thread_local! {
    /// When the current second began, and the lines logged in it.
    static WINDOW: Cell<Option<(Instant, usize)>> = const { Cell::new(None) };
    static FLOODS: Throttle = Throttle::default();
}

pub struct ErrorLog {
    script: Vec<u8>,
    /// The start of the line that has not ended yet.
    line: Vec<u8>,
    lines: usize,
}

impl ErrorLog {
    pub fn new(script: &Script) -> Self {
        let name = script.file.as_ref().unwrap_or(&script.name);
        Self {
            script: if name.is_empty() {
                b"/".into()
            } else {
                name.clone()
            },
            line: Vec::new(),
            lines: 0,
        }
    }

    pub fn write(&mut self, text: &[u8]) {
        for part in text.split_inclusive(|&byte| byte == b'\n') {
            if self.lines > MAX_LINES_PER_REQUEST {
                return;
            }
            let room = MAX_LINE_BYTES - self.line.len();
            self.line.extend_from_slice(&part[..part.len().min(room)]);
            if part.ends_with(b"\n") {
                self.end_line();
            }
        }
    }

    /// Logs a message of the server's own about this script.
    pub fn note(&mut self, text: &str) {
        self.end_line();
        self.post(text);
    }

    fn end_line(&mut self) {
        let line = escape(self.line.trim_ascii_end());
        self.line.clear();
        if !line.is_empty() {
            self.lines += 1;
            match self.lines > MAX_LINES_PER_REQUEST {
                true => self.post("the rest of its errors are left out"),
                false => self.post(&line),
            }
        }
    }

    fn post(&self, text: &str) {
        let present = WINDOW
            .get()
            .filter(|(began, _)| now() - *began < Duration::from_secs(1));
        let (began, count) = present.unwrap_or((now(), 0));
        if count < MAX_LINES_PER_SECOND {
            WINDOW.set(Some((began, count + 1)));
            error_log::post(format!("script {}: {text}", escape(&self.script)));
        } else {
            FLOODS.with(|floods| {
                floods.post(format_args!(
                    "scripts write too many errors: leaving some out"
                ))
            });
        }
    }
}

impl Drop for ErrorLog {
    fn drop(&mut self) {
        self.end_line();
    }
}

fn escape(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for character in String::from_utf8_lossy(bytes).chars() {
        match character {
            '"' | '\'' | '\\' => text.push(character),
            _ => text.extend(character.escape_debug()),
        }
    }
    text
}
