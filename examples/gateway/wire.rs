//! As much of HTTP/1.1 as the gateway needs, with no I/O: messages whose length is declared.

use std::io::{self, ErrorKind::InvalidData};

use httparse::{EMPTY_HEADER, Header, Status};

const MAX_MESSAGE: usize = 64 << 10;
const MAX_HEADERS: usize = 32;

pub struct Request {
    pub is_get: bool,
    pub path: String,
    pub keeps_alive: bool,
}

pub struct Response {
    pub status: u16,
    pub body: String,
}

pub fn get(path: &str, request_id: u64) -> String {
    format!("GET {path} HTTP/1.1\r\nHost: localhost\r\nX-Request-Id: {request_id}\r\n\r\n")
}

impl Response {
    pub fn new(status: u16, body: impl Into<String>) -> Self {
        Self { status, body: body.into() }
    }

    pub fn encode(&self, keeps_alive: bool) -> String {
        let Self { status, body } = self;
        let reason = match status {
            200 => "OK",
            400 => "Bad Request",
            404 => "Not Found",
            502 => "Bad Gateway",
            504 => "Gateway Timeout",
            _ => "Error",
        };
        let (length, close) = (body.len(), if keeps_alive { "" } else { "Connection: close\r\n" });
        format!("HTTP/1.1 {status} {reason}\r\nContent-Length: {length}\r\n{close}\r\n{body}")
    }
}

/// Bytes that have arrived and are not yet a whole message.
#[derive(Default)]
pub struct Inbox {
    bytes: Vec<u8>,
    filled: usize,
}

impl Inbox {
    pub fn is_empty(&self) -> bool {
        self.filled == 0
    }

    /// Where to read to.
    pub fn room(&mut self) -> io::Result<&mut [u8]> {
        if self.filled >= MAX_MESSAGE {
            return Err(io::Error::new(InvalidData, "the message is too long"));
        } else if self.filled == self.bytes.len() {
            self.bytes.resize((2 * self.filled).max(512), 0);
        }
        Ok(&mut self.bytes[self.filled..])
    }

    /// Counts the bytes that were read into the room. None means that the peer has closed.
    pub fn fill(&mut self, count: usize) -> io::Result<()> {
        self.filled += count;
        if count == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
    }

    pub fn take_request(&mut self) -> io::Result<Option<Request>> {
        let (bytes, mut headers) = (&self.bytes[..self.filled], [EMPTY_HEADER; MAX_HEADERS]);
        let mut head = httparse::Request::new(&mut headers);
        let Some((_, end)) = extent(bytes, head.parse(bytes), head.headers)? else {
            return Ok(None);
        };
        let closes =
            find(head.headers, "connection").is_some_and(|v| v.eq_ignore_ascii_case(b"close"));
        let request = Request {
            is_get: head.method == Some("GET"),
            path: head.path.unwrap_or_default().to_owned(),
            keeps_alive: head.version == Some(1) && !closes,
        };
        self.consume(end);
        Ok(Some(request))
    }

    pub fn take_response(&mut self) -> io::Result<Option<Response>> {
        let (bytes, mut headers) = (&self.bytes[..self.filled], [EMPTY_HEADER; MAX_HEADERS]);
        let mut head = httparse::Response::new(&mut headers);
        let Some((body, end)) = extent(bytes, head.parse(bytes), head.headers)? else {
            return Ok(None);
        };
        let response = Response::new(head.code.unwrap_or_default(), String::from_utf8_lossy(body));
        self.consume(end);
        Ok(Some(response))
    }

    fn consume(&mut self, count: usize) {
        self.bytes.copy_within(count..self.filled, 0);
        self.filled -= count;
    }
}

/// The body of the first message in `bytes`, and where that message ends, if it is all there.
fn extent<'a>(
    bytes: &'a [u8],
    head: httparse::Result<usize>,
    headers: &[Header<'_>],
) -> io::Result<Option<(&'a [u8], usize)>> {
    let Status::Complete(start) = head.map_err(|error| io::Error::new(InvalidData, error))? else {
        return Ok(None);
    };
    let declared = str::from_utf8(find(headers, "content-length").unwrap_or(b"0"));
    match declared.ok().and_then(|length| length.parse::<usize>().ok()) {
        Some(length) if find(headers, "transfer-encoding").is_none() => {
            Ok(bytes[start..].get(..length).map(|body| (body, start + length)))
        }
        _ => Err(io::Error::new(InvalidData, "the message does not declare its length")),
    }
}

fn find<'a>(headers: &[Header<'a>], name: &str) -> Option<&'a [u8]> {
    headers.iter().find(|header| header.name.eq_ignore_ascii_case(name)).map(|header| header.value)
}
