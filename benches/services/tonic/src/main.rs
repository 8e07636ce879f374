//! The same service on tonic, with no tracing, health or reflection.

use tonic::{Request, Response, Status};

tonic::include_proto!("greeter");

struct Greeter;

#[tonic::async_trait]
impl greeter_server::Greeter for Greeter {
    async fn greet(&self, name: Request<Name>) -> Result<Response<Name>, Status> {
        Ok(Response::new(name.into_inner()))
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let service = greeter_server::GreeterServer::new(Greeter);
    Ok(tonic::transport::Server::builder().serve("127.0.0.1:7001".parse()?, service).await?)
}
