//! Typed messages between our own processes, with open descriptors in them.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::MemfdFlags;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The version of the messages, which travels as each one's only byte. Release 0.1.0 sends 0 for 1.
pub const VERSION: u8 = 1;

const MAX_DESCRIPTORS: usize = 128;

/// The longest message holds two sets of a job's variables, which Slurm limits to far less.
const MAX_LENGTH: u64 = 256 << 20;

thread_local! {
    /// The descriptors of the message that is being written or read.
    static ENCLOSED: RefCell<Vec<Fd>> = const { RefCell::new(Vec::new()) };
}

/// An open descriptor that can be part of a message.
#[derive(Clone, Debug)]
pub struct Fd(Arc<OwnedFd>);

impl Fd {
    pub fn new(descriptor: impl Into<OwnedFd>) -> Self {
        Self(Arc::new(descriptor.into()))
    }

    pub fn into_owned(self) -> io::Result<OwnedFd> {
        Arc::try_unwrap(self.0).or_else(|shared| shared.try_clone())
    }
}

impl AsFd for Fd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Serialize for Fd {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let position = ENCLOSED.with_borrow_mut(|enclosed| {
            enclosed.push(self.clone());
            enclosed.len() - 1
        });
        position.serialize(out)
    }
}

impl<'de> Deserialize<'de> for Fd {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let position = usize::deserialize(from)?;
        let found = ENCLOSED.with_borrow(|enclosed| enclosed.get(position).cloned());
        found.ok_or_else(|| D::Error::custom("a descriptor was lost: too many files are open"))
    }
}

/// One end of a connection. The text of a message travels in a memory file, so a message of any
/// size is sent without waiting, and arrives whole or not at all.
#[derive(Debug)]
pub struct Channel(OwnedFd);

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        let (family, kind) = (AddressFamily::UNIX, SocketType::STREAM);
        let (one, other) = net::socketpair(family, kind, SocketFlags::CLOEXEC, None)?;
        Ok((Self(one), Self(other)))
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        let text = serde_json::to_vec(message);
        let enclosed = ENCLOSED.take();
        let mut body = memory_file("message")?;
        body.write_all(&text?)?;
        let mut descriptors = vec![body.as_fd()];
        descriptors.extend(enclosed.iter().map(Fd::as_fd));
        self.send_descriptors(VERSION, &descriptors)
    }

    /// Sends one byte with descriptors.
    pub fn send_descriptors(&self, byte: u8, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
            return Err(Errno::MFILE.into());
        }
        let byte = [IoSlice::new(std::slice::from_ref(&byte))];
        retry_on_intr(|| net::sendmsg(&self.0, &byte, &mut control, SendFlags::NOSIGNAL))?;
        Ok(())
    }

    /// Waits for a message. `None` means that the other end is closed.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<Option<T>> {
        self.read(RecvFlags::empty())
    }

    /// Takes a message if one is waiting.
    pub fn collect<T: DeserializeOwned>(&self) -> io::Result<Option<T>> {
        self.read(RecvFlags::DONTWAIT)
    }

    /// Copies a waiting message, and leaves it for others.
    pub fn peek<T: DeserializeOwned>(&self) -> io::Result<Option<T>> {
        self.read(RecvFlags::DONTWAIT | RecvFlags::PEEK)
    }

    /// Makes each later wait for a message give up after `time`, as if the other end were closed.
    pub fn set_timeout(&self, time: Duration) -> io::Result<()> {
        Ok(set_socket_timeout(&self.0, Timeout::Recv, Some(time))?)
    }

    /// Sends bytes without descriptors.
    pub fn send_bytes(&self, bytes: &[u8]) -> io::Result<()> {
        retry_on_intr(|| net::send(&self.0, bytes, SendFlags::NOSIGNAL))?;
        Ok(())
    }

    /// Waits for `N` bytes. `None` means that fewer came.
    pub fn receive_bytes<const N: usize>(&self) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        let received = retry_on_intr(|| net::recv(&self.0, &mut bytes[..], RecvFlags::WAITALL));
        received.is_ok_and(|(_, count)| count == N).then_some(bytes)
    }

    /// Ends the connection, also for the processes that have a copy of this end.
    pub fn shut_down(&self) {
        let _ = net::shutdown(&self.0, net::Shutdown::Both);
    }

    pub fn has_message(&self) -> bool {
        rustix::io::ioctl_fionread(&self.0).is_ok_and(|waiting| waiting > 0)
    }

    /// Closes the descriptors of all waiting messages, which are not read.
    pub fn discard_messages(&self) {
        while self.has_message() && self.descriptors(RecvFlags::DONTWAIT).is_ok() {}
    }

    /// Waits for one byte, and returns the descriptors that came with it.
    pub fn receive_descriptors(&self) -> io::Result<Vec<OwnedFd>> {
        Ok(self.descriptors(RecvFlags::empty())?.1)
    }

    fn read<T: DeserializeOwned>(&self, flags: RecvFlags) -> io::Result<Option<T>> {
        let (version, descriptors) = self.descriptors(flags)?;
        if version > VERSION {
            return Err(io::Error::other(
                "the message comes from a later release of pyxis-rs: start the job or the step again",
            ));
        }
        let mut descriptors = descriptors.into_iter();
        let Some(body) = descriptors.next() else {
            return Ok(None);
        };
        let text = read_whole(&body.into())?;
        ENCLOSED.set(descriptors.map(Fd::new).collect());
        let message = serde_json::from_slice(&text);
        ENCLOSED.take();
        Ok(Some(message?))
    }

    fn descriptors(&self, flags: RecvFlags) -> io::Result<(u8, Vec<OwnedFd>)> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let (mut byte, flags) = ([0], flags | RecvFlags::CMSG_CLOEXEC);
        let mut buffers = [IoSliceMut::new(&mut byte)];
        match retry_on_intr(|| net::recvmsg(&self.0, &mut buffers, &mut control, flags)) {
            Ok(_) | Err(Errno::AGAIN | Errno::CONNRESET) => {}
            Err(error) => return Err(error.into()),
        }
        let rights = control.drain().filter_map(|message| match message {
            RecvAncillaryMessage::ScmRights(descriptors) => Some(descriptors),
            _ => None,
        });
        Ok((byte[0], rights.flatten().collect()))
    }
}

impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Self {
        Self(socket)
    }
}

impl From<Channel> for OwnedFd {
    fn from(channel: Channel) -> Self {
        channel.0
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub fn memory_file(name: &str) -> io::Result<File> {
    Ok(rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC)?.into())
}

/// Reads a file whose offset other processes share, without moving that.
pub fn read_whole(file: &File) -> io::Result<Vec<u8>> {
    let length = file.metadata()?.len();
    if length > MAX_LENGTH {
        return Err(io::Error::other("the message is over 256 MiB"));
    }
    let mut content = vec![0; length as usize];
    file.read_exact_at(&mut content, 0)?;
    Ok(content)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peeked_message_stays_with_its_descriptors() {
        let (sender, receiver) = Channel::pair().unwrap();
        let mut file = memory_file("test").unwrap();
        file.write_all(b"enclosed").unwrap();
        let long = "x".repeat(1 << 20);
        sender.send(&(&long, Fd::new(file))).unwrap();
        drop(sender);
        for read in [Channel::peek, Channel::peek, Channel::receive] {
            let (text, fd): (String, Fd) = read(&receiver).unwrap().unwrap();
            assert_eq!(text, long);
            let file = fd.into_owned().unwrap().into();
            assert_eq!(read_whole(&file).unwrap(), b"enclosed");
        }
        assert!(receiver.receive::<String>().unwrap().is_none());
    }

    #[test]
    fn an_endless_message_is_refused_unread() {
        let (sender, receiver) = Channel::pair().unwrap();
        let body = memory_file("test").unwrap();
        body.set_len(1 << 40).unwrap();
        sender.send_descriptors(VERSION, &[body.as_fd()]).unwrap();
        let error = receiver.receive::<String>().unwrap_err();
        assert_eq!(error.to_string(), "the message is over 256 MiB");
    }
}
