//! Shares a worker's descriptors among streams, each of which may come to hold a file or a
//! connection to a back end.
//!
//! A connection's own descriptors cover one stream, as they do a request over HTTP/1. It gets more
//! only while it holds less than a part of what is spare, so a few greedy connections cannot take
//! all (Choudhury and Hahne's dynamic threshold). Its other requests wait, oldest first, before
//! they are routed.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use highwater_http::h2::StreamId;
use highwater_io::{now, poll_deadline};

use super::streams::Streams;
use crate::proto::table::{ConnectionTable, DescriptorPermit};

/// A connection may hold one descriptor for this many that are spare.
const SPARE_PER_HELD: usize = 4;
/// How often a connection with waiting requests looks for what other connections have given back.
const RETRY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Descriptors {
    /// Cloned by each [`Grant`].
    holders: Rc<()>,
    waiting: VecDeque<StreamId>,
}

/// Lets a stream hold descriptors until it closes.
pub struct Grant {
    _holder: Rc<()>,
    _permit: Option<DescriptorPermit>,
}

impl Descriptors {
    #[inline]
    fn held(&self) -> usize {
        Rc::strong_count(&self.holders) - 1
    }

    #[inline]
    fn has_room(&self, table: &ConnectionTable) -> bool {
        self.held() == 0 || self.held() * SPARE_PER_HELD <= table.spare_descriptors()
    }

    fn grant(&self, table: &ConnectionTable) -> Grant {
        Grant {
            _permit: (self.held() > 0)
                .then(|| table.descriptor_permit())
                .flatten(),
            _holder: Rc::clone(&self.holders),
        }
    }
}

impl Streams {
    /// Whether a new request may be routed now.
    #[inline]
    pub fn has_descriptor_room(&self) -> bool {
        let descriptors = &self.state().descriptors;
        descriptors.waiting.is_empty() && descriptors.has_room(&self.context.connections)
    }

    pub fn grant_descriptors(&self, id: StreamId) {
        let state = &mut *self.state();
        if let Some(stream) = state.connection.stream(id) {
            stream.data.grant = Some(state.descriptors.grant(&self.context.connections));
            stream
                .data
                .channel
                .iter()
                .for_each(|channel| channel.wake());
        }
    }

    pub fn queue_for_descriptors(&self, id: StreamId) {
        let state = &mut *self.state();
        let waiting = &mut state.descriptors.waiting;
        waiting.retain(|&id| state.connection.stream(id).is_some());
        waiting.push_back(id);
    }

    pub fn has_descriptors(&self, id: StreamId) -> bool {
        (self.state().connection.stream(id)).is_some_and(|stream| stream.data.grant.is_some())
    }

    /// The connection's task calls this whenever streams may have closed.
    #[inline]
    pub fn serve_descriptor_queue(&self) {
        while !self.state().descriptors.waiting.is_empty() {
            if !(self.state().descriptors).has_room(&self.context.connections) {
                let _ = poll_deadline(now() + RETRY);
                return;
            }
            let next = self.state().descriptors.waiting.pop_front();
            next.into_iter().for_each(|id| self.grant_descriptors(id));
        }
    }
}
