//! Resources and scopes, which are stored once and named in spans by a hash.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use quick_cache::sync::Cache;
use spanwire_trace::{Resource, Scope, Span};
use xxhash_rust::xxh3::xxh3_64;

use super::attributes::Flattened;
use super::connection::Connection;
use super::sql::{self, Fields};
use crate::codec::{Put, Take, encode_origin, take_origin};
use crate::repository::{Result, short_service};

const CACHED: usize = 4096;

pub(super) struct Origin {
    pub(super) id: u64,
    resource: Arc<Resource>,
    scope: Arc<Scope>,
}

impl Origin {
    pub(super) fn of(span: &Span) -> Origin {
        let id = xxh3_64(&encode_origin(&span.resource, &span.scope));
        Origin { id, resource: span.resource.clone(), scope: span.scope.clone() }
    }

    /// Appends every column after `arrived`.
    pub(super) fn put(&self, row: &mut Vec<u8>) {
        let Origin { id, resource, scope } = self;
        row.extend(id.to_le_bytes());
        row.sized(resource.service().as_bytes());
        row.sized(short_service(resource.service()).as_bytes());
        row.push(resource.host().is_none().into());
        resource.host().into_iter().for_each(|host| row.sized(host.as_bytes()));
        row.sized(scope.name.as_bytes());
        let mut attributes = Flattened::default();
        attributes.add(&resource.attributes);
        attributes.add(&scope.attributes);
        attributes.finish(row);
        row.sized(&encode_origin(resource, scope));
    }
}

/// Those that were read lately.
pub(super) struct Origins(Cache<u64, (Arc<Resource>, Arc<Scope>)>);

impl Origins {
    pub(super) fn new() -> Self {
        Origins(Cache::new(CACHED))
    }

    /// Gives spans from one shard the origins that they name.
    pub(super) fn attach(&self, db: &Connection, spans: Vec<(Span, u64)>) -> Result<Vec<Span>> {
        let mut missing: HashSet<u64> = spans.iter().map(|&(_, id)| id).collect();
        let mut known: HashMap<_, _> =
            missing.iter().filter_map(|&id| Some((id, self.0.get(&id)?))).collect();
        missing.retain(|id| !known.contains_key(id));
        if !missing.is_empty() {
            let ids = sql::numbers("UInt64", missing);
            let sql = format!("SELECT DISTINCT id, encoded FROM origins WHERE id IN {ids}");
            for (id, origin) in
                db.select(&sql, |row| Ok((row.u64()?, take_origin(&mut row.sized()?)?)))?
            {
                self.0.insert(id, origin.clone());
                known.insert(id, origin);
            }
        }
        let complete = |(span, id)| {
            let (resource, scope) = known.get(&id).ok_or_else(|| db.damaged())?.clone();
            Ok(Span { resource, scope, ..span })
        };
        spans.into_iter().map(complete).collect()
    }
}
