//! A response's body, which holds its request's span open until it ends.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Buf;
use http::Response;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use super::exchange::Exchange;
use super::status::Failure;

pin_project! {
    /// The body of a traced response. It is polled inside the request's span, which ends with it.
    pub struct ResponseBody<B> {
        #[pin]
        inner: Option<B>,
        exchange: Option<Box<Exchange>>,
    }

    impl<B> PinnedDrop for ResponseBody<B> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            if let Some(exchange) = this.exchange {
                exchange.clean_up(|| this.inner.set(None));
            }
        }
    }
}

impl<B: Body> ResponseBody<B> {
    pub(super) fn wrap(response: Response<B>, mut exchange: Box<Exchange>) -> Response<Self> {
        let is_empty = response.body().is_end_stream();
        let has_body =
            exchange.answer(response.status(), response.version(), response.headers(), is_empty);
        response
            .map(|body| ResponseBody { inner: Some(body), exchange: has_body.then_some(exchange) })
    }
}

impl<B: Body> Body for ResponseBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let this = self.project();
        let Some(mut inner) = this.inner.as_pin_mut() else { return Poll::Ready(None) };
        let Some(exchange) = this.exchange else { return inner.poll_frame(cx) };
        let poll = exchange.enter(|| inner.as_mut().poll_frame(cx));
        exchange.note_read();
        let frame = ready!(poll);
        let is_last = match frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()) {
            Some(data) => exchange.count(data.remaining()) || inner.is_end_stream(),
            // The end, trailers or an error.
            None => true,
        };
        match (this.exchange.take_if(|_| is_last), &frame) {
            (Some(exchange), Some(Err(_))) => {
                exchange.fail(Failure::of_type::<B::Error>("the response's body broke off"));
            }
            (Some(exchange), _) => exchange.complete(),
            (None, _) => {}
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.as_ref().is_none_or(B::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.as_ref().map_or(SizeHint::with_exact(0), B::size_hint)
    }
}

/// For layers further out that answer by themselves, as a timeout does.
impl<B: Default> Default for ResponseBody<B> {
    fn default() -> Self {
        ResponseBody { inner: Some(B::default()), exchange: None }
    }
}

impl<B> fmt::Debug for ResponseBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
