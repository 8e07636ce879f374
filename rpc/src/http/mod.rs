//! Traces HTTP: tower layers for the requests that a process serves and those that it sends.
//!
//! ```
//! use axum::{Router, routing::get};
//! use spanwire::http::ServerLayer;
//!
//! let app: Router = Router::new()
//!     .route("/orders/{id}", get(async || "an order"))
//!     .layer(ServerLayer::new());
//! ```
//!
//! Both layers assume that the other end is a stranger, until [`ServerLayer::trust_callers`] or
//! [`ClientLayer::send_baggage_to`] says otherwise. Neither records query strings, headers, bodies
//! or credentials. For carriers other than HTTP, see [`trace::w3c`](crate::trace::w3c).

mod body;
mod client;
mod exchange;
mod future;
#[cfg(feature = "reqwest")]
mod reqwest;
mod route;
mod server;
mod status;

pub use self::body::ResponseBody;
pub use self::client::{ClientLayer, ClientService};
pub use self::future::ResponseFuture;
#[cfg(feature = "reqwest")]
pub use self::reqwest::{SendTraced, TracedClient};
pub use self::server::{ServerLayer, ServerService};
