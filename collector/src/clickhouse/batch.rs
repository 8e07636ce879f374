//! The spans of one write, as rows for each shard.

use std::ops::Range;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use spanwire_trace::{Span, SpanKind};

use super::cluster::place;
use super::origins::Origin;
use super::row::{Encoder, Key};
use super::sql::second;
use crate::repository::short_service;

/// What one shard is to store.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) bytes: Vec<u8>,
    pub(super) rows: Vec<(Key, Range<usize>)>,
    pub(super) origins: HashMap<u64, Arc<Origin>>,
    pub(super) names: HashSet<(Arc<str>, Arc<str>, SpanKind)>,
}

/// One for each shard of the `layout`.
pub(super) fn split(spans: &[Span], layout: &[u32]) -> Vec<Batch> {
    let mut batches: Vec<_> = layout.iter().map(|_| Batch::default()).collect();
    let (mut encoder, mut origins, mut named) = <(Encoder, HashMap<_, _>, HashSet<_>)>::default();
    for span in spans {
        let shared = (Arc::as_ptr(&span.resource), Arc::as_ptr(&span.scope));
        let origin: &Arc<_> = origins.entry(shared).or_insert_with(|| Origin::of(span).into());
        let shard = place(layout, span.trace_id, second(span.start));
        let batch = &mut batches[shard];
        if named.insert((shard, origin.id, &*span.name, span.kind)) {
            batch.origins.insert(origin.id, origin.clone());
            batch.names.insert((
                short_service(span.service()).into(),
                span.name.clone(),
                span.kind,
            ));
        }
        let first = batch.bytes.len();
        let key = encoder.put(&mut batch.bytes, span, origin.id);
        batch.rows.push((key, first..batch.bytes.len()));
    }
    batches
}
