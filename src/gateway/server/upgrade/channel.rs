//! Messages and descriptors between two processes. Every call blocks.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use rustix::io::{FdFlags, fcntl_setfd, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

#[derive(Clone)]
pub(super) struct Channel(Arc<UnixStream>);

impl Channel {
    pub(super) fn new(stream: UnixStream) -> Self {
        Self(stream.into())
    }

    /// How long the other process may be silent, or leave a message unread.
    pub(super) fn set_patience(&self, patience: Option<Duration>) -> io::Result<()> {
        self.0.set_read_timeout(patience)?;
        self.0.set_write_timeout(patience)
    }

    /// Ends any call under way, in both processes.
    pub(super) fn close(&self) {
        self.0.shutdown(Shutdown::Both).ok();
    }

    pub(super) fn send(&self, message: &impl Serialize) -> io::Result<()> {
        self.send_bytes(&postcard::to_stdvec(message).map_err(io::Error::other)?)
    }

    pub(super) fn receive<T: DeserializeOwned>(&self) -> io::Result<T> {
        postcard::from_bytes(&self.receive_bytes()?).map_err(io::Error::other)
    }

    pub(super) fn send_bytes(&self, bytes: &[u8]) -> io::Result<()> {
        (&*self.0).write_all(&(bytes.len() as u64).to_le_bytes())?;
        (&*self.0).write_all(bytes)
    }

    /// It reads no further than the message, or the descriptors after it would be lost.
    pub(super) fn receive_bytes(&self) -> io::Result<Vec<u8>> {
        let (mut length, mut bytes) = ([0; 8], Vec::new());
        (&*self.0).read_exact(&mut length)?;
        let length = u64::from_le_bytes(length);
        let count = (&*self.0).take(length).read_to_end(&mut bytes)?;
        if count as u64 == length { Ok(bytes) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }

    pub(super) fn send_descriptor(&self, descriptor: BorrowedFd) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (descriptors, mut control) = ([descriptor], SendAncillaryBuffer::new(&mut space));
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        retry_on_intr(|| {
            sendmsg(&*self.0, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())
        })?;
        Ok(())
    }

    pub(super) fn receive_descriptor(&self) -> io::Result<OwnedFd> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut byte, mut control) = ([0], RecvAncillaryBuffer::new(&mut space));
        retry_on_intr(|| {
            recvmsg(&*self.0, &mut [IoSliceMut::new(&mut byte)], &mut control, RecvFlags::empty())
        })?;
        let descriptor = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        let descriptor = descriptor.ok_or_else(|| io::Error::other("a socket did not arrive"))?;
        fcntl_setfd(&descriptor, FdFlags::CLOEXEC)?;
        Ok(descriptor)
    }
}
