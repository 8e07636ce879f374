//! gRPC, as a bridge between a connection's mux and HTTP/2.
//!
//! Calls use the same mux as on the native wire, so all that is above it knows nothing of gRPC.
//! The bridge turns the mux's frames into `orders` for HTTP/2 streams, and the bytes of those
//! streams into messages (`inflow`). `server`, and `client` with `reply`, hold what differs between
//! the ends, and `headers` what gRPC writes in HTTP's fields.
//!
//! Only the driver's task touches `h2`. So the wakers that `h2` gets wake no task: they leave
//! `news`, which the bridge reads before it returns. The socket gets the task's waker from `pipe`.

mod client;
mod headers;
mod inflow;
mod news;
mod orders;
mod pipe;
mod reply;
mod request;
mod server;
mod status;

use std::future::poll_fn;
use std::task::{Context, Poll, Waker, ready};

use h2::{Ping, PingPong};

use self::client::Calling;
pub(super) use self::headers::check_reply;
use self::news::News;
use self::orders::Orders;
use self::pipe::Pipe;
pub(crate) use self::request::request_headers;
use self::server::Serving;
use super::credit::Credit;
use super::{Conn, Io, Mux, Peer, Role, Settings, Side, Transport, Wire};
use crate::ConnectionError;
use crate::wire::{Hello, MAX_FRAGMENT};

/// How far a stream's messages may run ahead of what HTTP/2 has sent.
const SEND_AHEAD: u32 = 128 * 1024;
/// HTTP/2's windows start at this. They count bytes, so a smaller one would also chop messages up.
const MIN_WINDOW: u32 = 65_535;
/// The largest `DATA` frame that a peer may send.
const MAX_FRAME: u32 = MAX_FRAGMENT as u32;
/// `h2` ends a connection that has too many small frames unread, and counts for ever those that
/// cross a reset. Here a turn of reading bounds them, since all are taken before the next.
const SMALL_FRAME_BUDGET: usize = usize::MAX;

/// The server's half of the handshake, once the first line of HTTP/2's preface has been read.
pub(crate) async fn accept(
    io: Io,
    peer: Peer,
    settings: &Settings,
) -> Result<(Conn, Transport), ConnectionError> {
    let pipe = Pipe::new(io, crate::wire::preface::HTTP2);
    let end = End::Server(Serving::handshake(&pipe, settings).await?);
    Ok(connection(Side::Server, peer, settings, pipe, end))
}

/// The client's half. `host` is the name by which it knows the server.
pub(crate) async fn connect(
    io: Io,
    peer: Peer,
    host: &str,
    settings: &Settings,
) -> Result<(Conn, Transport), ConnectionError> {
    let pipe = Pipe::new(io, &[]);
    let end = End::Client(Calling::handshake(&pipe, &peer, host, settings).await?);
    Ok(connection(Side::Client, peer, settings, pipe, end))
}

fn connection(
    side: Side,
    peer: Peer,
    settings: &Settings,
    pipe: Pipe,
    mut end: End,
) -> (Conn, Transport) {
    // With the smallest window, the mux tells of every batch of messages that a call takes.
    let ours = Hello { stream_window: 1, ..settings.hello(side) };
    // A gRPC peer does not say how large a message it accepts.
    let theirs = Hello { max_message: 1 << 30, stream_window: SEND_AHEAD, ..Hello::default() };
    let conn = Conn::on(Wire::Grpc, side, peer, &ours, &theirs, settings.compress);
    let news = News::default();
    let bridge = Bridge {
        pings: end.ping_pong(),
        waker: news.connection_waker(),
        orders: Orders::default(),
        counted: 0,
        ready: Vec::new(),
        news,
        pipe,
        end,
    };
    (conn, Transport::Grpc(Box::new(bridge)))
}

