//! A web server on loopback, which answers as each test tells it to.

// Each test program uses its own part of this.
#![allow(dead_code)]

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

pub struct Server {
    pub address: String,
    requests: Arc<Mutex<Vec<Request>>>,
    connections: Arc<AtomicUsize>,
}

/// The lines before the body.
#[derive(Clone, Debug)]
pub struct Request(Vec<String>);

pub struct Reply {
    status: u16,
    headers: String,
    body: Vec<u8>,
    /// How much of the body is sent.
    sent: usize,
    stalls: bool,
}

impl Server {
    /// `answer` also gets the number of earlier requests.
    pub fn start(answer: impl Fn(&Request, usize) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let server = Self { address, requests: Arc::default(), connections: Arc::default() };
        let (requests, answer) = (Arc::clone(&server.requests), Arc::new(answer));
        let connections = Arc::clone(&server.connections);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                connections.fetch_add(1, Ordering::Relaxed);
                let (requests, answer) = (Arc::clone(&requests), Arc::clone(&answer));
                thread::spawn(move || {
                    let mut reader = BufReader::new(&stream);
                    while let Some(request) = Request::read(&mut reader) {
                        let mut earlier = requests.lock().unwrap();
                        let reply = answer(&request, earlier.len());
                        earlier.push(request.clone());
                        drop(earlier);
                        if !reply.send(&request, &stream).unwrap_or(false) {
                            break;
                        }
                    }
                });
            }
        });
        server
    }

    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::Relaxed)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

impl Request {
    /// `None` once the client has closed the connection, or if it does not speak HTTP.
    fn read(reader: &mut impl BufRead) -> Option<Self> {
        let lines = reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        Some(Self(lines.collect())).filter(|request| !request.0.is_empty())
    }

    pub fn target(&self) -> &str {
        self.0[0].split(' ').nth(1).unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.0.iter().filter_map(|line| line.split_once(": "));
        Some(headers.find(|(key, _)| key.eq_ignore_ascii_case(name))?.1)
    }
}

impl Reply {
    pub fn status(status: u16) -> Self {
        Self { status, ..Self::whole(b"") }
    }

    pub fn whole(body: &[u8]) -> Self {
        Self {
            status: 200,
            headers: String::new(),
            body: body.into(),
            sent: body.len(),
            stalls: false,
        }
    }

    /// The part that the request asks for.
    pub fn ranged(body: &[u8], request: &Request) -> Self {
        let asked =
            request.header("range").and_then(|it| it.strip_prefix("bytes=")?.split_once('-'));
        let last = body.len() - 1;
        let (start, end) = match asked.map(|(start, end)| (start.parse().ok(), end.parse().ok())) {
            Some((Some(start), end)) => (start, end.unwrap_or(last).min(last)),
            Some((None, Some(count))) => (body.len().saturating_sub(count), last),
            _ => return Self::whole(body),
        };
        let range = format!("bytes {start}-{end}/{}", body.len());
        Self { status: 206, ..Self::whole(&body[start..=end]) }.with("Content-Range", &range)
    }

    pub fn len(&self) -> usize {
        self.sent
    }

    pub fn with(self, name: &str, value: &str) -> Self {
        Self { headers: format!("{}{name}: {value}\r\n", self.headers), ..self }
    }

    pub fn cut_after(self, bytes: usize) -> Self {
        Self { sent: self.sent.min(bytes), ..self }
    }

    pub fn stalling_after(self, bytes: usize) -> Self {
        Self { stalls: true, ..self.cut_after(bytes) }
    }

    pub fn with_status(self, status: u16) -> Self {
        Self { status, ..self }
    }

    /// Tells whether the connection can take another request.
    fn send(self, request: &Request, mut stream: &TcpStream) -> std::io::Result<bool> {
        let Self { status, headers, body, sent, stalls } = self;
        let head =
            format!("HTTP/1.1 {status} -\r\nContent-Length: {}\r\n{headers}\r\n", body.len());
        let wants_body = !request.0[0].starts_with("HEAD");
        stream
            .write_all(&[head.as_bytes(), &body[..if wants_body { sent } else { 0 }]].concat())?;
        if stalls {
            // Until the client gives up.
            stream.peek(&mut [0])?;
        }
        Ok(sent == body.len())
    }
}
