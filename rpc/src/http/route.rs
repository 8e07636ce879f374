//! What the requests of one method and route have in common: a name, attributes and statistics.

use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError, RwLock};

use foldhash::HashMap;
use http::{StatusCode, Uri, Version};
use spanwire_trace::transport::SharedAttributes;

use crate::codegen::{Kind, Method};
use crate::conn::Side;
use crate::sync::lock;

/// A program that makes up routes as it runs must not grow without end.
const MAX_TEMPLATES: usize = 4096;
/// The methods that OpenTelemetry knows. Callers can make up others, which share the last name.
const METHODS: [&str; 11] = [
    "GET", "POST", "PUT", "DELETE", "HEAD", "OPTIONS", "PATCH", "CONNECT", "TRACE", "QUERY", OTHER,
];
const OTHER: &str = "_OTHER";

/// The application's way to find a request's route.
pub(super) type Router = Arc<dyn Fn(&Uri) -> Option<&'static str> + Send + Sync>;

/// A template's routes, by side and method.
type Routes = [[OnceLock<Box<Route>>; METHODS.len()]; 2];

static TEMPLATES: LazyLock<RwLock<HashMap<Box<str>, &Routes>>> = LazyLock::new(RwLock::default);
static UNROUTED: Routes = [const { [const { OnceLock::new() }; _] }; _];

/// What a response began with, if one came.
type Answer = (Option<StatusCode>, Option<Version>);

pub(super) struct Route {
    pub(super) side: Side,
    /// Its name, such as `GET /orders/{id}`, and its statistics.
    pub(super) method: Method,
    pub(super) has_known_method: bool,
    attributes: SharedAttributes,
    by_answer: Mutex<HashMap<Answer, SharedAttributes>>,
}

impl Route {
    pub(super) fn of(side: Side, method: &http::Method, template: Option<&str>) -> &'static Route {
        let index = METHODS.iter().position(|known| method == known).unwrap_or(METHODS.len() - 1);
        let routes = template.and_then(routes_of);
        let template = template.filter(|_| routes.is_some());
        routes.unwrap_or(&UNROUTED)[side as usize][index]
            .get_or_init(|| Box::new(Route::new(side, METHODS[index], template)))
    }

    fn new(side: Side, method: &'static str, template: Option<&str>) -> Route {
        let mut name = if method == OTHER { "HTTP" } else { method };
        let mut attributes = SharedAttributes::default().with("http.request.method", method);
        if let Some(template) = template {
            name = format!("{name} {template}").leak();
            let key = if side == Side::Server { "http.route" } else { "url.template" };
            attributes = attributes.with(key, template);
        }
        Route {
            side,
            method: Method::new(name, Kind::Unary, false),
            has_known_method: method != OTHER,
            attributes,
            by_answer: Mutex::default(),
        }
    }

    /// The attributes of its requests that were answered in this way.
    pub(super) fn attributes(
        &self,
        status: Option<StatusCode>,
        version: Option<Version>,
    ) -> SharedAttributes {
        let build = || {
            let mut attributes = self.attributes.clone();
            if let Some(status) = status {
                attributes = attributes.with("http.response.status_code", status.as_u16());
            }
            if let Some(version) = version.and_then(version_name) {
                attributes = attributes.with("network.protocol.version", version);
            }
            attributes
        };
        lock(&self.by_answer).entry((status, version)).or_insert_with(build).clone()
    }
}

fn routes_of(template: &str) -> Option<&'static Routes> {
    if let Some(routes) = TEMPLATES.read().unwrap_or_else(PoisonError::into_inner).get(template) {
        return Some(routes);
    }
    let mut templates = TEMPLATES.write().unwrap_or_else(PoisonError::into_inner);
    if templates.len() >= MAX_TEMPLATES {
        return None;
    }
    Some(templates.entry(template.into()).or_insert_with(|| Box::leak(Box::default())))
}

fn version_name(version: Version) -> Option<&'static str> {
    match version {
        Version::HTTP_10 => Some("1.0"),
        Version::HTTP_11 => Some("1.1"),
        Version::HTTP_2 => Some("2"),
        Version::HTTP_3 => Some("3"),
        _ => None,
    }
}
