//! The mux's incoming half: what each frame does, and how calls take their messages.

use std::task::{Context, Poll};

use super::buffer::Buffer;
use super::credit::cost;
use super::stream::over;
use super::{Failure, Fate, Inbox, Mux, Role, Side, Stream, compress};
use crate::routing::Redirect;
use crate::sync::register;
use crate::wire::{ConnectionError, End, Flags, Frame, FrameKind, GoAway, MAX_INLINE, Open, Pairs};
use crate::{Code, Metadata, Status};

/// With this much waiting for a peer that does not read, its pings go unanswered.
pub(super) const MAX_BACKLOG: usize = 8 * 1024 * 1024;

impl Mux {
    /// Acts on any frame but a fragment.
    #[inline]
    pub(super) fn receive(
        &mut self,
        frame: &Frame<'_>,
        role: &mut impl Role,
    ) -> Result<(), ConnectionError> {
        let (id, flags) = (frame.head.stream, frame.head.flags);
        match (frame.head.kind, self.side) {
            (FrameKind::Open, Side::Server) if id > self.last_opened => {
                self.last_opened = id;
                role.open(self, id, Open::parse(frame.body)?)?;
            }
            (FrameKind::Open, _) => return Err(ConnectionError::OutOfTurn("an OPEN out of order")),
            (FrameKind::Message, _) => {
                if let Some(stream) = self.admit(id, frame.body.len(), flags)? {
                    let mut payload = frame.body.len();
                    if flags.has(Flags::BATCH) {
                        payload = stream.inbox.push_batch(frame.body)?;
                    } else {
                        stream.inbox.push(frame.body, flags.has(Flags::COMPRESSED));
                        if flags.has(Flags::COMPRESSED) {
                            self.reserve_inflation(id, frame.body);
                        }
                    }
                    self.delivered(id, frame.body.len(), payload, flags);
                }
            }
            (FrameKind::Begin, _) => {
                let size = frame.number("BEGIN frame")? as usize;
                if size == 0 || flags.has(Flags::FREE) || flags.has(Flags::BATCH) {
                    return Err(ConnectionError::Malformed("BEGIN frame"));
                }
                if let Some(stream) = self.admit(id, size, flags)? {
                    stream.expect(size, flags);
                }
            }
            (FrameKind::Metadata, Side::Client) => {
                self.metadata(id, frame.fields("METADATA frame")?, flags)
            }
            (FrameKind::End, _) => self.end(id, frame.fields("END frame")?)?,
            (FrameKind::Cancel, Side::Server) => {
                let code = Code::from_number(frame.fields::<End>("CANCEL frame")?.code);
                self.cancelled(id, code == Code::DeadlineExceeded);
            }
            (FrameKind::Metadata | FrameKind::Cancel, _) => {
                return Err(ConnectionError::OutOfTurn("a frame that only this end may send"));
            }
            (FrameKind::Credit, _) => self.grant(id, frame.number("CREDIT frame")?),
            (FrameKind::Ping, _) if self.out.len() < MAX_BACKLOG => {
                self.out.raw(0, FrameKind::Pong, Flags::NONE, frame.body);
            }
            (FrameKind::GoAway, _) => self.go_away(frame.fields("GOAWAY frame")?)?,
            (FrameKind::Ping | FrameKind::Pong | FrameKind::Fragment | FrameKind::Unknown, _) => {}
        }
        Ok(())
    }

    /// Charges for a message that is starting. Returns its stream, unless it is to be thrown away.
    #[inline]
    fn admit(
        &mut self,
        id: u32,
        size: usize,
        flags: Flags,
    ) -> Result<Option<&mut Stream>, ConnectionError> {
        let charged = !flags.has(Flags::FREE);
        if charged {
            self.window.charge(cost(size))?;
        }
        self.screen(id, size);
        let side = self.side;
        let Some(stream) = self.streams.get_mut(&id).filter(|stream| !stream.is_over(side)) else {
            if let Some(grant) = charged.then(|| self.window.release(cost(size))).flatten() {
                self.out.raw(0, FrameKind::Credit, Flags::NONE, &grant.to_le_bytes());
            }
            return Ok(None);
        };
        if stream.finished || stream.arriving.is_some() {
            return Err(ConnectionError::OutOfTurn("a message after its end, or inside another"));
        }
        if charged {
            stream.window.charge(cost(size))?;
        } else if stream.received_any || size > MAX_INLINE {
            return Err(ConnectionError::NoCredit);
        }
        stream.held += size;
        self.held += size;
        Ok(Some(stream))
    }

