//! The kind of proxy that `all_proxy=socks5h://...` names.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use super::server::FREE_PORT;
use super::tunnel::connect;

/// Starts a SOCKS 5 server that leads every host's name to 127.0.0.1, and returns its port. It
/// lasts as long as this process.
pub fn start_socks_proxy() -> u16 {
    let listener = TcpListener::bind(FREE_PORT).unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for client in listener.incoming().map_while(Result::ok) {
            thread::spawn(move || serve(&client));
        }
    });
    port
}

fn serve(client: &TcpStream) -> io::Result<()> {
    let read = |count: u8| {
        let mut bytes = vec![0; count.into()];
        { client }.read_exact(&mut bytes).map(|()| bytes)
    };
    let methods = read(2)?[1];
    read(methods)?;
    { client }.write_all(&[5, 0])?;
    let name_length = read(5)?[4];
    read(name_length)?;
    let port = u16::from_be_bytes(read(2)?.try_into().unwrap());
    connect(client, port, &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])
}
