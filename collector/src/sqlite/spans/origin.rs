//! A resource and a scope, which many spans share.

use std::sync::Arc;

use spanwire_trace::{Resource, Scope, Span, SpanId, TraceId};
use xxhash_rust::xxh3::xxh3_64;

use crate::codec::{Decoded, encode_origin, take_origin};
pub(super) use crate::codec::{put_value, take_value};
use crate::repository::short_service;

/// The process and the library that recorded a span.
pub(in crate::sqlite) struct Origin {
    pub(super) bytes: Box<[u8]>,
    pub(in crate::sqlite) hash: u64,
    /// As [`short_service`] cuts it.
    pub(in crate::sqlite) service: Arc<str>,
    pub(in crate::sqlite) resource: Arc<Resource>,
    pub(in crate::sqlite) scope: Arc<Scope>,
    /// A span with this origin and nothing else, for filters to look at.
    pub(in crate::sqlite) sample: Span,
}

impl Origin {
    pub(super) fn encode(resource: &Resource, scope: &Scope) -> Vec<u8> {
        encode_origin(resource, scope)
    }

    pub(super) fn decode(bytes: &[u8]) -> Decoded<Origin> {
        let (resource, scope) = take_origin(&mut &*bytes)?;
        Ok(Origin {
            bytes: bytes.into(),
            hash: xxh3_64(bytes),
            service: short_service(resource.service()).into(),
            sample: Span { resource: resource.clone(), scope: scope.clone(), ..blank_span() },
            resource,
            scope,
        })
    }
}

pub(super) fn blank_span() -> Span {
    Span::new(TraceId::new(1).expect("not zero"), SpanId::new(1).expect("not zero"), "")
}
