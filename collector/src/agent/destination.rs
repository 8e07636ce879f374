//! What an agent needs of the place that it ships to, and a repository as such a place.

use std::sync::Arc;

use spanwire_trace::log::Block;

use super::{Failure, Receipt};
use crate::sampling::{Board, Orders, Report};
use crate::{Repository, StoreError, api};

/// Where an agent ships: an `Arc` of a [`Repository`], or a [`Remote`](super::Remote).
pub trait Destination: Send {
    /// What tells it from every other, which picks the cursor. It is asked before each pass over
    /// the logs, and everything is shipped anew to an identity that is new.
    fn identity(&mut self) -> Result<String, Failure>;

    /// Deals with these blocks for good, or fails so that they come again.
    fn deliver(&mut self, blocks: &[Block]) -> Result<Receipt, Failure>;

    /// A batch ends with the block that takes it to this size.
    fn batch_bytes(&self) -> usize {
        1 << 20
    }

    /// Finds out which spans to deliver, before a pass. By default that is all of them. One that
    /// wraps another destination hands this on.
    fn consult(&mut self, _: &mut Consultation<'_>) -> Result<(), Failure> {
        Ok(())
    }

    /// What the user should know since the last call, a line each.
    fn take_remarks(&mut self) -> Vec<String> {
        Vec::new()
    }
}

/// An agent's question about [sampling](crate::sampling), which a repository or a collector answers.
#[derive(Debug)]
pub struct Consultation<'a> {
    pub(super) report: &'a Report,
    /// If the schedule still has this edition, it needs no answer.
    pub(super) dormant_at: Option<u64>,
    pub(super) board: &'a Board,
    pub(super) orders: Option<Orders>,
}

impl<R: Repository + ?Sized> Destination for Arc<R> {
    fn identity(&mut self) -> Result<String, Failure> {
        self.id().map_err(Failure::new)
    }

    fn deliver(&mut self, blocks: &[Block]) -> Result<Receipt, Failure> {
        match self.write_blocks(blocks) {
            Ok(_) => Ok(Receipt::default()),
            Err(StoreError::Invalid(reason)) => {
                single_out(blocks, reason, |half| self.deliver(half))
            }
            Err(error) => Err(Failure::new(error)),
        }
    }

    fn consult(&mut self, asking: &mut Consultation<'_>) -> Result<(), Failure> {
        let orders = asking.board.answer(&**self, asking.report, api::now());
        asking.orders = Some(orders.map_err(Failure::new)?);
        Ok(())
    }
}

/// Delivers blocks that were refused together in halves, so that a bad one costs only itself.
pub(super) fn single_out(
    blocks: &[Block],
    reason: String,
    mut deliver: impl FnMut(&[Block]) -> Result<Receipt, Failure>,
) -> Result<Receipt, Failure> {
    if blocks.len() <= 1 {
        return Ok(Receipt { refused: span_count(blocks), reason });
    }
    let (first, second) = blocks.split_at(blocks.len() / 2);
    Ok(deliver(first)?.and(deliver(second)?))
}

pub(super) fn span_count(blocks: &[Block]) -> u64 {
    blocks.iter().map(|block| u64::from(block.span_count())).sum()
}
