//! The service whose first build the `tools` suite times.

spanwire::include_protos!();

struct Greeter;

impl greeter::Greeter for Greeter {
    async fn greet(&self, name: greeter::Name) -> Result<greeter::Name, spanwire::Status> {
        Ok(name)
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let server = spanwire::Server::new().service(greeter::GreeterServer::new(Greeter));
    Ok(server.serve("127.0.0.1:7001").await?)
}
