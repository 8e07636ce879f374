//! Scripted HTTP/2 peers, on the `h2` crate alone.

use h2::client::{ResponseFuture, SendRequest};
use h2::server::{Connection, SendResponse};
use h2::{RecvStream, SendStream};
use http::{HeaderMap, Request, Response};
use spanwire::Bytes;
use spanwire::prost::Message;
use tokio::io::DuplexStream;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use crate::support::*;

pub(super) type Fields<'a> = &'a [(&'a str, &'a str)];

pub(super) const GRPC: (&str, &str) = ("content-type", "application/grpc");

pub(super) fn fields(fields: Fields<'_>) -> HeaderMap {
    let field = |&(name, value): &(&str, &str)| (name.parse().unwrap(), value.parse().unwrap());
    fields.iter().map(field).collect()
}

/// A message after its prefix.
pub(super) fn prefixed(flag: u8, message: &[u8]) -> Vec<u8> {
    [&[flag][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

pub(super) fn framed(note: Note) -> Vec<u8> {
    prefixed(0, &note.encode_to_vec())
}

/// A client of a server in memory.
pub(super) struct Client {
    pub(super) sender: SendRequest<Bytes>,
    /// Ends with the connection.
    pub(super) connection: JoinHandle<Result<(), h2::Error>>,
    _server: spanwire::Acceptor,
}

/// A whole response.
pub(super) struct Reply {
    pub(super) http: u16,
    pub(super) body: Vec<u8>,
    /// Its headers, and then its trailers.
    pub(super) fields: HeaderMap,
}

impl Client {
    pub(super) async fn of(server: Server) -> Client {
        let (server, (near, far)): (_, (DuplexStream, _)) =
            (server.acceptor().unwrap(), tokio::io::duplex(64 * KIB));
        server.accept(far, &[], spanwire::Address::Memory);
        let (sender, connection) = h2::client::handshake(near).await.unwrap();
        Client { sender, connection: tokio::spawn(connection), _server: server }
    }

    pub(super) fn open(
        &self,
        method: &str,
        head: Fields<'_>,
    ) -> (ResponseFuture, SendStream<Bytes>) {
        let mut request = Request::post(format!("http://lab/lab.Lab/{method}")).body(()).unwrap();
        *request.headers_mut() = fields(head);
        self.sender.clone().send_request(request, false).unwrap()
    }

    pub(super) async fn call(&self, method: &str, head: Fields<'_>, body: Vec<u8>) -> Reply {
        let (response, mut request) = self.open(method, head);
        request.send_data(body.into(), true).unwrap();
        Reply::read(response).await
    }
}

impl Reply {
    pub(super) async fn read(response: ResponseFuture) -> Reply {
        let (head, mut stream) = response.await.unwrap().into_parts();
        let mut reply =
            Reply { http: head.status.as_u16(), body: Vec::new(), fields: head.headers };
        while let Some(bytes) = stream.data().await.transpose().unwrap() {
            stream.flow_control().release_capacity(bytes.len()).unwrap();
            reply.body.extend(bytes);
        }
        reply.fields.extend(stream.trailers().await.unwrap().unwrap_or_default());
        reply
    }

    pub(super) fn field(&self, name: &str) -> &str {
        self.fields.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// HTTP's status, gRPC's, and the message.
    pub(super) fn status(&self) -> String {
        let (code, message) = (self.field("grpc-status"), self.field("grpc-message"));
        format!("{} {code} {message}", self.http).trim_end().into()
    }
}

pub(super) struct Listener {
    socket: TcpListener,
    pub(super) address: String,
}

impl Listener {
    pub(super) async fn new() -> Listener {
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        Listener { address: socket.local_addr().unwrap().to_string(), socket }
    }

    pub(super) fn channel(&self) -> ChannelBuilder {
        Channel::builder(&format!("grpc://{}", self.address))
    }

    pub(super) async fn socket(&self) -> TcpStream {
        let socket = self.socket.accept().await.unwrap().0;
        socket.set_nodelay(true).unwrap();
        socket
    }

    pub(super) async fn accept(&self, max_streams: u32) -> Connection<TcpStream, Bytes> {
        let mut builder = h2::server::Builder::new();
        builder.max_concurrent_streams(max_streams).handshake(self.socket().await).await.unwrap()
    }

    /// Answers every request of every connection with `script`, which also gets its number.
    pub(super) fn answer<F: Future<Output = ()> + Send + 'static>(
        self,
        max_streams: u32,
        script: impl Fn(usize, Request<RecvStream>, SendResponse<Bytes>) -> F + Copy + Send + 'static,
    ) -> ChannelBuilder {
        let (channel, requests) = (self.channel(), Count::new());
        tokio::spawn(async move {
            loop {
                let mut connection = self.accept(max_streams).await;
                tokio::spawn(async move {
                    while let Some(Ok((request, respond))) = connection.accept().await {
                        tokio::spawn(script(requests.add(), request, respond));
                    }
                });
            }
        });
        channel
    }
}

/// Sends a response. Without a body or trailers, its headers end it.
pub(super) fn respond(
    mut to: SendResponse<Bytes>,
    (http, head): (u16, Fields<'_>),
    body: &[u8],
    trailers: Option<Fields<'_>>,
) {
    let mut response = Response::builder().status(http).body(()).unwrap();
    *response.headers_mut() = fields(head);
    let mut stream = to.send_response(response, body.is_empty() && trailers.is_none()).unwrap();
    if !body.is_empty() {
        stream.send_data(body.to_vec().into(), trailers.is_none()).unwrap();
    }
    if let Some(trailers) = trailers {
        stream.send_trailers(fields(trailers)).unwrap();
    }
}

pub(super) fn succeed(to: SendResponse<Bytes>, reply: Note) {
    respond(to, (200, &[GRPC]), &framed(reply), Some(&[("grpc-status", "0")]));
}
