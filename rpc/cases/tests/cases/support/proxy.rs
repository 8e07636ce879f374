//! A TCP proxy that stands for a network, or for one virtual address in front of replicas.

use std::sync::{Arc, Mutex};

use tokio::net::{TcpListener, TcpStream};

use super::*;

pub(crate) struct Proxy {
    pub(crate) address: String,
    pub(crate) accepted: Count,
    pub(crate) ended: Count,
    target: Arc<Mutex<String>>,
    freezes: Count,
    resets: Count,
}

impl Proxy {
    pub(crate) async fn to(target: &Served) -> Proxy {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let target = Arc::new(Mutex::new(target.address.clone()));
        let (current, [accepted, ended, freezes, resets]) = (target.clone(), Count::many());
        tokio::spawn(async move {
            loop {
                let mut near = listener.accept().await.unwrap().0;
                let target = current.lock().unwrap().clone();
                let (freeze, reset) = (freezes.get() + 1, resets.get() + 1);
                accepted.add();
                tokio::spawn(async move {
                    let _ended = ended.on_drop();
                    let mut far = TcpStream::connect(target).await.unwrap();
                    let _ = (near.set_nodelay(true), far.set_nodelay(true));
                    tokio::select! {
                        biased;
                        () = freezes.reaches(freeze) => pending().await,
                        () = resets.reaches(reset) => near.set_zero_linger().unwrap(),
                        _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
                    }
                });
            }
        });
        Proxy { address, accepted, ended, target, freezes, resets }
    }

    pub(crate) fn channel(&self) -> ChannelBuilder {
        builder(&self.address)
    }

    /// Sends later connections there.
    pub(crate) fn point_at(&self, target: &Served) {
        *self.target.lock().unwrap() = target.address.clone();
    }

    /// Stops forwarding on the connections so far, and keeps them open.
    pub(crate) fn freeze(&self) {
        self.freezes.add();
    }

    /// Resets the connections so far.
    pub(crate) fn reset(&self) {
        self.resets.add();
    }
}