    /// Fails the stream if a message of this size is too large, or has no room.
    #[inline]
    pub(super) fn screen(&mut self, id: u32, size: usize) {
        if size > self.max_message {
            self.stop(id, self.side.too_large(size, self.max_message));
        } else if self.buffered() + size > self.budget {
            self.turn_away(id);
        }
    }

    /// Fails a server's stream whose client has given up, of its own will or because it was `late`.
    pub(super) fn cancelled(&mut self, id: u32, late: bool) {
        let status = match late {
            true => Status::deadline_exceeded("the deadline passed"),
            false => Status::cancelled("the client cancelled the call"),
        };
        self.fail(id, status.into());
    }

    /// Counts the memory that a compressed message will take. A call inflates one at a time, so
    /// it needs room only for its largest.
    #[cold]
    pub(super) fn reserve_inflation(&mut self, id: u32, packed: &[u8]) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        // One that is too large is refused without being inflated.
        let size =
            compress::declared_size(self.wire, packed).filter(|&size| size <= self.max_message);
        let more = size.unwrap_or(0).saturating_sub(stream.inflation as usize);
        stream.inflation += more as u32;
        stream.held_by_inbox += more;
        stream.held += more;
        self.held += more;
        if self.buffered() > self.budget {
            self.turn_away(id);
        }
    }

    /// Fails a stream for lack of memory. One whose handler cannot have started may be retried.
    #[cold]
    pub(super) fn turn_away(&mut self, id: u32) {
        let Some(stream) = self.streams.get(&id) else { return };
        let not_run = !stream.received_any && !stream.label.method.kind.streams_requests();
        self.turn_down(id, Mux::out_of_memory(), not_run);
    }

    /// Fails a server's stream, and tells the client whether its handler has `not_run`.
    pub(crate) fn turn_down(&mut self, id: u32, status: Status, not_run: bool) {
        let _ = self.send_end(id, &End { not_run, ..End::of(&status) });
        self.fail(id, status.into());
    }

    /// Notes that a whole message has joined a stream's inbox.
    #[inline]
    pub(super) fn delivered(&mut self, id: u32, size: usize, payload: usize, flags: Flags) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        stream.received_any = true;
        stream.received_bytes += payload as u64;
        stream.held_by_inbox += size;
        if !flags.has(Flags::FREE) {
            stream.unreleased += cost(size);
        }
        stream.finished = flags.has(Flags::LAST);
        Mux::wake_reader(stream, id, self.side, &mut self.woken, &mut self.startable);
    }

    #[inline]
    fn wake_reader(
        stream: &mut Stream,
        id: u32,
        side: Side,
        woken: &mut Vec<std::task::Waker>,
        startable: &mut Vec<u32>,
    ) {
        woken.extend(stream.reader.take());
        if stream.is_over(side) {
            woken.extend(stream.writer.take());
        }
        if !std::mem::replace(&mut stream.started, true) && side == Side::Server {
            startable.push(id);
        }
    }

    /// Lends out the buffer for a fragment, unless the fragment is to be thrown away.
    pub(super) fn begin_fragment(
        &mut self,
        id: u32,
        length: usize,
    ) -> Result<Option<Buffer>, ConnectionError> {
        let side = self.side;
        let Some(stream) = self.streams.get_mut(&id).filter(|stream| !stream.is_over(side)) else {
            return Ok(None);
        };
        let buffer = stream.arriving.as_mut().and_then(|arriving| {
            arriving.buffer.take().filter(|buffer| buffer.0.len() + length <= arriving.size)
        });
        buffer.map(Some).ok_or(ConnectionError::OutOfTurn("a fragment outside any message"))
    }

    /// Takes the buffer back, with the fragment in it.
    pub(super) fn end_fragment(&mut self, id: u32, buffer: Buffer) {
        let side = self.side;
        let Some(stream) = self.streams.get_mut(&id).filter(|stream| !stream.is_over(side)) else {
            return;
        };
        if let Some(whole) = stream.arriving.take_if(|arriving| arriving.size == buffer.0.len()) {
            let (bytes, compressed) = (buffer.freeze(), whole.flags.has(Flags::COMPRESSED));
            let packed = compressed.then(|| bytes.clone());
            stream.inbox.push_whole(bytes, compressed);
            if let Some(packed) = packed {
                self.reserve_inflation(id, &packed);
            }
            self.delivered(id, whole.size, whole.size, whole.flags);
        } else if let Some(arriving) = &mut stream.arriving {
            arriving.buffer = Some(buffer);
        }
    }

    pub(super) fn metadata(&mut self, id: u32, more: Pairs, flags: Flags) {
        let Some(stream) = self.streams.get_mut(&id).filter(|s| !s.is_over(Side::Client)) else {
            return;
        };
        stream.metadata.0.extend(more.pairs);
        if !flags.has(Flags::LAST) {
            Mux::wake_reader(stream, id, self.side, &mut self.woken, &mut self.startable);
        }
        if let Err(status) = stream.metadata.check() {
            stream.metadata = Metadata::new();
            self.stop(id, status);
        }
    }

    pub(super) fn end(&mut self, id: u32, end: End) -> Result<(), ConnectionError> {
        let side = self.side;
        if end.code != 0 && side == Side::Client {
            let generation = end.generation;
            let redirect =
                end.redirect.parse().ok().map(|to| Box::new(Redirect { to, generation }));
            let fate = if end.not_run { Fate::Refused { redirect } } else { Fate::Answered };
            self.fail(id, Failure { status: end.into_status(), fate });
        } else if end.code != 0 {
            self.cancelled(id, false);
        } else if let Some(stream) = self.streams.get_mut(&id).filter(|s| !s.is_over(side)) {
            if stream.arriving.is_some() {
                return Err(ConnectionError::OutOfTurn("a clean end inside a message"));
            }
            stream.finished = true;
            Mux::wake_reader(stream, id, side, &mut self.woken, &mut self.startable);
        }
        Ok(())
    }

    fn go_away(&mut self, notice: GoAway) -> Result<(), ConnectionError> {
        self.draining = true;
        let Some(last) = notice.last_stream else { return Ok(()) };
        self.last_written = self.last_written.min(last);
        let reason = &notice.reason[..notice.reason.floor_char_boundary(256)];
        Err(match reason {
            "" => ConnectionError::Closed,
            _ => ConnectionError::GoneAway(reason.replace(char::is_control, " ")),
        })
    }

    /// Moves a stream's messages into the empty `inbox`, and returns the credit for them.
    /// `false` is the clean end of the stream.
    pub(super) fn poll_take(
        &mut self,
        id: u32,
        inbox: &mut Inbox,
        cx: &Context<'_>,
    ) -> Poll<Result<bool, Status>> {
        let stream = self.streams.get_mut(&id).ok_or_else(over)?;
        // The batch before this one has been read.
        self.held -= stream.forget_taken();
        if !stream.inbox.is_empty() {
            return Poll::Ready(self.take(id, inbox).map(|()| true));
        }
        match &stream.failure {
            Some(failure) => Poll::Ready(Err(failure.status.clone())),
            None if stream.finished => Poll::Ready(Ok(false)),
            None => {
                // An idle stream keeps no buffers.
                (stream.inbox, *inbox) = Default::default();
                register(&mut stream.reader, cx);
                Poll::Pending
            }
        }
    }

    /// Gives a server's call that is about to start the messages so far, unless it has failed.
    #[inline]
    pub(crate) fn start(&mut self, id: u32, inbox: &mut Inbox) -> Result<(), Status> {
        match self.streams.get(&id).and_then(|stream| stream.failure.as_ref()) {
            Some(failure) => Err(failure.status.clone()),
            None => self.take(id, inbox),
        }
    }

    #[inline]
    fn take(&mut self, id: u32, inbox: &mut Inbox) -> Result<(), Status> {
        let stream = self.streams.get_mut(&id).ok_or_else(over)?;
        stream.inbox.hand_over(inbox);
        (stream.held_by_inbox, stream.inflation) = (0, 0);
        let cost = std::mem::take(&mut stream.unreleased);
        if !stream.finished
            && let Some(grant) = stream.window.release(cost)
        {
            self.out.raw(id, FrameKind::Credit, Flags::NONE, &grant.to_le_bytes());
        }
        self.release(cost);
        Ok(())
    }

    /// Returns credit to the connection.
    #[inline]
    pub(super) fn release(&mut self, cost: u64) {
        if let Some(grant) = self.window.release(cost) {
            self.out.raw(0, FrameKind::Credit, Flags::NONE, &grant.to_le_bytes());
        }
    }
}
