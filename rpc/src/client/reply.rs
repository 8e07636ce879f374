//! Turns the attempt that answered into a message or a stream, and ends the call.

use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use prost::Message;
use spanwire_trace::transport::Ticks;

use super::exchange::Exchange;
use crate::conn::{Conn, Fate, Inbox};
use crate::metrics::Timing;
use crate::streaming::Feed;
use crate::{Code, Metadata, Status, Streaming};

/// A call that has been answered. Its span stays open until the reply is decoded.
pub(super) struct Answer {
    exchange: Exchange,
    timing: Timing,
}

impl Answer {
    #[inline]
    pub(super) fn new(exchange: Exchange, timing: Timing) -> Self {
        Answer { exchange, timing }
    }

    pub(super) fn metadata(&self) -> &Metadata {
        &self.exchange.metadata
    }

    #[inline]
    pub(super) fn into_message<R: Message + Default>(mut self) -> Result<R, Status> {
        let reply = self.parts().and_then(|(conn, inbox)| conn.decode_only(inbox));
        self.end(reply.as_ref().err());
        reply
    }

    pub(super) fn into_stream<R: Message + Default + 'static>(
        self,
    ) -> Result<Streaming<R>, Status> {
        Ok(Streaming::from_feed(Replies::new(self)))
    }

    /// Lets a call that nobody waits for run to its end.
    pub(super) async fn discard(self) {
        if self.exchange.method.kind.streams_replies() {
            let mut replies = Replies::<()>::new(self);
            while let Ok(Some(())) = poll_fn(|cx| Pin::new(&mut replies).poll(cx)).await {}
        } else {
            let _ = self.into_message::<()>();
        }
    }

    #[inline]
    fn parts(&mut self) -> Result<(&Conn, &mut Inbox), Status> {
        let Exchange { spare, link, inbox, .. } = &mut self.exchange;
        let carrier = spare.as_ref().or(link.as_ref());
        Ok((&carrier.ok_or_else(|| Status::internal("the call has no connection"))?.conn, inbox))
    }

    fn end(&mut self, error: Option<&Status>) {
        let at = Ticks::now();
        let slow = self.timing.end(
            error.map_or(Code::Ok, Status::code),
            at,
            self.exchange.span.context_ref(),
        );
        self.exchange.end_at(at, error, slow);
    }

    /// Takes more of a stream's messages. `false` is its clean end.
    fn poll_refill(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool, Status>> {
        let id = self.exchange.id;
        let (conn, inbox) = self.parts()?;
        let more = ready!(conn.poll_refill(id, inbox, cx));
        let (metadata, fate) = conn
            .quietly(|mux| {
                let stream = mux.stream(id);
                stream.map(|stream| {
                    (stream.metadata.clone(), stream.failure.as_ref().map(|f| f.fate.clone()))
                })
            })
            .unwrap_or_default();
        self.exchange.metadata = metadata;
        Poll::Ready(
            more.map_err(|status| self.exchange.explain(status, &fate.unwrap_or(Fate::Lost))),
        )
    }
}

pub(super) struct Replies<R>(Answer, PhantomData<fn() -> R>);

impl<R> Replies<R> {
    pub(super) fn new(answer: Answer) -> Self {
        Replies(answer, PhantomData)
    }
}

impl<R: Message + Default> Feed<R> for Replies<R> {
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<Option<R>, Status>> {
        let answer = &mut self.0;
        let end = loop {
            let (conn, inbox) = answer.parts()?;
            match conn.decode(inbox) {
                Some(Ok(reply)) => return Poll::Ready(Ok(Some(reply))),
                Some(Err(status)) => break Err(status),
                None => match ready!(answer.poll_refill(cx)) {
                    Ok(true) => {}
                    end => break end.map(|_| None),
                },
            }
        };
        answer.end(end.as_ref().err());
        Poll::Ready(end)
    }

    fn metadata(&self) -> Option<&Metadata> {
        Some(self.0.metadata())
    }
}