pub(crate) struct Bridge {
    end: End,
    pipe: Pipe,
    news: News,
    /// What `h2` wakes when its connection has work.
    waker: Waker,
    orders: Orders,
    /// The bytes on their way out that the mux counts as parked, though they have left it.
    counted: usize,
    ready: Vec<u32>,
    pings: Option<PingPong>,
}

#[allow(clippy::large_enum_variant, reason = "the bridge is boxed, and the two are near in size")]
enum End {
    Server(Serving),
    Client(Calling),
}

impl End {
    fn ping_pong(&mut self) -> Option<PingPong> {
        match self {
            End::Server(serving) => serving.h2.ping_pong(),
            End::Client(calling) => calling.h2.ping_pong(),
        }
    }
}

/// [`Transport`] describes these.
impl Bridge {
    pub(super) fn read(
        &mut self,
        conn: &Conn,
        role: &mut impl Role,
        cx: &mut Context<'_>,
    ) -> Result<bool, ConnectionError> {
        self.pipe.begin_read(cx);
        let open = self.drive();
        let heard = self.pipe.end_read();
        if heard || open.is_err() || self.has_arrivals() {
            // Replies that came whole count, even if the connection's end is right behind them.
            conn.quietly(|mux| {
                match &mut self.end {
                    End::Server(serving) => serving.admit(conn, mux, role, &self.news)?,
                    End::Client(calling) => calling.notice_departure(mux),
                }
                self.settle(mux)
            })?;
        }
        open.map(|()| heard)
    }

    /// Lets HTTP/2 read what it may, and write what it can.
    fn drive(&mut self) -> Result<(), ConnectionError> {
        self.news.take_work();
        let cx = &mut Context::from_waker(&self.waker);
        match &mut self.end {
            End::Server(serving) => serving.drive(cx),
            End::Client(calling) => calling.drive(cx),
        }
    }

    /// `h2` keeps frames unread while it cannot write, so calls can arrive with no new bytes.
    fn has_arrivals(&self) -> bool {
        matches!(&self.end, End::Server(serving) if serving.has_arrivals())
    }

    /// Tells the mux what has happened to its streams.
    fn settle(&mut self, mux: &mut Mux) -> Result<(), ConnectionError> {
        self.news.take_ready(&mut self.ready);
        for id in self.ready.drain(..) {
            match &mut self.end {
                End::Server(serving) => serving.visit(id, mux),
                End::Client(calling) => calling.visit(id, mux),
            }
        }
        let unsent = self.news.take_receipts(|id, credit| mux.grant(id, credit));
        mux.unparked |= self.news.take_sent_large();
        mux.parked = mux.parked + unsent - std::mem::replace(&mut self.counted, unsent);
        match &mut self.end {
            End::Server(serving) => serving.check_resets(),
            End::Client(_) => Ok(()),
        }
    }

    pub(super) fn load(&mut self, mux: &mut Mux) {
        // Too many resets come only from a read, which has reported them.
        let _ = self.settle(mux);
        // Only streams hold their senders back here. The mux's budget bounds their sum.
        mux.credit = Credit::new(u32::MAX);
        self.counted += self.orders.load(mux);
        if let End::Client(calling) = &mut self.end {
            calling.load(mux);
        }
    }

    pub(super) fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ConnectionError>> {
        match &mut self.end {
            End::Server(serving) => {
                self.orders.each(&self.news, |id, order| serving.obey(id, order))
            }
            End::Client(calling) => {
                calling.open(&self.news);
                self.orders.each(&self.news, |id, order| calling.obey(id, order));
            }
        }
        self.pipe.begin_write(cx);
        loop {
            if self.news.take_work() | self.pipe.take_refused() {
                self.drive()?;
                if self.has_arrivals() {
                    cx.waker().wake_by_ref();
                }
            }
            if !ready!(self.pipe.poll_send())? {
                return Poll::Ready(Ok(()));
            }
        }
    }

    pub(super) fn has_news(&self) -> bool {
        self.news.differs_from(self.counted)
            || matches!(&self.end, End::Client(calling) if calling.has_room_for_more())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.counted == 0 && self.pipe.is_empty()
    }

