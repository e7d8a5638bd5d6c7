//! A request as records, at the pace of the back end.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use highwater_http::{Refusal, fastcgi};
use highwater_transport::Stream as Wire;

use crate::handler::gateway::{Job, Spool};
use crate::handler::proxy::Upload;
use crate::message::buffered::Gathered;
use crate::message::{Frame, Next, Source, Stream};

type Reading = Pin<Box<dyn Future<Output = Result<Bytes, Refusal>>>>;

/// A body that is on disk.
struct Records {
    body: Spool,
    offset: u64,
    reading: Option<Reading>,
}

pub fn begin(job: &Job, keeps_connection: bool, wire: &mut Wire) -> Upload {
    let out = wire.output();
    fastcgi::begin(keeps_connection, job.variables.iter(), out);
    if let Spool::Memory(bytes) = &job.body {
        fastcgi::body(bytes, out);
        fastcgi::end(out);
        return Upload::default();
    }
    let records = Records {
        body: job.body.clone(),
        offset: 0,
        reading: None,
    };
    let mut body = Gathered {
        rest: Some(Stream::new(None, records)),
        // With a length, it is sent as it is.
        len: Some(job.body.len()),
        ..Gathered::default()
    };
    Upload::begin(Some(&mut body), std::iter::empty(), [], wire)
}

impl Source for Records {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        if self.offset == self.body.len() {
            return Poll::Ready(Ok(None));
        }
        let read = || Box::pin(self.body.clone().read(self.offset)) as Reading;
        let batch = ready!(self.reading.get_or_insert_with(read).as_mut().poll(cx))?;
        self.reading = None;
        self.offset += batch.len() as u64;
        let mut records = Vec::new();
        fastcgi::body(&batch, &mut records);
        if self.offset == self.body.len() {
            fastcgi::end(&mut records);
        }
        Poll::Ready(Ok(Some(Frame::Data(records.into()))))
    }
}
