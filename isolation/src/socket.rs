//! Small messages that carry descriptors, between related processes.

use rustix::io::retry_on_intr;
use rustix::net::{self, AddressFamily, RecvAncillaryMessage, RecvFlags, SendAncillaryMessage, SendFlags};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// The most descriptors in one message.
pub const MAX_DESCRIPTORS: usize = 64;
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS));

/// Two connected sockets that keep messages apart.
pub fn pair() -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(net::socketpair(AddressFamily::UNIX, net::SocketType::SEQPACKET, net::SocketFlags::CLOEXEC, None)?)
}

/// Sends one message, which must not be empty.
pub fn send(socket: impl AsFd, message: &[u8], descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = net::SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(io::Error::other("too many descriptors for one message"));
    }
    retry_on_intr(|| net::sendmsg(&socket, &[IoSlice::new(message)], &mut control, SendFlags::NOSIGNAL))?;
    Ok(())
}

/// Receives one message into `buffer`. It is empty once the other side has closed.
pub fn receive(socket: impl AsFd, buffer: &mut [u8]) -> io::Result<(&[u8], Vec<OwnedFd>)> {
    let mut descriptors = Vec::new();
    Ok((receive_each(socket, buffer, |descriptor| descriptors.push(descriptor))?, descriptors))
}

/// As [`receive`], without allocating: each descriptor goes to `take`.
pub fn receive_each(socket: impl AsFd, buffer: &mut [u8], mut take: impl FnMut(OwnedFd)) -> io::Result<&[u8]> {
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = net::RecvAncillaryBuffer::new(&mut space);
    let received =
        retry_on_intr(|| net::recvmsg(&socket, &mut [IoSliceMut::new(buffer)], &mut control, RecvFlags::CMSG_CLOEXEC))?;
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            rights.for_each(&mut take);
        }
    }
    Ok(&buffer[..received.bytes])
}
