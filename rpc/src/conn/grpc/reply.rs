//! One call at the client's end: reads its reply for the mux, however HTTP/2 ends it.

use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use h2::client::ResponseFuture;
use h2::{Reason, RecvStream, SendStream};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Response, StatusCode};
use tokio::time::Instant;

use super::headers::{self, ENCODING, GZIP, quote};
use super::inflow::Inflow;
use super::orders::Payload;
use super::status::{self, STATUS};
use crate::conn::{Failure, Fate, Mux};
use crate::wire::{End, Flags, Pairs};
use crate::{Code, Status};

pub(super) struct Call {
    waker: Waker,
    pub(super) body: SendStream<Payload>,
    reply: Reply,
}

enum Reply {
    Awaited(ResponseFuture),
    Begun(Inflow),
}

impl Call {
    pub(super) fn new(waker: Waker, body: SendStream<Payload>, mut reply: ResponseFuture) -> Self {
        // Nothing can have come yet. This leaves the waker.
        let _ = Pin::new(&mut reply).poll(&mut Context::from_waker(&waker));
        Call { waker, body, reply: Reply::Awaited(reply) }
    }

    pub(super) fn open_window(&mut self) {
        if let Reply::Begun(inflow) = &mut self.reply {
            inflow.open_window();
        }
    }

    /// Tells the mux what has come, and clears `pinged` if anything has. Ready at the call's end.
    pub(super) fn visit(
        &mut self,
        id: u32,
        mux: &mut Mux,
        pinged: &mut Option<Instant>,
        origin: &str,
    ) -> Poll<()> {
        match ready!(self.receive(id, mux, pinged)) {
            Ok(end) if end.code == Code::Cancelled as u32 && expire(id, mux) => {}
            // `receive` has failed any stream for which this would be an error.
            Ok(end) => _ = mux.end(id, end),
            Err(error) if error.reason() == Some(Reason::CANCEL) && expire(id, mux) => {}
            Err(error) => {
                if let Some(mut failure) = cut_off(&error, origin) {
                    // Headers show that the call has run, whatever a proxy says later.
                    if matches!(self.reply, Reply::Begun(_)) && failure.fate != Fate::Answered {
                        failure.fate = Fate::Lost;
                    }
                    mux.fail(id, failure);
                }
            }
        }
        Poll::Ready(())
    }

    /// Gives the mux the reply so far. Ready with the call's status.
    fn receive(
        &mut self,
        id: u32,
        mux: &mut Mux,
        pinged: &mut Option<Instant>,
    ) -> Poll<Result<End, h2::Error>> {
        let cx = &mut Context::from_waker(&self.waker);
        loop {
            let inflow = match &mut self.reply {
                Reply::Begun(inflow) => inflow,
                Reply::Awaited(reply) => {
                    let response = ready!(Pin::new(reply).poll(cx))?;
                    *pinged = None;
                    match begin(response, id, mux) {
                        Ok(inflow) => self.reply = Reply::Begun(inflow),
                        Err(end) => return Poll::Ready(Ok(end)),
                    }
                    continue;
                }
            };
            let body = inflow.poll(id, mux, cx)?;
            *pinged = None;
            ready!(body);
            let end = match ready!(inflow.body.poll_trailers(cx))? {
                Some(trailers) => finish(&trailers, id, mux),
                None => End::of(&Status::internal("the reply ended without gRPC's trailers")),
            };
            if end.code == 0 {
                inflow.check_end(id, mux);
            }
            return Poll::Ready(Ok(end));
        }
    }
}

/// Reads a response's headers. They may be the end of the call.
fn begin(response: Response<RecvStream>, id: u32, mux: &mut Mux) -> Result<Inflow, End> {
    let (parts, body) = response.into_parts();
    // A success counts only at the end: a server may have copied it from another call's trailers.
    if parts.headers.get(STATUS).is_some_and(|status| status != "0" || body.is_end_stream()) {
        return Err(finish(&parts.headers, id, mux));
    }
    let content_type = parts.headers.get(CONTENT_TYPE);
    if parts.status != StatusCode::OK || !content_type.is_some_and(headers::is_grpc) {
        let message = format!(
            "the reply is not gRPC, and may be a proxy's: HTTP {}, with content type {}",
            parts.status,
            quote(content_type)
        );
        return Err(End::of(&Status::new(status::of_http(parts.status), message)));
    }
    pass_on(&parts.headers, false, id, mux);
    Ok(Inflow::new(body, parts.headers.get(ENCODING) == Some(&GZIP)))
}

fn finish(trailers: &HeaderMap, id: u32, mux: &mut Mux) -> End {
    pass_on(trailers, true, id, mux);
    status::read(trailers)
}

/// Gives the mux the metadata among a reply's headers or trailers.
fn pass_on(fields: &HeaderMap, trailers: bool, id: u32, mux: &mut Mux) {
    let mut pairs = Vec::new();
    let read = |(name, value): (&http::HeaderName, _)| {
        headers::read(name.as_str(), value, trailers, &mut pairs)
    };
    match fields.iter().try_for_each(read) {
        Ok(()) => mux.metadata(id, Pairs { pairs }, Flags::NONE.with(Flags::LAST, trailers)),
        Err(status) => mux.stop(id, status),
    }
}

/// Fails the call if its deadline has passed. Servers often cancel such a call.
fn expire(id: u32, mux: &mut Mux) -> bool {
    let deadline = mux.stream(id).and_then(|stream| stream.deadline);
    deadline.is_some_and(|deadline| deadline <= Instant::now())
        && mux.fail(id, Status::deadline_exceeded("the deadline passed").into())
}

/// What became of a stream that HTTP/2 ended. `None` is the loss of the whole connection, of which
/// the driver tells every call.
pub(super) fn cut_off(error: &h2::Error, origin: &str) -> Option<Failure> {
    let (code, fate) = match error.reason()? {
        // Only streams above a `GOAWAY`'s last get its error.
        _ if error.is_go_away() => {
            error.is_remote().then_some((Code::Unavailable, Fate::Missed))?
        }
        Reason::REFUSED_STREAM => (Code::Unavailable, Fate::Refused { redirect: None }),
        reason => (status::of_reset(reason), Fate::Answered),
    };
    let cause = match error.is_go_away() {
        true => "it is closing the connection".into(),
        false => format!("its stream was reset with {:?}", error.reason()?),
    };
    Some(Failure { status: Status::new(code, format!("{origin} ended the call: {cause}")), fate })
}
