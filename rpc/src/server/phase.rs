//! How far a server's call has got, and the application's code that it runs there.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::routes::{Request, Response};
use super::session::Session;
use crate::conn::{Conn, Inbox, Pump, Wire};
use crate::message::{Encode, Source};
use crate::sync::BoxFuture;
use crate::{Metadata, Status};

pub(super) enum Phase {
    Starting {
        timeout: Option<Duration>,
        cost: u64,
    },
    Handling(BoxFuture<Result<Response, Status>>),
    Streaming(Box<dyn Source>, Pump),
    /// The span has ended, and a large reply is going out.
    Sending,
    Done,
}

/// What the application's code has just done.
pub(super) enum Step {
    Reply(Box<dyn Encode>),
    StreamBegan,
    StreamEnded,
}

impl Phase {
    /// Makes the future of a call's middleware and handler.
    #[inline]
    pub(super) fn handling(session: &Arc<Session>, route: usize, id: u32, inbox: Inbox) -> Phase {
        let handle = move |session: &Session| {
            let (conn, route) = (&session.conn, &session.shared.server.router.routes[route]);
            // gRPC could say this only with the reply's headers, which the handler has yet to set.
            if route.method.kind.streams_requests() && conn.wire == Wire::Native {
                // The client keeps what it has sent, for a retry or a redirect, until it hears this.
                conn.update(|mux| mux.send_metadata(id, Metadata::new(), false));
            }
            (route.handler)(Request { conn, id, inbox })
        };
        let middleware = &session.shared.server.middleware;
        if middleware.is_empty() {
            return Phase::Handling(handle(session));
        }
        let session = session.clone();
        Phase::Handling(middleware.around(super::call(), move |_| handle(&session)))
    }

    /// Polls the handler, or the stream that it returned.
    #[inline]
    pub(super) fn poll(
        &mut self,
        conn: &Conn,
        id: u32,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Step, Status>> {
        Poll::Ready(Ok(match self {
            Phase::Handling(handler) => match ready!(handler.as_mut().poll(cx))? {
                Response::One(reply) => {
                    *self = Phase::Done;
                    Step::Reply(reply)
                }
                Response::Many(source) => {
                    *self = Phase::Streaming(source, Pump::default());
                    Step::StreamBegan
                }
            },
            Phase::Streaming(source, pump) => {
                ready!(pump.poll(conn, id, &mut **source, cx))?;
                Step::StreamEnded
            }
            _ => Step::StreamEnded,
        }))
    }
}
