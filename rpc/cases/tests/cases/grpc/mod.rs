//! gRPC: the other modules' cases over it, and what only it has.

mod calls;
mod grpcurl;
mod interop;
mod peer;
mod raw_client;
mod raw_server;
mod twice;
