//! Turns a script's output into a response. A truncated body ends in an error.

use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use highwater_http::cgi::{Head, HeadReader};
use highwater_http::hop::HopByHop;
use highwater_http::{FieldLines, Refusal, Status};
use highwater_io::{now, timeout_at};

use crate::backend::{Failure, Permit, Pool};
use crate::handler::exchange::{self, AwaitsHead, BackendExchange, Download, UploadProgress};
use crate::message::spool::Storage;
use crate::message::{Body, Frame, Response};

/// Closing a script's output can abort the script at its next write. So output that nobody needs
/// is read and discarded, within these limits.
const MAX_DISCARD_TIME: Duration = Duration::from_secs(1);
const MAX_DISCARD_BYTES: usize = 256 * 1024;

const NO_HEAD: Refusal = Refusal::new(Status::BAD_GATEWAY, "the script ended without a whole head");

/// A running script's standard output.
pub trait ScriptOutput: 'static {
    /// The next bytes, never empty. `None` at the end of the output.
    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Failure>>;

    /// As [`Download::allow_silence`].
    fn allow_silence(&mut self);

    /// As [`Download::exchange`].
    fn exchange(&self) -> Option<&BackendExchange>;
}

struct ResponseReader<O: ScriptOutput> {
    /// `None` once it has ended.
    output: Option<O>,
    head: HeadReader,
    /// The start of the body, which was read together with the head.
    first: Bytes,
    /// How much more of the body is needed, if that is known.
    left: Option<u64>,
}

/// Returns once the response has begun.
pub async fn relay(
    output: impl ScriptOutput,
    is_head_request: bool,
    permit: Permit,
    pool: &Rc<Pool>,
    storage: &Arc<Storage>,
) -> Result<Response, Failure> {
    let reader = ResponseReader {
        output: Some(output),
        head: HeadReader::default(),
        first: Bytes::new(),
        left: None,
    };
    let ((response, len), mut reader, permit) =
        exchange::await_head(reader, permit, ResponseReader::poll_head).await?;
    let has_body = response.status.has_body() && !matches!(response.body, Body::LocalRedirect(_));
    if has_body && !is_head_request {
        reader.left = len;
        return exchange::relay_body(response, len, reader, permit, pool, storage).await;
    }
    permit.answered(response.status);
    Ok(match has_body {
        true => exchange::with_stated_len(response, len),
        false => response,
    })
}

/// The response without its body, and the script's `Content-Length` if it gave one.
fn translate(head: Head) -> (Response, Option<u64>) {
    match head {
        Head::Document {
            status,
            fields,
            len,
        } => {
            let (lines, mut kept) = (FieldLines(&fields), Vec::with_capacity(fields.len()));
            let hop = HopByHop::of(lines.named("connection"));
            lines.copy_if(&mut kept, |name, _| !hop.contains(name));
            (
                Response {
                    status,
                    fields: kept.into(),
                    body: Body::Empty,
                },
                len,
            )
        }
        Head::LocalRedirect(target) => {
            let response = Response {
                status: Status::FOUND,
                fields: Bytes::from_static(b"Cache-Control: no-store\r\n"),
                body: Body::LocalRedirect(target.into()),
            };
            (response, None)
        }
    }
}

impl<O: ScriptOutput> ResponseReader<O> {
    /// Afterwards none of the body is needed, until the caller sets `left`.
    fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(Response, Option<u64>), Failure>> {
        loop {
            let data = ready!(self.poll_output(cx))?.ok_or(Failure::bad_response(NO_HEAD))?;
            if let Some((head, used)) = self.head.read(&data).map_err(Failure::bad_response)? {
                (self.first, self.left) = (data.slice(used..), Some(0));
                return Poll::Ready(Ok(translate(head)));
            }
        }
    }

    fn poll_output(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Failure>> {
        if !self.first.is_empty() {
            return Poll::Ready(Ok(Some(std::mem::take(&mut self.first))));
        }
        let Some(output) = &mut self.output else {
            return Poll::Ready(Ok(None));
        };
        let next = ready!(output.poll_data(cx));
        self.output.take_if(|_| !matches!(next, Ok(Some(_))));
        Poll::Ready(next)
    }
}

impl<O: ScriptOutput> AwaitsHead for ResponseReader<O> {
    fn poll_status(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Status, Failure>>> {
        self.poll_head(cx)
            .map_ok(|(response, _)| response.status)
            .map(Some)
    }

    fn upload_progress(&self) -> UploadProgress {
        (self.exchange()).map_or(UploadProgress::Over, |it| it.upload.progress())
    }
}

impl<O: ScriptOutput> Download for ResponseReader<O> {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame>, Failure>> {
        if self.left == Some(0) {
            // The end of the output has usually arrived too, and then no task is needed to discard it.
            let _ = self.poll_output(cx);
            return Poll::Ready(Ok(None));
        }
        Poll::Ready(match (ready!(self.poll_output(cx))?, &mut self.left) {
            (None, Some(_)) => Err(Failure::bad_response(Failure::CUT_SHORT)),
            (Some(mut data), Some(left)) => {
                data.truncate(*left as usize);
                *left -= data.len() as u64;
                Ok(Some(Frame::Data(data)))
            }
            (next, None) => Ok(next.map(Frame::Data)),
        })
    }

    fn exchange(&self) -> Option<&BackendExchange> {
        self.output.as_ref()?.exchange()
    }

    fn allow_silence(&mut self) {
        self.output.iter_mut().for_each(O::allow_silence);
    }
}

impl<O: ScriptOutput> Drop for ResponseReader<O> {
    fn drop(&mut self) {
        let Some(mut output) = self.output.take().filter(|_| self.left == Some(0)) else {
            return;
        };
        let discard = async move {
            let mut discarded = 0;
            while discarded < MAX_DISCARD_BYTES
                && let Ok(Some(data)) = poll_fn(|cx| output.poll_data(cx)).await
            {
                discarded += data.len();
            }
        };
        highwater_io::spawn(async { _ = timeout_at(now() + MAX_DISCARD_TIME, discard).await });
    }
}
