//! Runs the `h2` crate, which is independent of the server's engine, on the loop's sockets.
//! It needs tokio's I/O traits, but not its runtime.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use highwater_transport::ClientStream;

/// Wide enough that flow control never holds back a client that reads at once.
const CLIENT_WINDOW_BYTES: u32 = 1 << 30;
const MAX_HEAD_BYTES: u32 = 64 << 10;
/// Until the server's settings say otherwise (RFC 9113, section 6.5.2).
const ASSUMED_STREAM_LIMIT: usize = 100;
/// How much may be queued before a write waits for the kernel.
const MAX_QUEUED_BYTES: usize = 64 << 10;

/// Opens streams.
pub type Requester = h2::client::SendRequest<Bytes>;
/// Does the connection's I/O, for as long as it is polled.
pub type ClientConnection = h2::client::Connection<TokioIo, Bytes>;

pub struct TokioIo(ClientStream);

/// Begins HTTP/2 as a client. It does not wait for the server's preface.
pub async fn connect(stream: ClientStream) -> Result<(Requester, ClientConnection), h2::Error> {
    h2::client::Builder::new()
        .enable_push(false)
        .initial_window_size(CLIENT_WINDOW_BYTES)
        .initial_connection_window_size(CLIENT_WINDOW_BYTES)
        .initial_max_send_streams(ASSUMED_STREAM_LIMIT)
        .max_header_list_size(MAX_HEAD_BYTES)
        .handshake(TokioIo(stream))
        .await
}

impl AsyncRead for TokioIo {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let stream = &mut self.get_mut().0;
        while stream.input().is_empty() && ready!(stream.poll_fill(cx))? {}
        let count = stream.input().len().min(into.remaining());
        into.put_slice(&stream.input()[..count]);
        stream.consume(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for TokioIo {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let stream = &mut self.get_mut().0;
        if stream.is_backed_up() || stream.output().len() >= MAX_QUEUED_BYTES {
            ready!(stream.poll_flush(cx))?;
        }
        stream.output().extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().0.poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().0.poll_shutdown(cx)
    }
}
