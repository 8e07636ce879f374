//! Waits for a response's head inside the request's span.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::Response;
use http_body::Body;
use pin_project_lite::pin_project;

use super::ResponseBody;
use super::exchange::Exchange;
use super::status::Failure;

pin_project! {
    /// The future of a traced service. If it is dropped early, its span is annotated `cancelled`.
    #[must_use = "futures do nothing unless they are awaited"]
    pub struct ResponseFuture<F, E> {
        #[pin]
        inner: Option<F>,
        exchange: Option<Box<Exchange>>,
        explain: fn(&E) -> Failure,
    }

    impl<F, E> PinnedDrop for ResponseFuture<F, E> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            if let Some(exchange) = this.exchange {
                exchange.clean_up(|| this.inner.set(None));
            }
        }
    }
}

impl<F, E> ResponseFuture<F, E> {
    pub(super) fn new(
        mut exchange: Box<Exchange>,
        call: impl FnOnce() -> F,
        explain: fn(&E) -> Failure,
    ) -> Self {
        ResponseFuture { inner: Some(exchange.enter(call)), exchange: Some(exchange), explain }
    }
}

impl<F, B, E> Future for ResponseFuture<F, E>
where
    F: Future<Output = Result<Response<B>, E>>,
    B: Body,
{
    type Output = Result<Response<ResponseBody<B>>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        const FINISHED: &str = "`ResponseFuture` polled after it finished";
        let mut this = self.project();
        let result = ready!(this.exchange.as_mut().expect(FINISHED).enter(|| {
            let result = ready!(this.inner.as_mut().as_pin_mut().expect(FINISHED).poll(cx));
            this.inner.set(None);
            Poll::Ready(result)
        }));
        let exchange = this.exchange.take().expect(FINISHED);
        Poll::Ready(match result {
            Ok(response) => Ok(ResponseBody::wrap(response, exchange)),
            Err(error) => {
                exchange.fail((this.explain)(&error));
                Err(error)
            }
        })
    }
}

impl<F, E> fmt::Debug for ResponseFuture<F, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
