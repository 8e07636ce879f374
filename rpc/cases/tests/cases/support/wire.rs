//! Clients on the wire under test. `grpc::twice` runs this binary again with the other one.

use spanwire::{ConfigError, Service};

use super::*;

pub(crate) const WIRE_VARIABLE: &str = "SPANWIRE_TEST_WIRE";

pub(crate) fn over_grpc() -> bool {
    std::env::var_os(WIRE_VARIABLE).is_some_and(|wire| wire == "grpc")
}

pub(crate) fn on_wire(channel: ChannelBuilder) -> ChannelBuilder {
    #[cfg(feature = "grpc")]
    if over_grpc() {
        return channel.grpc();
    }
    assert!(!over_grpc(), "this build has no gRPC");
    channel
}

pub(crate) fn builder(address: &str) -> ChannelBuilder {
    on_wire(Channel::builder(address))
}

pub(crate) fn connect<C: From<Channel>>(address: &str) -> Result<C, ConfigError> {
    builder(address).connect()
}

pub(crate) fn local<S: Service>(service: S) -> S::Client {
    if !over_grpc() {
        return spanwire::local(service);
    }
    Server::new().service(service).local().map(on_wire).unwrap().connect().unwrap()
}
