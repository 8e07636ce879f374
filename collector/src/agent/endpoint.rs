//! One address to ship to: a spanwire collector, or any other OTLP endpoint.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Deserialize;
use spanwire_trace::log::Block;
use spanwire_trace::otlp::export::{Config, ConfigError, Exporter, Reply};

use super::destination::{single_out, span_count};
use super::{Consultation, Failure, Receipt};
use crate::sampling::Orders;

/// How long a collector's word on its sampling holds. A change takes several times this to apply.
const FRESH: Duration = Duration::from_secs(2);

#[derive(Debug, Clone)]
pub(super) struct Endpoint {
    exporter: Arc<Exporter>,
    /// Unknown at first, and after a failure.
    kind: Option<Kind>,
    /// Once it has answered as a collector, a refusal is a fault in its token or its route.
    was_collector: bool,
    /// Whether it has said that it is no collector right after taking spans as OTLP.
    is_surely_otlp: bool,
    /// The edition of a collector's sampling schedule, and when it was asked.
    edition: Option<(u64, Instant)>,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Kind {
    /// With the ID of its repository, if it gives one.
    Collector(Option<String>),
    Otlp,
}

impl Endpoint {
    pub(super) fn new(config: Config) -> Result<Endpoint, ConfigError> {
        let exporter = Arc::new(Exporter::new(config)?);
        Ok(Endpoint {
            exporter,
            kind: None,
            was_collector: false,
            is_surely_otlp: false,
            edition: None,
        })
    }

    pub(super) fn kind(&self) -> Option<&Kind> {
        self.kind.as_ref()
    }

    pub(super) fn forget(&mut self) {
        (self.kind, self.edition, self.is_surely_otlp) = (None, None, false);
    }

    /// Unless it knows, it sends no blocks, which only a collector answers with a count.
    pub(super) fn identify(&mut self) -> Result<Kind, Failure> {
        if let Some(kind) = &self.kind {
            return Ok(kind.clone());
        }
        let asked = Instant::now();
        let kind = match self.exporter.post_beside("blocks", Vec::new()).transpose()? {
            Some(reply) if matches!(reply.status, 408 | 429 | 500 | 502..) => {
                return Err(reply.failure(""));
            }
            Some(reply) if self.was_collector => {
                reply.receipt(0)?;
                self.hear(&reply, asked).ok_or_else(|| reply.failure(""))?
            }
            reply => reply.and_then(|reply| self.hear(&reply, asked)).unwrap_or(Kind::Otlp),
        };
        self.was_collector = kind != Kind::Otlp;
        Ok(self.kind.insert(kind).clone())
    }

    pub(super) fn deliver(&mut self, blocks: &[Block]) -> Result<Receipt, Failure> {
        let delivered = match self.kind {
            Some(Kind::Collector(_)) => self.send_blocks(blocks),
            _ => self.export(blocks),
        };
        delivered.inspect_err(|_| self.forget())
    }

    /// It costs no request while nothing is sampled and blocks flow.
    pub(super) fn consult(&mut self, consultation: &mut Consultation<'_>) -> Result<(), Failure> {
        if matches!(self.kind, Some(Kind::Collector(_))) {
            consultation.orders = self.ask(consultation).inspect_err(|_| self.forget())?;
        }
        Ok(())
    }

    pub(super) fn batch_bytes(&self) -> usize {
        if matches!(self.kind, Some(Kind::Collector(_))) { 1 << 20 } else { Exporter::BATCH_BYTES }
    }

    /// A collector passes for OTLP while its token or its route is wrong. Once spans get through,
    /// neither is, and so it is asked again.
    fn export(&mut self, blocks: &[Block]) -> Result<Receipt, Failure> {
        let receipt = self.exporter.export_blocks(blocks)?;
        if !self.is_surely_otlp {
            self.kind = None;
            match self.identify() {
                // The pass must begin anew, with the repository's cursor and its sampling.
                Ok(Kind::Collector(_)) => {
                    return Err(Failure::new(format!(
                        "{self} turns out to be a spanwire collector"
                    )));
                }
                // No failure here may repeat spans that it has taken.
                answer => (self.kind, self.is_surely_otlp) = (Some(Kind::Otlp), answer.is_ok()),
            }
        }
        Ok(receipt)
    }

    fn ask(&mut self, consultation: &Consultation<'_>) -> Result<Option<Orders>, Failure> {
        if let Some(known) = consultation.dormant_at {
            if self.edition.is_none_or(|(_, asked)| asked.elapsed() > FRESH) {
                self.send_blocks(&[])?;
            }
            if self.edition.is_some_and(|(edition, _)| edition == known) {
                return Ok(None);
            }
        }
        let body = serde_json::to_vec(consultation.report).map_err(Failure::new)?;
        let Some(reply) = self.exporter.post_beside("sampling", body).transpose()? else {
            return Ok(None);
        };
        reply.receipt(0)?;
        let orders = Orders::deserialize(&reply.json["orders"]).map_err(|_| reply.failure(""))?;
        self.check(&collector(&reply)).map(|()| Some(orders))
    }

    fn send_blocks(&mut self, blocks: &[Block]) -> Result<Receipt, Failure> {
        let (body, asked) = (blocks.iter().map(Block::bytes).collect::<Vec<_>>(), Instant::now());
        let Some(reply) = self.exporter.post_beside("blocks", body.concat()).transpose()? else {
            return self.exporter.export_blocks(blocks);
        };
        if matches!(reply.status, 400 | 413) {
            return single_out(blocks, reply.failure("").message, |half| self.send_blocks(half));
        }
        let receipt = reply.receipt(span_count(blocks))?;
        // Unlike OTLP, this is always safe to send again, so only a collector's word ends it.
        let kind = self.hear(&reply, asked).ok_or_else(|| reply.failure(""))?;
        self.check(&kind).map(|()| receipt)
    }

    /// What a collector says of itself in its reply to blocks.
    fn hear(&mut self, reply: &Reply, asked: Instant) -> Option<Kind> {
        (reply.status == 200 && reply.json["spans"].is_u64()).then(|| {
            self.edition = Some((reply.json["sampling"].as_u64().unwrap_or(0), asked));
            collector(reply)
        })
    }

    /// The cursor and the schedule that are in use belong to one repository.
    fn check(&self, kind: &Kind) -> Result<(), Failure> {
        if self.kind.as_ref() == Some(kind) {
            return Ok(());
        }
        Err(Failure::new(format!(
            "{self} answers for another repository than before; unless that was replaced, give all \
             collectors behind this address the same store"
        )))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.exporter.config().fmt(f)
    }
}

fn collector(reply: &Reply) -> Kind {
    Kind::Collector(reply.json["repository"].as_str().filter(|id| !id.is_empty()).map(String::from))
}
