//! The socket as `h2` sees it.
//!
//! Left to itself, `h2` makes a system call for nearly every frame, and reads for as long as bytes
//! come. The pipe gathers writes until the driver sends them, and reads ahead, in turns.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker, ready};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

use crate::conn::Io;
use crate::conn::buffer::Buffer;
use crate::conn::native::{FRAGMENT_DISCOUNT, READ_TURN};
use crate::sync::lock;

const READ_AHEAD: usize = 128 * 1024;
const MAX_GATHERED: usize = 256 * 1024;
/// From this size on, a read or a write saves too little by being copied.
const DIRECT: usize = 64 * 1024;

/// `h2` owns one handle, and the bridge another.
#[derive(Clone)]
pub(super) struct Pipe(Arc<Mutex<State>>);

struct State {
    io: Io,
    task: Waker,

    /// Bytes that `h2` has yet to read, from this offset on.
    ahead: Option<(Buffer, usize)>,
    /// How much more may be read in this turn.
    turn: usize,
    heard: bool,
    /// How many more reads go straight to `h2`. One large frame is likely followed by another.
    direct: u8,
    /// The first bytes from the socket, to tell what a peer that is not HTTP/2 speaks.
    first: Vec<u8>,

    gathered: Vec<u8>,
    written: usize,
    unflushed: bool,
    /// Whether `h2` had more to write than the socket would take.
    refused: bool,
    /// Whether the socket was full, and whether it has taken bytes since.
    blocked: bool,
    unblocked: bool,
}

impl Pipe {
    /// `taken` is what has been read from `io` already.
    pub(super) fn new(io: Io, taken: &[u8]) -> Self {
        Pipe(Arc::new(Mutex::new(State {
            io,
            task: Waker::noop().clone(),
            ahead: (!taken.is_empty()).then(|| (Buffer(taken.into()), 0)),
            turn: 0,
            heard: false,
            direct: 0,
            first: Vec::new(),
            gathered: Vec::new(),
            written: 0,
            unflushed: false,
            refused: false,
            blocked: false,
            unblocked: false,
        })))
    }

    pub(super) fn begin_read(&self, cx: &Context<'_>) {
        let mut state = lock(&self.0);
        state.task.clone_from(cx.waker());
        state.turn = READ_TURN;
    }

    /// Ends the turn. Returns whether any bytes came.
    pub(super) fn end_read(&self) -> bool {
        let mut state = lock(&self.0);
        if std::mem::take(&mut state.turn) == 0 {
            state.task.wake_by_ref();
        }
        std::mem::take(&mut state.heard)
    }

    pub(super) fn begin_write(&self, cx: &Context<'_>) {
        lock(&self.0).task.clone_from(cx.waker());
    }

    /// Sends what was gathered. `true` means that `h2` has more.
    pub(super) fn poll_send(&self) -> Poll<io::Result<bool>> {
        let mut state = lock(&self.0);
        ready!(state.poll_send())?;
        Poll::Ready(Ok(state.refused && !state.blocked))
    }

    pub(super) fn take_refused(&self) -> bool {
        std::mem::take(&mut lock(&self.0).refused)
    }

