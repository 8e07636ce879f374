//! Servers on loopback and in memory.

use std::io::ErrorKind;

use spanwire::ServeError;
use tokio::net::TcpSocket;
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::*;

/// A running server. Dropping it closes its connections at once.
pub(crate) struct Served {
    pub(crate) address: String,
    stop: Count,
    task: JoinHandle<()>,
}

/// A server that shuts down only when it has no calls left.
pub(crate) fn server(handlers: Handlers) -> Server {
    Server::new().service(handlers).shutdown_grace(HOUR)
}

pub(crate) async fn serve(handlers: Handlers) -> Served {
    start(server(handlers)).await
}

pub(crate) async fn start(server: Server) -> Served {
    start_at(server, "127.0.0.1:0").await.unwrap()
}

pub(crate) async fn start_at(server: Server, address: &str) -> Result<Served, ServeError> {
    let (bound, stop) = (server.bind(address).await?, Count::new());
    let address = bound.address().to_string();
    let task = tokio::spawn(async move { bound.serve_until(stop.reaches(1)).await.unwrap() });
    Ok(Served { address, stop, task })
}

pub(crate) fn in_memory(server: Server) -> LabClient {
    server.local().map(on_wire).unwrap().connect().unwrap()
}

impl Served {
    pub(crate) fn channel(&self) -> ChannelBuilder {
        builder(&self.address)
    }

    pub(crate) fn client(&self) -> LabClient {
        self.channel().connect().unwrap()
    }

    /// Begins to shut down. The future ends when the server has.
    pub(crate) fn stop(mut self) -> impl Future<Output = ()> {
        self.stop.add();
        async move { (&mut self.task).await.unwrap() }
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// An address that refuses connections, except while a server is started on it.
pub(crate) struct Port {
    pub(crate) address: String,
    /// Keeps other tests off the port. Only Linux lets a server bind it all the same.
    _held: Option<TcpSocket>,
}

impl Port {
    pub(crate) fn new() -> Port {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let address = socket.local_addr().unwrap().to_string();
        Port { address, _held: cfg!(target_os = "linux").then_some(socket) }
    }

    pub(crate) async fn serve(&self, handlers: Handlers) -> Served {
        loop {
            match start_at(server(handlers.clone()), &self.address).await {
                // A process that another test is starting holds every socket until it executes.
                Err(ServeError::Listen { cause, .. }) if cause.kind() == ErrorKind::AddrInUse => {
                    sleep(MS).await;
                }
                served => return served.unwrap(),
            }
        }
    }
}

/// A multi-thread runtime for a server, as if it had a process of its own.
pub(crate) struct Workers(Option<Runtime>);

impl Workers {
    pub(crate) fn new(count: usize) -> Workers {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        Workers(Some(builder.worker_threads(count).enable_all().build().unwrap()))
    }

    pub(crate) async fn start(&self, server: Server) -> Served {
        self.0.as_ref().unwrap().spawn(start(server)).await.unwrap()
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.0.take().unwrap().shutdown_background();
    }
}

/// Starts a server, and also gives the faults that it reports of its connections.
pub(crate) async fn start_watched(server: Server) -> (Served, mpsc::Receiver<String>) {
    let (faults, reported) = mpsc::channel(100);
    let server = server.on_connection_error(move |_, fault| _ = faults.try_send(fault.to_string()));
    (start(server).await, reported)
}

/// A client of all of these servers.
pub(crate) fn channel_to<'a>(servers: impl IntoIterator<Item = &'a Served>) -> ChannelBuilder {
    let addresses: Vec<_> = servers.into_iter().map(|served| &*served.address).collect();
    builder(&addresses.join(", "))
}

/// Calls, never in vain, until each of these [`numbered`] servers has answered.
pub(crate) async fn reach(client: &LabClient, numbers: impl IntoIterator<Item = u64>) {
    for n in numbers {
        while client.one(note(0)).await.unwrap().n != n {
            sleep(MS).await;
        }
    }
}
