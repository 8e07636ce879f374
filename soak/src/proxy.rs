//! The network in front of one process: a fixed address, and the ways in which it fails.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::pin;

use tokio::io::{copy, copy_bidirectional, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Link {
    Up,
    /// Nothing passes for now, and nothing is lost.
    Stalled,
    /// Connections are closed.
    Reset,
    /// Connections are forgotten, as by a firewall: neither end ever hears from the other again.
    Severed,
}

pub(crate) struct Proxy {
    pub(crate) address: SocketAddr,
    /// The link's state, and where the process listens now.
    route: watch::Sender<(Link, SocketAddr)>,
}

impl Proxy {
    pub(crate) async fn start() -> io::Result<Proxy> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let (route, routes) = watch::channel((Link::Reset, address));
        tokio::spawn(async move {
            loop {
                let (client, _) = listener.accept().await.expect("the proxy cannot accept");
                tokio::spawn(relay(client, routes.clone()));
            }
        });
        Ok(Proxy { address, route })
    }

    pub(crate) fn lead_to(&self, target: SocketAddr) {
        self.route.send_replace((Link::Up, target));
    }

    pub(crate) fn target(&self) -> SocketAddr {
        self.route.borrow().1
    }

    pub(crate) fn set(&self, link: Link) {
        self.route.send_modify(|route| route.0 = link);
    }
}

async fn relay(
    mut client: TcpStream,
    mut route: watch::Receiver<(Link, SocketAddr)>,
) -> anyhow::Result<()> {
    let (link, target) = *route.borrow();
    anyhow::ensure!(link != Link::Reset);
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    {
        let mut relaying = pin!(copy_bidirectional(&mut client, &mut server));
        loop {
            let link = route.borrow_and_update().0;
            match link {
                Link::Reset => return Ok(()),
                Link::Severed => break,
                Link::Up | Link::Stalled => tokio::select! {
                    _ = &mut relaying, if link == Link::Up => return Ok(()),
                    changed = route.changed() => changed?,
                },
            }
        }
    }
    let swallow = async |mut end: TcpStream| _ = copy(&mut end, &mut sink()).await;
    tokio::join!(swallow(client), swallow(server));
    Ok(())
}
