//! Looks at the frames that [`Connection::receive`] has yet to take.

use super::frame::{self, Frame};
use super::{Connection, Expects, StreamId};

impl<T> Connection<T> {
    /// Whether `input` has a whole frame that opens a stream, or that goes on with a head.
    pub fn has_request(&self, input: &[u8]) -> bool {
        (self.preview(input))
            .any(|frame| self.opens_stream(&frame) || frame.kind == frame::CONTINUATION)
    }

    /// How many streams `input` opens or resets.
    pub fn count_opens_and_resets(&self, input: &[u8]) -> usize {
        (self.preview(input))
            .filter(|frame| self.opens_stream(frame) || frame.kind == frame::RST_STREAM)
            .count()
    }

    /// The streams that `input` resets, in order.
    pub fn resets(&self, input: &[u8]) -> Vec<StreamId> {
        let resets = self.preview(input);
        let resets = resets.filter(|frame| frame.kind == frame::RST_STREAM);
        let mut ids: Vec<_> = resets.map(|frame| frame.stream).collect();
        ids.sort_unstable();
        ids
    }

    fn opens_stream(&self, frame: &Frame<'_>) -> bool {
        frame.kind == frame::HEADERS && frame.stream > self.last_id
    }

    fn preview<'a>(&self, mut input: &'a [u8]) -> impl Iterator<Item = Frame<'a>> {
        if matches!(self.expects, Expects::Preface) {
            input = input.get(frame::PREFACE.len()..).unwrap_or_default();
        }
        std::iter::from_fn(move || Frame::take(&mut input).ok()?)
    }
}
