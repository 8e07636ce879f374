//! A real client, with calls of every kind under way, against a scripted server.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use spanwire::codegen::{bidirectional, client_streaming, server_streaming, unary};
use spanwire::{Bytes, Channel, ChannelBuilder, Status, Streaming};
use tokio::task::JoinSet;

use super::echo::{BOTH, DOWN, ONE, UP, payload};
use super::{MAX_BUFFERED, MAX_MESSAGE, Protocol, Script, converse};

/// Each of the `calls` is a kind and a size.
pub fn against_client<P: Protocol>((calls, script): (Vec<(u8, u16)>, Script<P>)) {
    converse(async {
        let servers = Arc::new(Mutex::new(JoinSet::new()));
        let (started, script) = (servers.clone(), Arc::new(script));
        let channel = ChannelBuilder::over(move || {
            let ((near, far), script) = (script.pipe(), script.clone());
            let mut started = started.lock().unwrap();
            // After two connections, the server is down.
            if started.len() < 2 {
                started.spawn(async move { script.play(far).await });
            }
            near
        });
        let channel = if P::GRPC { channel.grpc() } else { channel };
        let channel = channel.max_message_size(MAX_MESSAGE).max_buffered(MAX_BUFFERED);
        let channel: Channel = channel.stream_window(4096).compress().connect().unwrap();
        let calls = calls.into_iter().take(6).map(|(kind, size)| call(channel.clone(), kind, size));
        JoinSet::from_iter(calls).join_all().await;
        drop(channel);
        let servers = std::mem::take(&mut *servers.lock().unwrap());
        servers.join_all().await;
    });
}

async fn call(channel: Channel, kind: u8, size: u16) -> Result<(), Status> {
    let (request, limit) = (payload(size.into()), Duration::from_millis(1 << (kind / 16)));
    let requests = futures_util::stream::iter(vec![request.clone(); 3]);
    let within_limit = |reply: Bytes| assert!(reply.len() <= MAX_MESSAGE);
    let mut replies: Streaming<Bytes> = match kind % 4 {
        0 => return unary(&channel, &ONE, request).timeout(limit).await.map(within_limit),
        1 => {
            return client_streaming(&channel, &UP, requests)
                .timeout(limit)
                .await
                .map(within_limit);
        }
        2 => server_streaming(&channel, &DOWN, request).timeout(limit).await?,
        _ => bidirectional(&channel, &BOTH, requests).timeout(limit).await?,
    };
    // Some callers read slowly, and some give up.
    while let Some(reply) = replies.recv().await? {
        within_limit(reply);
        match kind / 4 % 4 {
            1 => tokio::time::sleep(Duration::from_millis(50)).await,
            2 => break,
            _ => {}
        }
    }
    Ok(())
}
