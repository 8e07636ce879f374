//! A real server against a scripted client.

use std::sync::Mutex;

use spanwire::codegen::unary;
use spanwire::{Address, Bytes, Channel, ChannelBuilder, Server};

use super::echo::{Echo, ONE, payload};
use super::{AGES, MAX_BUFFERED, MAX_MESSAGE, Protocol, Script, converse};

const MAX_CALLS: usize = 4;

pub fn against_server<P: Protocol>(script: Script<P>) {
    converse(async {
        let server = Server::new().service(Echo).compress().on_connection_error(|_, _| ());
        let server = server.max_message_size(MAX_MESSAGE).max_buffered(MAX_BUFFERED);
        let server = server.max_calls(MAX_CALLS).stream_window(4096).acceptor().unwrap();
        let (near, far) = script.pipe();
        server.accept(far, &[], Address::Memory);
        script.play(near).await;

        // Whatever that client did, the next has all of the server's room.
        tokio::time::sleep(AGES).await;
        let (near, far) = tokio::io::duplex(1 << 20);
        server.accept(far, &[], Address::Memory);
        let near = Mutex::new(Some(near));
        let channel = ChannelBuilder::over(move || near.lock().unwrap().take().unwrap());
        let channel: Channel = channel.max_attempts(1).connect().unwrap();
        let request = payload(MAX_BUFFERED / MAX_CALLS / 3 + 1);
        let call = || tokio::spawn(unary::<Bytes>(&channel, &ONE, request.clone()));
        for call in [(); MAX_CALLS].map(|()| call()) {
            assert!(call.await.unwrap().unwrap() == request);
        }
    });
}
