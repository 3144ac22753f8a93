//! A proxy before a real registry, which spoils the requests that a test names.

use std::collections::VecDeque;
use std::io::{self, BufReader, Read};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::Message;
use super::server::{Client, FREE_PORT, Server};
use crate::{Certificates, Registry};

/// What happens to one request. Numbers count the bytes of the answer's body.
#[derive(Clone, Debug)]
pub enum Fault {
    None,
    /// The connection is reset before any answer.
    Reset,
    /// The connection ends early.
    CutAfter(u64),
    /// Nothing comes, until the client gives up or [`FaultyProxy::resume`] is called.
    Stall,
    StallAfter(u64),
    /// The answer starts this late, as from a cache that fetches it anew for each request.
    Delay(Duration),
    /// The proxy answers by itself.
    Answer(Message),
    WrongByteAt(u64),
    /// To the same path under `SCHEME://HOST:PORT`.
    Redirect(String),
    /// Bytes a second, for this connection.
    Throttle(u64),
    /// Bytes a second, for all connections with this fault together.
    SharedThrottle(u64),
    /// The registry gets this header in place of the client's, or none.
    RequestHeader(&'static str, Option<String>),
    /// The client does not get this header.
    HideHeader(&'static str),
}

impl Fault {
    pub fn status(status: u16) -> Self {
        Self::Answer(Message::answer(status, ""))
    }
}

pub struct FaultyProxy {
    server: Server,
    state: Arc<State>,
}

/// The faults for requests whose head holds `text`.
struct Rule {
    text: String,
    next: VecDeque<Fault>,
    then: Option<Fault>,
}

#[derive(Default)]
struct State {
    upstream: u16,
    rules: Mutex<Vec<Rule>>,
    resumptions: AtomicU64,
    stalls: AtomicU64,
    throttled: AtomicU64,
    most_throttled: AtomicU64,
    bytes: AtomicU64,
    /// When the link of [`Fault::SharedThrottle`] is next free.
    link_is_free: Mutex<Option<Instant>>,
}

impl FaultyProxy {
    /// `registry` speaks plain HTTP. So does the proxy, if it has no `certificates`.
    pub fn start(registry: &Registry, certificates: Option<&Certificates>) -> Self {
        Self::start_at(FREE_PORT, registry, certificates)
    }

    /// The same on `IP:PORT`.
    pub fn start_at(
        address: &str,
        registry: &Registry,
        certificates: Option<&Certificates>,
    ) -> Self {
        let state = Arc::new(State {
            upstream: registry.port(),
            ..State::default()
        });
        let shared = state.clone();
        let server = Server::start_at(address, certificates, move |request, client| {
            shared.answer(request, client)
        });
        Self { server, state }
    }

    pub fn port(&self) -> u16 {
        self.server.port()
    }

    /// The next requests whose head holds `text` meet these faults, one each.
    pub fn inject(&self, text: &str, faults: impl IntoIterator<Item = Fault>) {
        self.add_rule(text, faults.into_iter().collect(), None);
    }

    /// Every such request meets `fault`, unless an earlier rule has one for it.
    pub fn always(&self, text: &str, fault: Fault) {
        self.add_rule(text, VecDeque::new(), Some(fault));
    }

    fn add_rule(&self, text: &str, next: VecDeque<Fault>, then: Option<Fault>) {
        let text = text.to_owned();
        (self.state.rules.lock().unwrap()).push(Rule { text, next, then });
    }

    /// Drops all rules, and lets stalled answers go on.
    pub fn resume(&self) {
        self.state.rules.lock().unwrap().clear();
        self.state.resumptions.fetch_add(1, SeqCst);
    }

    /// The requests so far whose head holds `text`, oldest first.
    pub fn requests(&self, text: &str) -> Vec<Message> {
        let mut requests = self.server.requests();
        requests.retain(|request| request.mentions(text));
        requests
    }

    /// How many answers have stalled.
    pub fn stalls(&self) -> u64 {
        self.state.stalls.load(SeqCst)
    }

    /// The most throttled answers that were under way at one time.
    pub fn most_throttled(&self) -> u64 {
        self.state.most_throttled.load(SeqCst)
    }

    /// Of all the bodies that it has passed on.
    pub fn bytes_sent(&self) -> u64 {
        self.state.bytes.load(SeqCst)
    }
}

impl State {
    fn fault_for(&self, request: &Message) -> Fault {
        let mut rules = self.rules.lock().unwrap();
        let mut fitting = (rules.iter_mut()).filter(|rule| request.mentions(&rule.text));
        let fault = fitting.find_map(|rule| rule.next.pop_front().or(rule.then.clone()));
        fault.unwrap_or(Fault::None)
    }

    fn answer(&self, mut request: Message, client: &mut Client) -> io::Result<()> {
        let resumptions = self.resumptions.load(SeqCst);
        let fault = self.fault_for(&request);
        match &fault {
            Fault::Reset => {
                let at_once = Some(Duration::ZERO);
                return Ok(rustix::net::sockopt::set_socket_linger(
                    &client.socket,
                    at_once,
                )?);
            }
            Fault::Stall => self.stall(client, resumptions)?,
            Fault::Delay(time) => std::thread::sleep(*time),
            Fault::Answer(answer) => return answer.clone().write_to(&mut client.stream),
            Fault::Redirect(server) => {
                let location = format!("{server}{}", request.target());
                let answer = Message::answer(307, "").with_header("location", &location);
                return answer.write_to(&mut client.stream);
            }
            Fault::RequestHeader(name, Some(value)) => request = request.with_header(name, value),
            Fault::RequestHeader(name, None) => request = request.without_header(name),
            _ => {}
        }
        let mut upstream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.upstream))?;
        request.write_to(&mut upstream)?;
        let mut body = BufReader::new(upstream);
        let mut head = Message::read_head(&mut body)?;
        if let Fault::HideHeader(name) = fault {
            head = head.without_header(name);
        }
        head.write_to(&mut client.stream)?;
        match fault {
            Fault::CutAfter(count) => return self.pass_on(&mut body, count, client).map(drop),
            Fault::StallAfter(count) => {
                self.pass_on(&mut body, count, client)?;
                self.stall(client, resumptions)?;
            }
            Fault::WrongByteAt(offset) => {
                self.pass_on(&mut body, offset, client)?;
                let mut byte = [0];
                body.read_exact(&mut byte)?;
                self.pass_on(&mut &[byte[0] ^ 1][..], 1, client)?;
            }
            Fault::Throttle(rate) => {
                let count = self.throttled.fetch_add(1, SeqCst) + 1;
                self.most_throttled.fetch_max(count, SeqCst);
                let outcome = self.trickle(&mut body, rate, client);
                self.throttled.fetch_sub(1, SeqCst);
                return outcome;
            }
            Fault::SharedThrottle(rate) => return self.share_link(&mut body, rate, client),
            _ => {}
        }
        self.pass_on(&mut body, u64::MAX, client).map(drop)
    }

