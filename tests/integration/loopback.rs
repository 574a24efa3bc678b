//! An HTTP server that a test controls byte by byte.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Request {
    /// Counts this server's requests from 0.
    pub number: usize,
    pub method: String,
    /// The path and the query.
    pub target: String,
    /// By lower-case name.
    pub headers: HashMap<String, String>,
    pub body: String,
    pub at: Instant,
}

impl Request {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

pub struct Response {
    head: String,
    pub body: Vec<u8>,
    stalls: bool,
}

impl Response {
    pub fn new(status: u16, content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        let head = format!("HTTP/1.1 {status} \r\nconnection: close\r\n");
        Self { head, body: body.into(), stalls: false }.header("content-type", content_type)
    }

    pub fn json(status: u16, body: Value) -> Self {
        Self::new(status, "application/json", body.to_string())
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.head.push_str(&format!("{name}: {value}\r\n"));
        self
    }

    /// Sends half of the body, then nothing until the client hangs up.
    pub fn stall(self) -> Self {
        Self { stalls: true, ..self }.break_off()
    }

    /// Sends half of the body, then hangs up.
    pub fn break_off(mut self) -> Self {
        self.body.truncate(self.body.len() / 2);
        self
    }
}

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    pub fn start(answer: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let (requests, answer) = (server.requests.clone(), Arc::new(answer));
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (requests, answer) = (requests.clone(), answer.clone());
                thread::spawn(move || serve(stream, &requests, &*answer));
            }
        });
        server
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

fn serve(mut stream: TcpStream, log: &Mutex<Vec<Request>>, answer: &dyn Fn(&Request) -> Response) -> io::Result<()> {
    let mut request = receive(&mut BufReader::new(&stream))?;
    {
        let mut log = log.lock().unwrap();
        request.number = log.len();
        log.push(request.clone());
    }
    let response = answer(&request);
    stream.set_nodelay(true)?;
    stream.write_all(format!("{}\r\n", response.head).as_bytes())?;
    // Small packets split events, lines and characters.
    for piece in response.body.chunks(7.max(response.body.len() / 200)) {
        stream.write_all(piece)?;
    }
    if response.stalls {
        stream.read_to_end(&mut Vec::new())?;
    }
    Ok(())
}

pub fn receive(reader: &mut impl BufRead) -> io::Result<Request> {
    let head: Vec<_> = reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let mut words = head.first().ok_or(io::ErrorKind::UnexpectedEof)?.split(' ').map(str::to_owned);
    let (method, target) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    let fields = head[1..].iter().filter_map(|line| line.split_once(": "));
    let headers: HashMap<_, _> = fields.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body)?;
    Ok(Request { number: 0, method, target, headers, body: String::from_utf8(body).unwrap(), at: Instant::now() })
}