    pub(super) fn take_progress(&mut self) -> bool {
        self.pipe.take_progress()
    }

    pub(super) fn ping(&mut self, mux: &mut Mux) -> bool {
        if let End::Client(calling) = &mut self.end
            && !calling.may_ping(mux)
        {
            return false;
        }
        self.pings.as_mut().is_some_and(|pings| {
            // Clears the last answer. If none has come, that ping still stands.
            let _ = pings.poll_pong(&mut Context::from_waker(Waker::noop()));
            let _ = pings.send_ping(Ping::opaque());
            true
        })
    }

    pub(super) fn shrink(&mut self) {
        self.orders.shrink();
        self.pipe.shrink();
        self.ready.shrink_to_fit();
        match &mut self.end {
            End::Server(serving) => serving.shrink(),
            End::Client(calling) => calling.shrink(),
        }
    }

    pub(super) fn farewell(
        mut self: Box<Self>,
        mux: &mut Mux,
        result: &Result<(), ConnectionError>,
    ) -> impl Future<Output = ()> + use<> {
        let listening = !matches!(result, Err(ConnectionError::Io(_) | ConnectionError::Silent(_)));
        let calm = matches!(
            result,
            Err(ConnectionError::TooManyResets(_) | ConnectionError::NotReading { .. })
        );
        self.orders.load(mux);
        async move {
            if !listening {
                return;
            }
            // An error from here on is the end that was asked for.
            let _ = poll_fn(|cx| self.poll_write(cx)).await;
            match &mut self.end {
                End::Server(serving) => serving.close(calm),
                End::Client(calling) => calling.close(),
            }
            poll_fn(|cx| {
                self.pipe.begin_write(cx);
                if self.drive().is_err() { Poll::Ready(()) } else { Poll::Pending }
            })
            .await;
            // Closing with unread input resets the socket, and the peer may lose the last frames.
            let _ = tokio::io::copy(&mut self.pipe.take_socket(), &mut tokio::io::sink()).await;
        }
    }
}

/// Why HTTP/2 has ended.
fn ended(result: Result<(), h2::Error>) -> ConnectionError {
    let Err(error) = result else { return ConnectionError::Closed };
    let mut text = error.to_string();
    text.truncate(text.floor_char_boundary(256));
    match error {
        error if error.is_remote() => ConnectionError::GoneAway(text),
        error => error.into_io().map_or(ConnectionError::Http2(text), ConnectionError::Io),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;
    use std::time::Duration;

    use tokio::io::AsyncWriteExt;
    use tokio::time::{sleep, timeout};

    use crate::codegen::{Kind, Method, unary};
    use crate::{Channel, ChannelBuilder};

    #[tokio::test]
    async fn a_dropped_channel_closes_its_connection_to_a_server_that_never_reads() {
        static ONE: Method = Method::new("deaf.Deaf/One", Kind::Unary, false);
        const SETTINGS: [u8; 9] = [0, 0, 0, 4, 0, 0, 0, 0, 0];
        let (near, mut far) = tokio::io::duplex(64);
        far.write_all(&SETTINGS).await.unwrap();
        let near = Mutex::new(Some(near));
        let dial = move || Box::new(near.lock().unwrap().take().unwrap()) as _;
        let channel = ChannelBuilder::in_memory(dial).grpc().untraced().max_attempts(1);
        let channel: Channel = channel.keepalive(Duration::from_millis(200)).connect().unwrap();
        unary::<()>(&channel, &ONE, ()).timeout(Duration::from_millis(50)).await.unwrap_err();
        drop(channel);
        // An empty write tells the client nothing, and fails once it has closed.
        let closed = async {
            while far.write(&[]).await.is_ok() {
                sleep(Duration::from_millis(10)).await;
            }
        };
        timeout(Duration::from_secs(10), closed).await.unwrap();
    }
}
