//! Takes in span-log blocks from agents.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use serde_json::json;
use spanwire_trace::log::{Block, Blocks, Entry};
use spanwire_trace::otlp::Rejected;

use super::body::Received;
use super::failure::Failure;
use super::state::Collector;
use crate::{StoreError, api, batch};

/// Blocks are decoded about this many bytes at a time, since one can expand a hundredfold.
const MAX_BLOCK_BYTES: usize = 1 << 20;

pub(super) async fn blocks(
    State(collector): State<Arc<Collector>>,
    request: Request,
) -> Result<Response, Failure> {
    let (body, shared) = (Received::from(request, &collector).await?, collector.clone());
    let store = move || {
        let (spans, rejected) = store_blocks(&shared, &body.inflated()?)?;
        // An agent keeps a cursor for each repository, and so refills one that was replaced.
        let repository = shared.repository.id()?;
        // By this an agent learns of a change of the sampling without asking.
        let edition = shared.board.edition(&*shared.repository, api::now())?;
        Ok(json!({
            "spans": spans, "rejectedSpans": rejected.spans, "errorMessage": rejected.reason,
            "repository": repository, "sampling": edition,
        }))
    };
    Ok(Json(collector.writes.run(store).await?).into_response())
}

/// How many spans are now stored, whether or not they were before, and which are not.
fn store_blocks(collector: &Collector, body: &[u8]) -> Result<(u64, Rejected), Failure> {
    let (mut total, mut rejected) = (0, Rejected::default());
    let (mut batch, mut batch_start, mut bytes) = (Vec::new(), 0, 0);
    for entry in Blocks::new(body) {
        let block = match entry.map_err(Failure::invalid)? {
            Entry::Block(block) => block,
            Entry::Damaged(damage) => {
                let at = damage.offset;
                return Err(Failure::invalid(format!("byte {at} starts no whole span-log block")));
            }
        };
        total += u64::from(block.span_count());
        bytes += block.bytes().len();
        batch.push(block);
        if total - batch_start >= 2 * batch::MAX_SPANS as u64 || bytes >= MAX_BLOCK_BYTES {
            write_blocks(collector, &std::mem::take(&mut batch), &mut rejected)?;
            (batch_start, bytes) = (total, 0);
        }
    }
    if !batch.is_empty() {
        write_blocks(collector, &batch, &mut rejected)?;
    }
    collector.counters.rejected(rejected.spans);
    Ok((total - rejected.spans, rejected))
}

/// A block that cannot be decoded costs only itself.
fn write_blocks(to: &Collector, blocks: &[Block], rejected: &mut Rejected) -> Result<(), Failure> {
    match (to.counters.wrote(to.repository.write_blocks(blocks)), blocks) {
        (Ok(()), _) => {}
        (Err(StoreError::Invalid(reason)), [block]) => {
            rejected.merge(Rejected { spans: block.span_count().into(), reason });
        }
        (Err(StoreError::Invalid(_)), _) => {
            blocks.chunks(1).try_for_each(|block| write_blocks(to, block, rejected))?;
        }
        (Err(error), _) => return Err(error.into()),
    }
    Ok(())
}
