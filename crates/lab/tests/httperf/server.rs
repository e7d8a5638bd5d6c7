//! A server that records what it is asked. The path decides how it answers.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

/// The requests of each connection, in the order in which connections were accepted.
type Log = Arc<Mutex<Vec<Vec<String>>>>;

pub struct Server {
    pub port: u16,
    log: Log,
}

impl Server {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            port: listener.local_addr().unwrap().port(),
            log: Log::default(),
        };
        let log = server.log.clone();
        thread::spawn(move || {
            for (index, stream) in listener.incoming().enumerate() {
                let log = log.clone();
                log.lock().unwrap().push(Vec::new());
                thread::spawn(move || {
                    serve(stream?, |request| log.lock().unwrap()[index].push(request))
                });
            }
        });
        server
    }

    /// Takes the log, without the connections that asked nothing.
    pub fn requests(&self) -> Vec<Vec<String>> {
        let mut log = self.log.lock().unwrap();
        log.iter_mut()
            .map(std::mem::take)
            .filter(|requests| !requests.is_empty())
            .collect()
    }
}

fn serve(mut stream: TcpStream, record: impl Fn(String)) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut input = BufReader::new(stream.try_clone()?);
    while let Some(request) = read_request(&mut input)? {
        record(request.clone());
        let path = request.split(' ').nth(1).unwrap_or_default();
        let reply = match path {
            "/chunked" => "200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n",
            "/close" => "200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nhi",
            "/until-close" => "200 OK\r\n\r\nhi",
            "/missing" => "404 Not Found\r\nContent-Length: 0\r\n\r\n",
            "/cut" => "200 OK\r\nContent-Length: 9\r\n\r\nhi",
            "/stall" => "200 OK\r\nContent-Length: 9\r\n\r\nhi",
            "/garbage" => "\0\0\0\r\n\r\n",
            "/silent" => continue,
            _ if request.starts_with("HEAD") => "200 OK\r\nContent-Length: 5\r\n\r\n",
            _ => "200 OK\r\nSet-Cookie: id=7; Path=/\r\nContent-Length: 5\r\n\r\nhello",
        };
        stream.write_all(format!("HTTP/1.1 {reply}").as_bytes())?;
        if matches!(path, "/close" | "/until-close" | "/cut" | "/then-close") {
            stream.shutdown(std::net::Shutdown::Write)?;
            return io::copy(&mut input, &mut io::sink()).map(drop);
        }
    }
    Ok(())
}

fn read_request(input: &mut impl BufRead) -> io::Result<Option<String>> {
    let mut request = String::new();
    while !request.ends_with("\r\n\r\n") {
        if input.read_line(&mut request)? == 0 {
            return Ok(None);
        }
    }
    let length = request
        .lines()
        .find_map(|line| line.strip_prefix("Content-length: ")?.parse().ok());
    input
        .take(length.unwrap_or(0))
        .read_to_string(&mut request)?;
    Ok(Some(request))
}
