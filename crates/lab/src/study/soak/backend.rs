//! The back end of a soak: a process that gives the text that a path names, until it is killed.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Command, ExitCode};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, anyhow, ensure};
use highwater_http::{BodyDecoder, HeadScanner, Limits, Refusal};

use super::content;
use crate::study::testbed::Stage;

const ADDRESS: &str = "HIGHWATER_LAB_APPLICATION";

/// A reply comes in pieces with pauses between them, so that a death often cuts one.
const PIECES: usize = 4;
const PAUSE: Duration = Duration::from_millis(15);

pub fn command(address: SocketAddr) -> Command {
    let mut command = Stage::Application.command();
    command.env(ADDRESS, address.to_string());
    command
}

pub fn run() -> Result<ExitCode> {
    let listener = TcpListener::bind(env::var(ADDRESS).context(ADDRESS)?)?;
    loop {
        let (stream, _) = listener.accept()?;
        thread::spawn(move || serve(stream));
    }
}

fn serve(mut stream: TcpStream) -> Result<()> {
    stream.set_nodelay(true)?;
    let mut input = Vec::new();
    loop {
        let (path, upload) = read_request(&mut stream, &mut input)?;
        let (is_chunked, body) = match path.split('/').collect::<Vec<_>>()[..] {
            [.., framing, seed, length] if ["whole", "chunked"].contains(&framing) => {
                let body = content::text(seed.parse()?, length.parse()?);
                (framing == "chunked", body)
            }
            _ => (false, &upload[..]),
        };
        let framing = match is_chunked {
            true => "Transfer-Encoding: chunked".into(),
            false => format!("Content-Length: {}", body.len()),
        };
        let fields = "Content-Type: text/plain\r\nCache-Control: max-age=2";
        stream.write_all(format!("HTTP/1.1 200 OK\r\n{fields}\r\n{framing}\r\n\r\n").as_bytes())?;
        for piece in body.chunks(body.len() / PIECES + 1) {
            thread::sleep(PAUSE);
            let size = format!("{:x}\r\n", piece.len());
            match is_chunked {
                true => stream.write_all(&[size.as_bytes(), piece, b"\r\n"].concat())?,
                false => stream.write_all(piece)?,
            }
        }
        if is_chunked {
            stream.write_all(b"0\r\n\r\n")?;
        }
    }
}

/// Its path and its body.
fn read_request(stream: &mut TcpStream, input: &mut Vec<u8>) -> Result<(String, Vec<u8>)> {
    let refused = |refusal: Refusal| anyhow!(refusal.reason);
    let (limits, mut scanner) = (Limits::default(), HeadScanner::default());
    let index = &mut Default::default();
    let (path, framing, length) = loop {
        if let Some((head, length)) = scanner.request(input, &limits, index).map_err(refused)? {
            break (String::from_utf8(head.path.into())?, head.framing(), length);
        }
        receive(stream, input)?;
    };
    input.drain(..length);
    let (mut decoder, mut body) = (BodyDecoder::new(framing, limits.body_bytes), Vec::new());
    while !decoder.is_done() {
        if input.is_empty() {
            receive(stream, input)?;
        }
        let (used, content) = decoder.decode(input).map_err(refused)?;
        body.extend_from_slice(content);
        input.drain(..used);
    }
    Ok((path, body))
}

fn receive(stream: &mut TcpStream, input: &mut Vec<u8>) -> Result<()> {
    let mut buffer = [0; 16 << 10];
    let count = stream.read(&mut buffer)?;
    ensure!(count > 0, "the server has left");
    input.extend_from_slice(&buffer[..count]);
    Ok(())
}
