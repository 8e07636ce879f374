//! The plain-data part of a context: its IDs and its sampling decision.

use crate::random::{random, random_id};
use crate::sampling::SAMPLER;
use crate::transport::Header;

/// The W3C flag of a trace that is being recorded.
pub(crate) const SAMPLED: u8 = 1;
/// The W3C flag of a trace ID whose low 56 bits are random.
pub(crate) const RANDOM_ID: u8 = 2;
/// A caller's weight is believed up to this.
const MAX_WEIGHT: f32 = (1u64 << 32) as f32;

/// Its methods work by value and are always inlined, so that it stays in registers. Changing one
/// in memory and then moving it costs more than the rest of an unsampled span.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Place {
    /// The trace ID's high and low halves. A `u128` would pad every future that holds one.
    pub(crate) trace: [u64; 2],
    /// The span ID, or zero.
    pub(crate) span: u64,
    pub(crate) weight: f32,
    pub(crate) flags: u8,
    pub(crate) mode: Mode,
}

/// What this process does with spans that start at a place.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    NoTrace,
    /// Tracing is off, and a caller's trace only passes through.
    Passing,
    Unsampled,
    Recording,
}

impl Place {
    pub(crate) const NOWHERE: Place =
        Place { trace: [0; 2], span: 0, weight: 0.0, flags: 0, mode: Mode::NoTrace };

    /// Starts a trace if there is none, unless tracing is off. A test samples everything.
    #[inline(always)]
    pub(crate) fn or_new_trace(self, name: &str, testing: bool) -> Place {
        if self.mode != Mode::NoTrace || (!testing && SAMPLER.is_off()) {
            return self;
        }
        let trace = [random_id(), random()];
        let weight = if testing { Some(1.0) } else { SAMPLER.root(name, trace[1]) };
        Place { trace, flags: RANDOM_ID, ..Place::NOWHERE }.decided(weight)
    }

    /// The place that a caller's header names.
    #[inline(always)]
    pub(crate) fn remote(header: Header, name: &str, testing: bool) -> Place {
        let Header { trace_id, span_id, flags, weight } = header;
        let trace = [(trace_id.get() >> 64) as u64, trace_id.get() as u64];
        let place = Place { trace, span: span_id.get(), weight, flags, mode: Mode::Passing };
        let valid = weight == 0.0 || (1.0..=MAX_WEIGHT).contains(&weight);
        let asked = (flags & SAMPLED != 0).then_some(if valid { weight } else { 1.0 });
        if testing {
            place.decided(asked)
        } else if SAMPLER.is_off() {
            place
        } else {
            place.decided(asked.and_then(|weight| SAMPLER.caller(name, weight)))
        }
    }

    #[inline(always)]
    fn decided(self, weight: Option<f32>) -> Place {
        match weight {
            Some(weight) => {
                Place { mode: Mode::Recording, flags: self.flags | SAMPLED, weight, ..self }
            }
            None => {
                Place { mode: Mode::Unsampled, flags: self.flags & !SAMPLED, weight: 0.0, ..self }
            }
        }
    }
}
