//! The native wire, on which the mux's frames cross the socket as they are.

use std::future::poll_fn;
use std::task::{Context, Poll};

use tokio::io::AsyncWriteExt;

use super::reader::Reader;
use super::receive::MAX_BACKLOG;
use super::writer::Writer;
use super::{Conn, Io, Mux, Role, Side};
use crate::wire::{ConnectionError, Flags, FrameKind, GoAway};

/// How much is read before the calls that it woke, and other connections, get a turn.
pub(super) const READ_TURN: usize = 256 * 1024;
/// Bytes of a large message count for less: they are read straight into place.
pub(super) const FRAGMENT_DISCOUNT: usize = 8;

pub(crate) struct Native {
    io: Io,
    reader: Reader,
    writer: Writer,
}

/// [`Transport`](super::Transport) describes these.
impl Native {
    pub(super) fn new(io: Io) -> Self {
        Native { io, reader: Reader::default(), writer: Writer::default() }
    }

    #[inline]
    pub(super) fn read(
        &mut self,
        conn: &Conn,
        role: &mut impl Role,
        cx: &mut Context<'_>,
    ) -> Result<bool, ConnectionError> {
        // A server stops listening to a client that does not read. The write wakes it again.
        if conn.side == Side::Server
            && !self.writer.is_empty()
            && conn.quietly(|mux| mux.out.len() > MAX_BACKLOG)
            && self.poll_write(cx)?.is_pending()
        {
            return Ok(false);
        }
        let (mut heard, mut total) = (false, 0);
        while let Poll::Ready(count) = self.reader.poll_read(&mut self.io, conn, role, cx) {
            heard = true;
            total += count? / if self.reader.is_in_large_message() { FRAGMENT_DISCOUNT } else { 1 };
            if total >= READ_TURN {
                cx.waker().wake_by_ref();
                break;
            }
        }
        Ok(heard)
    }

    #[inline]
    pub(super) fn load(&mut self, mux: &mut Mux) {
        mux.fill(&mut self.writer);
    }

    #[inline]
    pub(super) fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ConnectionError>> {
        self.writer.poll_write(&mut self.io, cx).map_err(Into::into)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.writer.is_empty()
    }

    pub(super) fn take_progress(&mut self) -> bool {
        self.writer.take_progress()
    }

    pub(super) fn ping(&mut self, mux: &mut Mux) -> bool {
        mux.out.raw(0, FrameKind::Ping, Flags::NONE, &[]);
        true
    }

    pub(super) fn shrink(&mut self) {
        self.reader.shrink();
        self.writer.shrink();
    }

    pub(super) fn farewell(
        self,
        mux: &mut Mux,
        result: &Result<(), ConnectionError>,
    ) -> impl Future<Output = ()> + use<> {
        let Native { mut io, mut writer, .. } = self;
        let listening = !result.as_ref().is_err_and(ConnectionError::is_departure);
        let reason = match (result, &mux.closed) {
            (Err(error), _) => format!("its view: {error}"),
            (Ok(()), Some(status)) if mux.side == Side::Server => status.message().into(),
            (Ok(()), _) => String::new(),
        };
        let notice = GoAway { last_stream: Some(mux.last_opened), reason };
        mux.out.fields(0, FrameKind::GoAway, &notice);
        let mut last = Writer::default();
        mux.fill(&mut last);
        async move {
            let goodbye = async {
                poll_fn(|cx| writer.poll_write(&mut io, cx)).await?;
                poll_fn(|cx| last.poll_write(&mut io, cx)).await?;
                io.shutdown().await?;
                // Closing with unread input resets the socket, and the peer may lose those frames.
                tokio::io::copy(&mut io, &mut tokio::io::sink()).await
            };
            if listening {
                let _ = goodbye.await;
            }
        }
    }
}