    fn pass_on(&self, body: &mut impl Read, most: u64, client: &mut Client) -> io::Result<u64> {
        let (mut body, mut buffer) = (body.take(most), vec![0; 1 << 15]);
        while let count @ 1.. = body.read(&mut buffer)? {
            self.bytes.fetch_add(count as u64, SeqCst);
            client.stream.write_all(&buffer[..count])?;
        }
        client.stream.flush()?;
        Ok(most - body.limit())
    }

    fn trickle(&self, body: &mut impl Read, rate: u64, client: &mut Client) -> io::Result<()> {
        while self.pass_on(body, rate / 50, client)? == rate / 50 {
            pause(client)?;
        }
        Ok(())
    }

    fn share_link(&self, body: &mut impl Read, rate: u64, client: &mut Client) -> io::Result<()> {
        const TURN: Duration = Duration::from_millis(20);
        loop {
            let count = self.pass_on(body, rate / 50, client)?;
            let mut is_free = self.link_is_free.lock().unwrap();
            // The sending was part of the turn, unless the link has been idle.
            let start = is_free.map_or(Instant::now(), |time| time.max(Instant::now() - TURN));
            let end = *is_free.insert(start + TURN.mul_f64(count as f64 / (rate / 50) as f64));
            drop(is_free);
            std::thread::sleep(end.saturating_duration_since(Instant::now()));
            if count < rate / 50 {
                return Ok(());
            }
        }
    }

    fn stall(&self, client: &Client, resumptions: u64) -> io::Result<()> {
        self.stalls.fetch_add(1, SeqCst);
        while self.resumptions.load(SeqCst) == resumptions {
            pause(client)?;
        }
        Ok(())
    }
}

/// Waits for a fiftieth of a second, and fails if the client has hung up.
fn pause(client: &Client) -> io::Result<()> {
    let time = Timespec::try_from(Duration::from_millis(20)).unwrap();
    let mut watched = [PollFd::new(&client.socket, PollFlags::RDHUP)];
    match rustix::io::retry_on_intr(|| poll(&mut watched, Some(&time)))? {
        0 => Ok(()),
        _ => Err(io::ErrorKind::ConnectionAborted.into()),
    }
}
