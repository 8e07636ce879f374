//! The service on both ends of a conversation, with a method of each kind.

use std::sync::Arc;
use std::time::Duration;

use spanwire::codegen::{Kind, Method, Routes};
use spanwire::{Bytes, Channel, Service, Status, Streaming};
use tokio::time::sleep;

pub static ONE: Method = Method::new("f.F/One", Kind::Unary, true);
pub static DOWN: Method = Method::new("f.F/Down", Kind::ServerStreaming, false);
pub static UP: Method = Method::new("f.F/Up", Kind::ClientStreaming, false);
pub static BOTH: Method = Method::new("f.F/Both", Kind::Bidirectional, false);
pub const NAMES: [&str; 5] = ["f.F/One", "f.F/Down", "f.F/Up", "f.F/Both", "f.F/None"];

pub fn payload(size: usize) -> Bytes {
    static FILL: [u8; 1 << 16] = [7; 1 << 16];
    Bytes::from_static(&FILL[..size])
}

/// Echoes. A request's length decides whether its handler first waits, or fails.
pub struct Echo;

impl Service for Echo {
    type Client = Channel;

    fn routes(self) -> Routes {
        async fn echo(request: Bytes) -> Result<Bytes, Status> {
            match request.len() % 4 {
                1 => sleep(Duration::from_millis(20)).await,
                2 => return Err(Status::unavailable("as asked")),
                _ => {}
            }
            Ok(request)
        }
        let service = Arc::new(self);
        Routes::new("f.F", &[])
            .route(&ONE, &service, |_, request| echo(request))
            .route(&DOWN, &service, async |_, request: Bytes| {
                Ok(Streaming::iter(vec![echo(request).await?; 3]))
            })
            .route(&UP, &service, async |_, mut requests: Streaming<Bytes>| {
                let mut last = Bytes::new();
                while let Some(request) = requests.recv().await? {
                    last = echo(request).await?;
                }
                Ok(last)
            })
            .route(&BOTH, &service, async |_, requests: Streaming<Bytes>| Ok(requests))
    }
}