    /// Runs a step of the handshake.
    pub(super) async fn during<T>(
        &self,
        mut step: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> io::Result<T> {
        std::future::poll_fn(|cx| {
            self.begin_read(cx);
            let poll = step(cx);
            self.end_read();
            if poll.is_pending() {
                let _ = self.poll_send()?;
            }
            poll.map(Ok)
        })
        .await
    }

    pub(super) fn first_bytes(&self) -> Vec<u8> {
        lock(&self.0).first.clone()
    }

    pub(super) fn is_empty(&self) -> bool {
        let state = lock(&self.0);
        !(state.unflushed || state.refused) && state.gathered.is_empty()
    }

    pub(super) fn take_progress(&self) -> bool {
        std::mem::take(&mut lock(&self.0).unblocked)
    }

    pub(super) fn shrink(&self) {
        lock(&self.0).gathered.shrink_to_fit();
    }

    pub(super) fn take_socket(&self) -> Io {
        std::mem::replace(&mut lock(&self.0).io, Box::new(tokio::io::empty()))
    }
}

impl State {
    fn poll_read(&mut self, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.turn == 0 {
            return Poll::Pending;
        }
        let cx = &mut Context::from_waker(&self.task);
        if self.ahead.is_none() && (into.remaining() >= DIRECT || self.direct > 0) {
            let before = into.remaining();
            ready!(Pin::new(&mut self.io).poll_read(cx, into))?;
            let count = before - into.remaining();
            self.heard = true;
            self.direct = if count >= DIRECT { 2 } else { self.direct.saturating_sub(1) };
            self.turn = self.turn.saturating_sub(count / FRAGMENT_DISCOUNT);
            return Poll::Ready(Ok(()));
        }
        let (buffer, from) = match self.ahead.take() {
            Some(ahead) => ahead,
            None => {
                let mut buffer = Buffer::with_capacity(READ_AHEAD);
                ready!(pin!(self.io.read_buf(&mut buffer.0)).poll(cx))?;
                self.first.extend(buffer.0.iter().take(9 - self.first.len()));
                (buffer, 0)
            }
        };
        let count = into.remaining().min(buffer.0.len() - from);
        into.put_slice(&buffer.0[from..from + count]);
        self.ahead = (from + count < buffer.0.len()).then_some((buffer, from + count));
        self.heard = true;
        self.turn = self.turn.saturating_sub(count);
        Poll::Ready(Ok(()))
    }

    fn poll_write(&mut self, parts: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let size = parts.iter().map(|part| part.len()).sum();
        if size < DIRECT {
            if self.gathered.len() >= MAX_GATHERED {
                ready!(self.poll_gathered())?;
            }
            parts.iter().for_each(|part| self.gathered.extend_from_slice(part));
            return Poll::Ready(Ok(size));
        }
        // What was gathered shares the system call.
        loop {
            let before = &self.gathered[self.written..];
            let (all, waiting) = ([&[IoSlice::new(before)], parts].concat(), before.len());
            let cx = &mut Context::from_waker(&self.task);
            let result = Pin::new(&mut self.io).poll_write_vectored(cx, &all);
            let count = ready!(self.wrote(result))?;
            self.written += count.min(waiting);
            if count > waiting {
                self.gathered.clear();
                self.written = 0;
                return Poll::Ready(Ok(count - waiting));
            }
        }
    }

    fn wrote(&mut self, result: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        self.unblocked |= self.blocked && result.is_ready();
        self.blocked = result.is_pending();
        self.unflushed = true;
        match result {
            Poll::Ready(Ok(0)) => Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
            result => result,
        }
    }

    fn poll_gathered(&mut self) -> Poll<io::Result<()>> {
        while self.written < self.gathered.len() {
            let cx = &mut Context::from_waker(&self.task);
            let result = Pin::new(&mut self.io).poll_write(cx, &self.gathered[self.written..]);
            self.written += ready!(self.wrote(result))?;
        }
        self.gathered.clear();
        self.written = 0;
        Poll::Ready(Ok(()))
    }

    fn poll_send(&mut self) -> Poll<io::Result<()>> {
        ready!(self.poll_gathered())?;
        if self.unflushed {
            ready!(Pin::new(&mut self.io).poll_flush(&mut Context::from_waker(&self.task)))?;
            self.unflushed = false;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Pipe {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        lock(&self.0).poll_read(into)
    }
}

impl AsyncWrite for Pipe {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut state = lock(&self.0);
        let result = state.poll_write(parts);
        state.refused = result.is_pending();
        result
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        let state = &mut *lock(&self.0);
        let sent = state.poll_send();
        state.refused = sent.is_pending();
        ready!(sent)?;
        Pin::new(&mut state.io).poll_shutdown(&mut Context::from_waker(&state.task))
    }
}
