//! The future that a client's method returns, and its options.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{self, Poll, ready};
use std::time::Duration;

use futures_core::Stream;
use prost::Message;
use spanwire_trace::Context;
use spanwire_trace::transport::Ticks;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::Channel;
use super::attempts::{self, Body};
use super::early::{Early, stopped};
use super::reply::Answer;
use super::upload::Upload;
use crate::message::Requests;
use crate::method::{Kind, Method};
use crate::sync::BoxFuture;
use crate::{Metadata, Status, Streaming};

/// The deadline of a unary call that is given none.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// A call that starts when it is first polled, and is cancelled when it is dropped.
///
/// It has captured the trace and the deadline of the code that made it, so it can be moved to any
/// task. Its options have no effect once it has started.
#[must_use = "a call does nothing until it is awaited"]
pub struct Call<T> {
    state: State,
    finish: fn(Answer) -> Result<T, Status>,
    early: Option<Box<Early<T>>>,
}

enum State {
    Ready(ClientCall, Body),
    Running(BoxFuture<Result<Answer, Status>>),
    Done,
}

/// An outgoing call, as a client's middleware sees it.
pub struct ClientCall {
    pub(super) channel: Channel,
    pub(super) method: &'static Method,
    pub(super) context: Context,
    pub(super) metadata: Metadata,
    pub(super) key_hash: Option<u64>,
    pub(super) idempotent: bool,
    pub(super) wait_for_ready: bool,
    timeout: Option<Duration>,
    detached: bool,
}

impl ClientCall {
    /// The method, as `package.Service/Method`.
    pub fn method(&self) -> &'static str {
        self.method.name
    }

    /// The request's metadata.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// The request's metadata, to change.
    pub fn metadata_mut(&mut self) -> &mut Metadata {
        &mut self.metadata
    }

    /// Fixes the deadline and the trace, and hands the call to the layers below.
    fn start(mut self, body: Body) -> BoxFuture<Result<Answer, Status>> {
        let now = Instant::now();
        let mut context = std::mem::replace(&mut self.context, Context::none());
        let default = context.deadline().is_none() && self.method.kind == Kind::Unary;
        let timeout = self.timeout.or(default.then_some(DEFAULT_TIMEOUT));
        if let Some(deadline) = timeout.and_then(|timeout| now.checked_add(timeout)) {
            context = context.with_deadline(deadline.into_std());
        }
        let shared = &self.channel.0;
        if !shared.pool.settings().sends_baggage {
            context = context.without_baggage();
        }
        self.context = match shared.pool.settings().traced {
            true => context.or_new_trace(self.method.name),
            false => context,
        };
        if shared.middleware.is_empty() {
            return Box::pin(attempts::run(self, body, now, Ticks::now()));
        }
        let (context, middleware) = (self.context.clone(), shared.middleware.clone());
        let deadline = context.deadline();
        let call = context.scope(middleware.around(self, |call| {
            Box::pin(attempts::run(call, body, Instant::now(), Ticks::now()))
        }));
        Box::pin(async move {
            let Some(deadline) = deadline else { return call.await };
            // A moment late, so that the layers below can first say what they were waiting for.
            let limit = Instant::from_std(deadline) + Duration::from_millis(2);
            let late =
                |_| Status::deadline_exceeded("the deadline passed in the client's middleware");
            tokio::time::timeout_at(limit, call).await.map_err(late)?
        })
    }

    /// Starts the call on a task of its own.
    fn start_detached(self, body: Body) -> BoxFuture<Result<Answer, Status>> {
        let (sender, receiver) = oneshot::channel();
        let call = self.start(body);
        crate::spawn::background(async move {
            if let Err(Ok(answer)) = sender.send(call.await) {
                answer.discard().await;
            }
        });
        Box::pin(async { receiver.await.unwrap_or_else(|_| Err(stopped())) })
    }
}

impl fmt::Debug for ClientCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientCall").field("method", self.method).finish_non_exhaustive()
    }
}

impl<T> Call<T> {
    #[inline]
    fn new(
        channel: &Channel,
        method: &'static Method,
        body: Body,
        finish: fn(Answer) -> Result<T, Status>,
    ) -> Self {
        let call = ClientCall {
            channel: channel.clone(),
            method,
            context: Context::current(),
            metadata: Metadata::new(),
            key_hash: None,
            idempotent: method.idempotent,
            wait_for_ready: false,
            timeout: None,
            detached: false,
        };
        Call { state: State::Ready(call, body), finish, early: None }
    }

    fn with(mut self, change: impl FnOnce(&mut ClientCall)) -> Self {
        if let State::Ready(call, _) = &mut self.state {
            change(call);
        }
        self
    }

