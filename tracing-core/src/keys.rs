//! The attributes of a call's spans. Those without `spanwire.` in front are OpenTelemetry's.

/// The protocol: `spanwire`.
pub const RPC_SYSTEM: &str = "rpc.system.name";
/// `package.Service/Method`.
pub const RPC_METHOD: &str = "rpc.method";
/// The status code by name, such as `OK` or `DEADLINE_EXCEEDED`.
pub const RPC_STATUS: &str = "rpc.response.status_code";
/// The size of the request's messages, in bytes.
pub const REQUEST_SIZE: &str = "spanwire.request_bytes";
/// The size of the reply's messages, in bytes.
pub const RESPONSE_SIZE: &str = "spanwire.response_bytes";
/// On a server span, how long the request waited for its handler, in nanoseconds.
pub const WAIT: &str = "spanwire.wait_ns";
/// On a client span, the attempt's number, from the second on.
pub const ATTEMPT: &str = "spanwire.attempt";
/// On a client span, true when the attempt is a hedge.
pub const HEDGE: &str = "spanwire.hedge";
/// On the spans of a sharded call, the generation of the assignment that each end went by.
pub const GENERATION: &str = "spanwire.shard.generation";
/// On the server span of a sharded call, where its key's slice starts, as 16 hex digits.
pub const SLICE: &str = "spanwire.shard.slice";
/// On a client span, how often the call had been redirected before this attempt.
pub const REDIRECTS: &str = "spanwire.redirects";
/// True on a span whose trace the application flagged with [`keep`](crate::keep).
pub const KEEP: &str = "spanwire.keep";
/// On a client span, the server as the application named it.
pub const SERVER_ADDRESS: &str = "server.address";
/// The IP address or socket path of the other end.
pub const PEER_ADDRESS: &str = "network.peer.address";
/// The port of the other end.
pub const PEER_PORT: &str = "network.peer.port";
/// The service name that the other end gave.
pub const PEER_SERVICE: &str = "service.peer.name";
/// The identity in the other end's verified certificate.
pub const PEER_IDENTITY: &str = "spanwire.peer.identity";
/// Whether the link was encrypted.
pub const ENCRYPTED: &str = "tls.established";
