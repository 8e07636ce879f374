//! A server's methods by name, each with a handler whose types are erased.

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use foldhash::HashMap;
use prost::Message;

use super::crowd::Crowd;
use super::load::Cost;
use crate::conn::{Conn, Inbox};
use crate::message::{Encode, Source};
use crate::method::Method;
use crate::streaming::Feed;
use crate::sync::BoxFuture;
use crate::{Channel, ConfigError, Status, Streaming};

/// Something that a [`Server`](crate::Server) can serve. Generated `…Server` types implement it.
pub trait Service {
    /// Its generated client.
    type Client: From<Channel>;

    /// Its methods and their handlers.
    fn routes(self) -> Routes;
}

/// One service's methods and their handlers.
pub struct Routes {
    name: &'static str,
    descriptors: &'static [u8],
    routes: Vec<Route>,
}

type Handler = dyn Fn(Request<'_>) -> BoxFuture<Result<Response, Status>> + Send + Sync;

pub(super) struct Route {
    pub(super) method: &'static Method,
    pub(super) handler: Box<Handler>,
    pub(super) cost: Cost,
    pub(super) crowd: Crowd,
    pub(super) traced: bool,
}

impl Routes {
    /// A service named `package.Service`. `descriptors` is an encoded `FileDescriptorSet` that
    /// holds its file and all imports.
    pub fn new(name: &'static str, descriptors: &'static [u8]) -> Self {
        Routes { name, descriptors, routes: Vec::new() }
    }

    /// Adds a method. Its request and its reply are each a message or a [`Streaming`] of them.
    pub fn route<S, I, O, F>(
        mut self,
        method: &'static Method,
        service: &Arc<S>,
        handler: impl Fn(Arc<S>, I) -> F + Copy + Send + Sync + 'static,
    ) -> Self
    where
        S: Send + Sync + 'static,
        I: FromRequest,
        O: IntoResponse,
        F: Future<Output = Result<O, Status>> + Send + 'static,
    {
        let service = service.clone();
        let handler = Box::new(move |request: Request<'_>| -> BoxFuture<_> {
            match I::from_request(request) {
                Ok(request) => {
                    let service = service.clone();
                    Box::pin(async move { handler(service, request).await.map(O::into_response) })
                }
                Err(status) => Box::pin(std::future::ready(Err(status))),
            }
        });
        self.routes.push(Route {
            method,
            handler,
            cost: Cost::new(),
            crowd: Crowd::default(),
            traced: true,
        });
        self
    }

    /// Records no spans for this service's calls.
    pub fn untraced(mut self) -> Self {
        self.routes.iter_mut().for_each(|route| route.traced = false);
        self
    }
}

impl fmt::Debug for Routes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.routes.iter().map(|route| route.method)).finish()
    }
}

#[derive(Default)]
pub(super) struct Router {
    pub(super) routes: Vec<Route>,
    by_name: HashMap<&'static [u8], usize>,
    services: Vec<(&'static str, &'static [u8])>,
}

impl Router {
    pub(super) fn add(&mut self, service: Routes) {
        self.services.push((service.name, service.descriptors));
        for route in service.routes {
            self.by_name.insert(route.method.name.as_bytes(), self.routes.len());
            self.routes.push(route);
        }
    }

    /// Each service's name and descriptors.
    pub(super) fn services(&self) -> impl Iterator<Item = (&'static str, &'static [u8])> {
        self.services.iter().copied()
    }

    pub(super) fn check(&self) -> Result<(), ConfigError> {
        self.services().try_for_each(|(name, _)| {
            let once = self.services().filter(|(other, _)| *other == name).count() == 1;
            ConfigError::unless(once, "service", &format!("{name} was added twice"))
        })
    }

    /// The index of a method's route.
    #[inline]
    pub(super) fn find(&self, name: &[u8]) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    #[cold]
    pub(super) fn unknown(&self, name: &[u8]) -> Status {
        let name = String::from_utf8_lossy(&name[..name.len().min(200)]);
        let service = name.split('/').next().unwrap_or_default();
        Status::unimplemented(match self.services().any(|(known, _)| known == service) {
            true => format!("the server has no method {name:?}"),
            false => format!("the server has no service {service:?}"),
        })
    }
}

pub(super) use erased::{FromRequest, IntoResponse, Request, Response};

/// Public only because the bounds of [`Routes::route`] name them.
#[expect(private_interfaces)]
mod erased {
    use super::*;

    /// A call's requests, from those that have arrived on.
    pub struct Request<'a> {
        pub(in crate::server) conn: &'a Arc<Conn>,
        pub(in crate::server) id: u32,
        pub(in crate::server) inbox: Inbox,
    }

    pub enum Response {
        One(Box<dyn Encode>),
        Many(Box<dyn Source>),
    }

    pub trait FromRequest: Sized + Send + 'static {
        fn from_request(request: Request<'_>) -> Result<Self, Status>;
    }

    pub trait IntoResponse {
        fn into_response(self) -> Response;
    }
}

impl<M: Message + Default + 'static> FromRequest for M {
    #[inline]
    fn from_request(mut request: Request<'_>) -> Result<Self, Status> {
        request.conn.decode_only(&mut request.inbox)
    }
}

impl<M: Message + Default + 'static> FromRequest for Streaming<M> {
    fn from_request(Request { conn, id, inbox }: Request<'_>) -> Result<Self, Status> {
        Ok(Streaming::from_feed(Requests { conn: conn.clone(), id, inbox, message: PhantomData }))
    }
}

impl<M: Message + 'static> IntoResponse for M {
    #[inline]
    fn into_response(self) -> Response {
        Response::One(Box::new(self))
    }
}

impl<M: Message + 'static> IntoResponse for Streaming<M> {
    fn into_response(self) -> Response {
        Response::Many(Box::new(self))
    }
}

struct Requests<M> {
    conn: Arc<Conn>,
    id: u32,
    inbox: Inbox,
    message: PhantomData<fn() -> M>,
}

impl<M: Message + Default> Feed<M> for Requests<M> {
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<Option<M>, Status>> {
        let Requests { conn, id, inbox, .. } = &mut *self;
        loop {
            if let Some(request) = conn.decode(inbox) {
                return Poll::Ready(request.map(Some));
            }
            if !ready!(conn.poll_refill(*id, inbox, cx))? {
                return Poll::Ready(Ok(None));
            }
        }
    }
}