    /// Gives the call this long from its start, retries included. An earlier deadline that it
    /// inherited still holds. Without either, a unary call gets 30 s and a stream no limit.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with(|call| call.timeout = Some(timeout))
    }

    /// Adds an entry to the request's metadata.
    pub fn metadata(self, key: &str, value: impl Into<Vec<u8>>) -> Self {
        self.with(|call| call.metadata.append(key, value))
    }

    /// Sends calls with the same key to the same server, while that server is up. Only a hash of
    /// the key's text is sent, so `7` and `"7"` are one key.
    pub fn key(self, key: impl fmt::Display) -> Self {
        self.with(|call| call.key_hash = Some(super::balance::hash(key)))
    }

    /// Declares that running this call twice does no harm, which allows retries and hedges.
    pub fn idempotent(self) -> Self {
        self.with(|call| call.idempotent = true)
    }

    /// Waits until the deadline for a server to come up, where the default is to fail at once.
    pub fn wait_for_ready(self) -> Self {
        self.with(|call| call.wait_for_ready = true)
    }

    /// Lets the call outlive its caller: it does not inherit the deadline, and runs to its end
    /// even if it is dropped, polled or not. It stays in the trace.
    pub fn detached(self) -> Self {
        self.with(|call| {
            call.detached = true;
            call.context = call.context.clone().without_deadline();
        })
    }

    /// Yields the reply's metadata with the reply. A failure has it in [`Status::metadata`].
    /// Over gRPC it always waits for the server's headers.
    pub async fn with_metadata(mut self) -> Result<(T, Metadata), Status> {
        let answer = poll_fn(|cx| self.poll_answer(cx)).await?;
        let metadata = answer.metadata().clone();
        Ok(((self.finish)(answer)?, metadata))
    }

    #[inline]
    fn poll_answer(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<Answer, Status>> {
        if let State::Ready(..) = self.state
            && let State::Ready(call, body) = std::mem::replace(&mut self.state, State::Done)
        {
            let running = if call.detached { call.start_detached(body) } else { call.start(body) };
            self.state = State::Running(running);
        }
        let State::Running(running) = &mut self.state else {
            return Poll::Ready(Err(Status::internal("the call was polled after it had ended")));
        };
        let answer = ready!(running.as_mut().poll(cx));
        self.state = State::Done;
        Poll::Ready(answer)
    }

    /// Gives up waiting for the server's answer, if this is a call that must not.
    #[inline]
    fn poll_early(&mut self, cx: &mut task::Context<'_>) -> Poll<T> {
        let Some(early) = &mut self.early else { return Poll::Pending };
        let (sent, finish) = (ready!(Pin::new(&mut early.sent).poll(cx)), early.finish);
        self.early = None;
        if sent.is_ok()
            && let State::Running(running) = std::mem::replace(&mut self.state, State::Done)
        {
            return Poll::Ready(finish(running));
        }
        Poll::Pending
    }
}

impl<T> Future for Call<T> {
    type Output = Result<T, Status>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        match self.poll_answer(cx) {
            Poll::Ready(answer) => Poll::Ready((self.finish)(answer?)),
            Poll::Pending => self.poll_early(cx).map(Ok),
        }
    }
}

impl<T> Drop for Call<T> {
    fn drop(&mut self) {
        if matches!(&self.state, State::Ready(call, _) if call.detached)
            && tokio::runtime::Handle::try_current().is_ok()
            && let State::Ready(call, body) = std::mem::replace(&mut self.state, State::Done)
        {
            drop(call.start_detached(body));
        }
    }
}

impl<T> fmt::Debug for Call<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").finish_non_exhaustive()
    }
}

/// Calls a method with one request and one reply.
#[inline]
pub fn unary<R: Message + Default>(
    channel: &Channel,
    method: &'static Method,
    request: impl Message + 'static,
) -> Call<R> {
    Call::new(channel, method, Body::One(Box::new(request)), Answer::into_message)
}

/// Calls a method with one request and a stream of replies.
pub fn server_streaming<R: Message + Default + 'static>(
    channel: &Channel,
    method: &'static Method,
    request: impl Message + 'static,
) -> Call<Streaming<R>> {
    Call::new(channel, method, Body::One(Box::new(request)), Answer::into_stream)
}

/// Calls a method with a stream of requests and one reply.
pub fn client_streaming<R: Message + Default>(
    channel: &Channel,
    method: &'static Method,
    requests: impl Stream<Item: Message> + Send + 'static,
) -> Call<R> {
    Call::new(channel, method, upload(requests, None), Answer::into_message)
}

/// Calls a method with a stream each way.
pub fn bidirectional<R: Message + Default + 'static>(
    channel: &Channel,
    method: &'static Method,
    requests: impl Stream<Item: Message> + Send + 'static,
) -> Call<Streaming<R>> {
    let (sent, early) = Early::new();
    let mut call = Call::new(channel, method, upload(requests, Some(sent)), Answer::into_stream);
    call.early = Some(early);
    call
}

fn upload(
    requests: impl Stream<Item: Message> + Send + 'static,
    sent: Option<oneshot::Sender<()>>,
) -> Body {
    Body::Many(Box::new(Upload::new(Box::new(Requests(Box::pin(requests))), sent)))
}
