//! The services that every server has: gRPC's standard health and reflection.
//!
//! The modules hold their messages and clients. [`Health`] sets what a server reports.

mod generated {
    include!("spanwire_protos.rs");
}
mod reflect;
mod statuses;
mod symbols;

use std::sync::Arc;

pub use self::generated::grpc::health::v1 as health;
pub use self::generated::grpc::reflection::v1 as reflection;
use self::reflect::Reflection;
pub use self::statuses::Health;
pub(crate) use self::statuses::Stage;
use crate::codegen::{Kind, Method, Routes};
use crate::{Call, Channel, Service, Stream, Streaming};

/// Reflection's earlier name, with the same messages. It is served, and not listed.
const V1ALPHA: &str = "grpc.reflection.v1alpha.ServerReflection";
static ASK_V1ALPHA: Method = Method::new(
    "grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
    Kind::Bidirectional,
    false,
);

/// Asks for reflection by its earlier name, `v1alpha`, which is all that many gRPC servers have.
pub fn reflect_v1alpha(
    channel: &Channel,
    requests: impl Stream<Item = reflection::ServerReflectionRequest> + Send + 'static,
) -> Call<Streaming<reflection::ServerReflectionResponse>> {
    crate::codegen::bidirectional(channel, &ASK_V1ALPHA, requests)
}

/// A service's full name and its descriptors.
type Described = (&'static str, &'static [u8]);

/// The built-in services of one server.
pub(crate) struct Builtins {
    pub(crate) health: Health,
    reflection: Option<Arc<Reflection>>,
}

impl Builtins {
    pub(crate) fn new() -> Self {
        let health = Health::new();
        Builtins { reflection: Some(Arc::new(Reflection::new(health.clone()))), health }
    }

    pub(crate) fn disable_reflection(&mut self) {
        self.reflection = None;
    }

    /// What to serve beside the application's `services`. One of those with a built-in's name
    /// takes its place.
    pub(crate) fn routes(&self, services: &[&str]) -> Vec<Routes> {
        self.health.start(services);
        let mut routes = Vec::new();
        if !services.contains(&"grpc.health.v1.Health") {
            routes.push(self.health.server().routes().untraced());
        }
        if let Some(state) = self.reflection.clone()
            && !services.contains(&"grpc.reflection.v1.ServerReflection")
        {
            routes.push(reflection::ServerReflectionServer::from_arc(state).routes().untraced());
        }
        if let Some(state) = &self.reflection
            && !services.contains(&V1ALPHA)
        {
            let handler = |state: Arc<Reflection>, requests| async move {
                reflection::ServerReflection::server_reflection_info(&*state, requests).await
            };
            routes.push(Routes::new(V1ALPHA, &[]).route(&ASK_V1ALPHA, state, handler).untraced());
        }
        routes
    }

    /// Tells reflection of every service, the built-in ones too.
    pub(crate) fn describe(&self, services: impl Iterator<Item = Described>) {
        if let Some(reflection) = &self.reflection {
            reflection.describe(services.filter(|&service| service != (V1ALPHA, &[])).collect());
        }
    }
}
