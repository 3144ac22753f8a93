//! HTTP/1.1 requests and answers.

use std::io::{self, BufRead, Write};

/// The head of a request or an answer, and as much of its body as is held in memory.
#[derive(Clone, Debug, Default)]
pub struct Message {
    /// Such as `GET /v2/ HTTP/1.1`.
    pub first_line: String,
    /// The names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Message {
    pub fn answer(status: u16, body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        Self {
            first_line: format!("HTTP/1.1 {status} Status"),
            headers: vec![("content-length".into(), body.len().to_string())],
            body,
        }
    }

    pub fn with_header(self, name: &str, value: &str) -> Self {
        let mut message = self.without_header(name);
        message.headers.push((name.into(), value.into()));
        message
    }

    pub fn without_header(mut self, name: &str) -> Self {
        self.headers.retain(|(other, _)| other != name);
        self
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let found = self.headers.iter().find(|(other, _)| other == name);
        found.map(|(_, value)| value.as_str())
    }

    /// A request's path and query.
    pub fn target(&self) -> &str {
        self.first_line.split(' ').nth(1).unwrap_or_default()
    }

    /// Whether its first line or one of its headers holds `text`.
    pub(super) fn mentions(&self, text: &str) -> bool {
        self.head().contains(text)
    }

    fn head(&self) -> String {
        let line = |(name, value): &(String, String)| format!("{name}: {value}\r\n");
        let headers: String = self.headers.iter().map(line).collect();
        format!("{}\r\n{headers}", self.first_line)
    }

    pub(super) fn read_head(from: &mut impl BufRead) -> io::Result<Self> {
        let mut lines = from.lines();
        let mut next = || {
            lines
                .next()
                .unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()))
        };
        let mut message = Self {
            first_line: next()?,
            ..Self::default()
        };
        while let Some((name, value)) = next()?.split_once(':') {
            let header = (name.to_lowercase(), value.trim().to_owned());
            message.headers.push(header);
        }
        Ok(message)
    }

    pub(super) fn read_request(from: &mut impl BufRead) -> io::Result<Self> {
        let mut request = Self::read_head(from)?;
        let length = request.header("content-length").unwrap_or("0");
        request.body = vec![0; length.parse().map_err(io::Error::other)?];
        from.read_exact(&mut request.body)?;
        Ok(request)
    }

    /// Writes it as the last message of its connection.
    pub(super) fn write_to(self, to: &mut (impl Write + ?Sized)) -> io::Result<()> {
        let message = self.with_header("connection", "close");
        to.write_all(&[message.head().as_bytes(), b"\r\n", &message.body].concat())?;
        to.flush()
    }
}
