//! Yields the replies of a call with streams both ways before the server has answered.
//!
//! A gRPC server need not say anything until it has a reply, and the caller need not send anything
//! until it has the replies' stream. So once such a call has been sent, it goes on in a task of its
//! own, with its retries and middleware.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use prost::Message;
use tokio::sync::oneshot;

use super::reply::{Answer, Replies};
use crate::streaming::Feed;
use crate::sync::BoxFuture;
use crate::{Metadata, Status, Streaming};

/// The part of a call that lasts until the server has answered.
type Running = BoxFuture<Result<Answer, Status>>;

pub(super) struct Early<T> {
    /// Told when the call has gone to a server that may stay silent.
    pub(super) sent: oneshot::Receiver<()>,
    pub(super) finish: fn(Running) -> T,
}

impl<R: Message + Default + 'static> Early<Streaming<R>> {
    pub(super) fn new() -> (oneshot::Sender<()>, Box<Self>) {
        let (sender, sent) = oneshot::channel();
        (sender, Box::new(Early { sent, finish: go_on }))
    }
}

fn go_on<R: Message + Default + 'static>(running: Running) -> Streaming<R> {
    let (mut sender, receiver) = oneshot::channel();
    crate::spawn::background(async move {
        tokio::select! {
            answer = running => drop(sender.send(answer)),
            () = sender.closed() => {}
        }
    });
    Streaming::from_feed(Promised::Awaited(receiver))
}

enum Promised<R> {
    Awaited(oneshot::Receiver<Result<Answer, Status>>),
    Begun(Box<Replies<R>>),
}

impl<R: Message + Default> Feed<R> for Promised<R> {
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<Option<R>, Status>> {
        loop {
            match &mut *self {
                Promised::Begun(replies) => return Pin::new(&mut **replies).poll(cx),
                Promised::Awaited(answer) => {
                    let answer = ready!(Pin::new(answer).poll(cx)).map_err(|_| stopped())??;
                    *self = Promised::Begun(Box::new(Replies::new(answer)));
                }
            }
        }
    }

    fn metadata(&self) -> Option<&Metadata> {
        match self {
            Promised::Begun(replies) => replies.metadata(),
            Promised::Awaited(_) => None,
        }
    }
}

/// The status of a call whose task panicked, or whose runtime shut down.
pub(super) fn stopped() -> Status {
    Status::cancelled("the call's task has stopped")
}
