//! An admin connection: one request and one response, with no keep-alive.

use std::io;
use std::time::SystemTime;

use highwater_http::{
    BodyDecoder, FieldIndex, HeadScanner, Limits, Method, Refusal, RequestHead, Status,
};
use highwater_io::{Buffer, Outgoing, Socket};

use super::ServerView;
use super::access::Caller;
use super::routes::{self, Reply};

/// A browser sends the cookies of every other program on localhost, so the head is not small.
const LIMITS: Limits = Limits {
    head_bytes: 32 << 10,
    fields: 100,
    target_bytes: 2 << 10,
    body_bytes: 4 << 10,
};

const FIXED_FIELDS: &str = "Connection: close\r\n\
    Cache-Control: no-store\r\n\
    X-Content-Type-Options: nosniff\r\n\
    Cross-Origin-Resource-Policy: same-origin\r\n\
    Content-Security-Policy: default-src 'self'; img-src data:; frame-ancestors 'none'\r\n";

const CUT_SHORT: Refusal = Refusal::new(
    Status::BAD_REQUEST,
    "the request ended before it was complete",
);

pub async fn serve(socket: &Socket, caller: Caller, view: &ServerView) -> io::Result<()> {
    let response = respond(socket, caller, view).await;
    socket
        .send(response.unwrap_or_else(|refusal| encode(refusal.into(), Method::Get)))
        .await?;
    // Closing on unread input would reset the response.
    socket.shutdown()?;
    while receive(socket).await.is_ok() {}
    Ok(())
}

async fn respond(socket: &Socket, caller: Caller, view: &ServerView) -> Result<Outgoing, Refusal> {
    let (mut input, mut scanner) = (Buffer::default(), HeadScanner::default());
    let mut index = FieldIndex::default();
    loop {
        input.append(receive(socket).await?);
        if let Some((request, head_len)) = scanner.request(&input, &LIMITS, &mut index)? {
            let body = read_body(socket, &request, &input[head_len..]).await?;
            return Ok(encode(
                routes::answer(view, caller, &request, &body),
                request.method,
            ));
        }
    }
}

async fn read_body(
    socket: &Socket,
    request: &RequestHead<'_>,
    start: &[u8],
) -> Result<Vec<u8>, Refusal> {
    if request.expects_continue && start.is_empty() {
        let go_on = Outgoing::from(&b"HTTP/1.1 100 Continue\r\n\r\n"[..]);
        socket.send(go_on).await.map_err(|_| CUT_SHORT)?;
    }
    let mut decoder = BodyDecoder::new(request.framing(), LIMITS.body_bytes);
    let (mut body, mut rest, mut more) = (Vec::new(), start, None);
    while !decoder.is_done() {
        if rest.is_empty() {
            rest = more.insert(receive(socket).await?);
        }
        let (consumed, content) = decoder.decode(rest)?;
        body.extend_from_slice(content);
        rest = &rest[consumed..];
    }
    Ok(body)
}

async fn receive(socket: &Socket) -> Result<Buffer, Refusal> {
    // Yield, so that a client which sends without pause cannot starve other tasks or its own
    // deadline.
    highwater_io::yield_now().await;
    socket.recv().await.ok().flatten().ok_or(CUT_SHORT)
}

fn encode(reply: Reply, method: Method) -> Outgoing {
    let head = format!(
        "HTTP/1.1 {} {}\r\nDate: {}\r\nContent-Type: {}\r\nContent-Length: {}\r\n{}{FIXED_FIELDS}\r\n",
        reply.status.0,
        reply.status.reason(),
        httpdate::fmt_http_date(SystemTime::now()),
        reply.media_type,
        reply.body.len(),
        reply
            .allow
            .map(|methods| format!("Allow: {methods}\r\n"))
            .unwrap_or_default(),
    );
    let mut outgoing = Outgoing::from(head.as_bytes());
    if method != Method::Head {
        outgoing.push_shared(reply.body);
    }
    outgoing
}
