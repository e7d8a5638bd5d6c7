//! A request in progress on a back end's stream, with its upload and its response timeout.

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use highwater_http::h2::ErrorCode;
use highwater_http::{Refusal, Status};
use highwater_io::task::TaskId;
use highwater_io::{now, poll_deadline};

use super::upload::Upload;
use crate::backend::h2::{BackendHead, BackendStream, Broken};
use crate::backend::{Failure, FailureKind};
use crate::handler::exchange::{AwaitsHead, BackendExchange, Download, UploadProgress};
use crate::message::Frame;
use crate::message::spool::RequestBody;

const RESET: Refusal = Refusal::new(Status::BAD_GATEWAY, "the back end reset the stream");
const WRONG_LENGTH: Refusal = Refusal::new(
    Status::BAD_GATEWAY,
    "the back end's response differs from its Content-Length",
);

pub struct Call {
    stream: Rc<BackendStream>,
    upload: Option<Rc<RefCell<Upload>>>,
    /// Goes on with an upload that is unfinished when the response's head arrives.
    upload_task: TaskId,
    /// How long the back end may be silent. `None` is no limit.
    timeout: Option<Duration>,
    waiting_since: Option<Instant>,
    /// How much more content the response's Content-Length promises.
    expected_bytes: Option<u64>,
    is_grpc: bool,
    /// Whether the response is in gRPC too, and so passes at its client's pace.
    is_live: bool,
}

impl Call {
    pub fn new(
        stream: BackendStream,
        upload: Option<Upload>,
        timeout: Duration,
        is_grpc: bool,
    ) -> Self {
        Self {
            stream: Rc::new(stream),
            upload: upload.map(|upload| Rc::new(upload.into())),
            upload_task: TaskId::NOBODY,
            timeout: Some(timeout),
            waiting_since: None,
            expected_bytes: None,
            is_grpc,
            is_live: false,
        }
    }

    /// Uploads until the final head arrives. Each interim one is shown to `on_interim`.
    pub fn poll_head(
        &mut self,
        on_interim: impl Fn(Status, &[u8]),
        cx: &mut Context<'_>,
    ) -> Poll<Result<Result<BackendHead, Broken>, Failure>> {
        if let Some(upload) = &self.upload {
            let sent = upload.borrow_mut().send(&self.stream, cx);
            sent.map_err(|refusal| Failure::new(refusal, FailureKind::Client))?;
        }
        loop {
            match self.stream.poll_head(cx) {
                Poll::Ready(Ok(head)) if head.status.is_interim() => {
                    on_interim(head.status, &head.lines)
                }
                Poll::Ready(head) => return Poll::Ready(Ok(head)),
                Poll::Pending => return self.poll_timeout().map(Err),
            }
        }
    }

    /// Gives `body` back what has been sent of it. False if that is no longer kept.
    pub fn rewind(&mut self, body: &mut RequestBody) -> bool {
        (self.upload.as_ref()).is_some_and(|upload| upload.borrow_mut().rewind(body))
    }

    /// From now on the upload needs a task, because the response is polled only while its client
    /// takes it.
    pub fn begin_download(&mut self, len: Option<u64>, is_live: bool) {
        (self.expected_bytes, self.waiting_since, self.is_live) = (len, None, is_live);
        let is_over = self.upload_progress() == UploadProgress::Over;
        let Some(upload) = self.upload.take().filter(|_| !is_over) else {
            return;
        };
        upload.borrow_mut().stop_keeping();
        self.upload = Some(Rc::clone(&upload));
        let stream = Rc::clone(&self.stream);
        self.upload_task = highwater_io::spawn(poll_fn(move |cx| {
            let upload = &mut *upload.borrow_mut();
            if let Err(refusal) = upload.send(&stream, cx) {
                upload.fault = Some(refusal);
                stream.cancel();
            } else if upload.progress != UploadProgress::Over {
                return Poll::Pending;
            }
            Poll::Ready(())
        }));
    }

    /// Time that is spent waiting for the client does not count, since its connection limits that.
    /// A gRPC client may be silent as long as a back end may.
    fn poll_timeout(&mut self) -> Poll<Failure> {
        let has_moved = (self.upload.as_ref()).is_some_and(|it| it.borrow_mut().take_has_moved());
        let awaits_client = self.upload_progress() == UploadProgress::AwaitsClient;
        let Some(timeout) = self.timeout else {
            return Poll::Pending;
        };
        let since = self.waiting_since.get_or_insert_with(now);
        if has_moved || (awaits_client && !self.is_grpc) {
            *since = now();
        }
        ready!(poll_deadline(*since + timeout));
        if awaits_client {
            return Poll::Ready(Failure::new(Failure::SILENT, FailureKind::Client));
        }
        self.stream.retire_connection();
        Poll::Ready(Failure::new(Failure::SILENT, FailureKind::Backend))
    }
}

/// A cancelled stream is no fault of the back end: its client's body or deadline has caused that.
pub fn cut_short(broken: Broken) -> Failure {
    match broken {
        Broken::Reset(ErrorCode::CANCEL) => Failure::new(RESET, FailureKind::Client),
        Broken::Reset(_) => Failure::bad_response(RESET),
        Broken::ConnectionLost => Failure::bad_response(Failure::CUT_SHORT),
    }
}

impl AwaitsHead for Call {
    fn upload_progress(&self) -> UploadProgress {
        (self.upload.as_ref()).map_or(UploadProgress::Over, |upload| upload.borrow().progress)
    }
}

impl Download for Call {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame>, Failure>> {
        let failure = |broken| match self.upload.as_ref().and_then(|it| it.borrow().fault) {
            Some(refusal) => Failure::new(refusal, FailureKind::Client),
            None => cut_short(broken),
        };
        let Poll::Ready(frame) = self.stream.poll_frame(cx).map_err(failure)? else {
            return self.poll_timeout().map(Err);
        };
        self.waiting_since = None;
        if let Some(expected) = &mut self.expected_bytes {
            let left = match &frame {
                Some(Frame::Data(data)) => expected.checked_sub(data.len() as u64),
                _ => (*expected == 0).then_some(0),
            };
            *expected = left.ok_or(Failure::bad_response(WRONG_LENGTH))?;
        }
        Poll::Ready(Ok(frame))
    }

    fn exchange(&self) -> Option<&BackendExchange> {
        None
    }

    fn is_live(&self) -> bool {
        self.is_live
    }

    fn allow_silence(&mut self) {
        self.timeout = None;
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if self.upload_progress() != UploadProgress::Over {
            self.stream.cancel();
            self.upload_task.wake();
        }
    }
}
