//! The client behind `highwater tune`.

use std::io::{self, Read, Write};

use anyhow::{Context, anyhow, bail};
use highwater_http::{HeadScanner, Limits, Status};

use super::endpoint;
use super::settings::Tunables;
use crate::config::Address;

const MAX_RESPONSE_BYTES: u64 = 64 << 10;

/// The server's answer to a change.
pub enum TuneOutcome {
    InForce(Tunables),
    Refused(String),
}

/// With no changes, this only asks.
pub fn tune(address: &Address, changes: &Tunables) -> anyhow::Result<TuneOutcome> {
    let response = exchange(address, changes).map_err(|error| {
        let cause = match error.kind() {
            io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound => {
                "nothing listens there (was the server started with this --admin?)".into()
            }
            io::ErrorKind::WouldBlock => "it did not answer in time".into(),
            _ => error.to_string(),
        };
        anyhow!("cannot reach the admin interface at {address}: {cause}")
    })?;
    let not_admin = || {
        format!("{address} is not Highwater's admin interface (give the server's --admin address)")
    };
    let head = HeadScanner::default().response(&response, false, &Limits::default());
    let (head, head_len) = head.ok().flatten().with_context(not_admin)?;
    let body = &response[head_len..];
    let reason = || {
        String::from_utf8_lossy(body)
            .trim()
            .replace(char::is_control, " ")
    };
    match head.status {
        Status::OK => Ok(TuneOutcome::InForce(
            serde_json::from_slice(body).ok().with_context(not_admin)?,
        )),
        Status::BAD_REQUEST | Status::CONTENT_TOO_LARGE => Ok(TuneOutcome::Refused(reason())),
        Status::FORBIDDEN => bail!("{address} refused: {}", reason()),
        _ => bail!(not_admin()),
    }
}

fn exchange(address: &Address, changes: &Tunables) -> io::Result<Vec<u8>> {
    let (method, body) = match changes.len() {
        0 => ("GET", String::new()),
        _ => ("POST", serde_json::to_string(changes)?),
    };
    let request = format!(
        "{method} /settings HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\
         Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    let mut socket = endpoint::connect(address)?;
    socket.write_all(request.as_bytes())?;
    let mut response = Vec::new();
    socket.take(MAX_RESPONSE_BYTES).read_to_end(&mut response)?;
    Ok(response)
}
