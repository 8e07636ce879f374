//! A filter, worked out as far as one dictionary allows.
//!
//! Most conditions are settled by a span's origin or shape, so they are tested once for each of
//! those and not for each span. The tests themselves are the filter's own.

use super::segment::ceiling;
use super::spans::{Detail, Dictionary, Row, Shape, Slot, SlotType, Spans};
use crate::filter::{Comparison, Field, Filter, Test, ValueRef};

pub(super) struct Plan {
    root: Node,
    /// The verdict on all the spans of each origin and of each shape, where there is one.
    origins: Vec<Option<bool>>,
    shapes: Vec<Option<bool>>,
    /// How much of a block the filter needs.
    pub(super) detail: Detail,
}

enum Node {
    /// Has this verdict as soon as one part has it, and otherwise the opposite: `or` for true.
    Any(bool, Vec<Node>),
    Not(Box<Node>),
    Duration(Test),
    Id(Field, Test),
    Shared(Shared),
}

/// A condition that holds if it does for the span's origin, for its shape, or for a slot's value.
struct Shared {
    test: Test,
    origins: Vec<bool>,
    shapes: Vec<OfShape>,
    /// The verdicts that all origins and all shapes agree on.
    agreed: [Option<bool>; 2],
}

/// The verdict of a shape, or else the slots to test.
type OfShape = (Option<bool>, Vec<(usize, SlotType)>);

/// What is known of some spans.
#[derive(Clone, Copy)]
struct Known {
    origin: Option<usize>,
    shape: Option<usize>,
    longest: u64,
}

const UNKNOWN: Known = Known { origin: None, shape: None, longest: u64::MAX };

impl Plan {
    pub(super) fn new(filter: &Filter, dictionary: &Dictionary) -> Plan {
        let mut detail = Detail::Rows;
        let root = Node::new(filter, dictionary, &mut detail);
        let origins = (0..dictionary.origins.len()).map(|n| Known { origin: Some(n), ..UNKNOWN });
        let shapes = (0..dictionary.shapes.len()).map(|n| Known { shape: Some(n), ..UNKNOWN });
        Plan {
            origins: origins.map(|known| root.verdict(known)).collect(),
            shapes: shapes.map(|known| root.verdict(known)).collect(),
            root,
            detail,
        }
    }

    #[inline]
    pub(super) fn matches(&self, spans: &Spans, row: &Row) -> bool {
        (self.shapes[row.shape as usize].or(self.origins[row.origin as usize]))
            .unwrap_or_else(|| self.root.holds(spans, row))
    }

    /// How long a match can be in a block with these peaks, or `None` if it has no match.
    pub(super) fn longest_match(&self, origin_peaks: &[u8], shape_peaks: &[u8]) -> Option<u64> {
        let highest = |peaks: &[u8], verdicts: &[Option<bool>]| {
            let open = peaks.iter().zip(verdicts).filter(|(_, verdict)| **verdict != Some(false));
            open.map(|(&peak, _)| peak).max().unwrap_or(0)
        };
        let peak = highest(origin_peaks, &self.origins).min(highest(shape_peaks, &self.shapes));
        let longest = ceiling(peak);
        (peak != 0 && self.root.verdict(Known { longest, ..UNKNOWN }) != Some(false))
            .then_some(longest)
    }
}

impl Node {
    fn new(filter: &Filter, dictionary: &Dictionary, detail: &mut Detail) -> Node {
        let mut each =
            |all: &[Filter]| all.iter().map(|f| Node::new(f, dictionary, detail)).collect();
        match filter {
            Filter::And(all) => Node::Any(false, each(all)),
            Filter::Or(any) => Node::Any(true, each(any)),
            Filter::Not(filter) => Node::Not(Box::new(Node::new(filter, dictionary, detail))),
            Filter::Is(Field::Duration, test) => Node::Duration(test.clone()),
            Filter::Is(field @ (Field::TraceId | Field::SpanId | Field::ParentId), test) => {
                Node::Id(field.clone(), test.clone())
            }
            Filter::Is(field, test) => {
                let shared = Shared::new(field, test, dictionary);
                if shared.shapes.iter().any(|(verdict, _)| verdict.is_none()) {
                    *detail = Detail::Values;
                }
                Node::Shared(shared)
            }
        }
    }

    /// The verdict on every span of which this much is known, if they all get the same.
    fn verdict(&self, known: Known) -> Option<bool> {
        match self {
            Node::Any(decisive, parts) => any(*decisive, parts.iter().map(|p| p.verdict(known))),
            Node::Not(node) => node.verdict(known).map(|verdict| !verdict),
            Node::Duration(test) => duration_verdict(test, known.longest),
            Node::Id(..) => None,
            Node::Shared(shared) => {
                let origin = known.origin.map_or(shared.agreed[0], |n| Some(shared.origins[n]));
                let shape = known.shape.map_or(shared.agreed[1], |n| shared.shapes[n].0);
                any(true, [origin, shape].into_iter())
            }
        }
    }

    fn holds(&self, spans: &Spans, row: &Row) -> bool {
        match self {
            Node::Any(decisive, parts) => {
                parts.iter().any(|part| part.holds(spans, row) == *decisive) == *decisive
            }
            Node::Not(node) => !node.holds(spans, row),
            Node::Duration(test) => test.accepts(ValueRef::duration(row.duration)),
            Node::Id(Field::TraceId, test) => test.accepts_id(row.trace.get(), 32),
            Node::Id(Field::SpanId, test) => test.accepts_id(row.span.get().into(), 16),
            Node::Id(_, test) => row.parent.is_some_and(|id| test.accepts_id(id.get().into(), 16)),
            Node::Shared(Shared { test, origins, shapes, .. }) => {
                let (verdict, slots) = &shapes[row.shape as usize];
                let accepted = |&(slot, kind): &(usize, SlotType)| {
                    spans.with_value(kind, spans.value(row, slot), |v| test.accepts(v)) == Ok(true)
                };
                origins[row.origin as usize]
                    || verdict.unwrap_or_else(|| slots.iter().any(accepted))
            }
        }
    }
}

impl Shared {
    fn new(field: &Field, test: &Test, dictionary: &Dictionary) -> Shared {
        let in_origin =
            matches!(field, Field::Service | Field::Host | Field::Scope | Field::Attribute(_));
        let origins: Vec<_> = (dictionary.origins.iter())
            .map(|origin| in_origin && field.any(&origin.sample, |value| test.accepts(value)))
            .collect();
        let key_hash = if let Field::Attribute(key) = field { Some(Slot::hash(key)) } else { None };
        let shapes = dictionary.shapes.iter().map(|shape| of_shape(field, key_hash, test, shape));
        let shapes: Vec<_> = shapes.collect();
        let agreed = [agreed(origins.iter().map(|&v| Some(v))), agreed(shapes.iter().map(|s| s.0))];
        Shared { test: test.clone(), origins, shapes, agreed }
    }
}

fn of_shape(field: &Field, key_hash: Option<u64>, test: &Test, shape: &Shape) -> OfShape {
    let holds = match field {
        Field::Attribute(key) => (shape.flags.iter())
            .any(|(name, flag)| **name == **key && test.accepts(ValueRef::Bool(*flag))),
        Field::Event | Field::Message => false,
        Field::Name | Field::Kind | Field::Status => {
            return (Some(field.any(&shape.bare, |value| test.accepts(value))), Vec::new());
        }
        _ => return (Some(false), Vec::new()),
    };
    let slots = shape.slots.iter().enumerate().filter(|(_, slot)| {
        key_hash.is_none_or(|hash| hash == slot.key_hash) && slot.field.as_ref() == Some(field)
    });
    let slots: Vec<_> = slots.map(|(number, slot)| (number, slot.kind)).collect();
    if holds || slots.is_empty() {
        (Some(holds), slots)
    } else {
        ((*test == Test::Present).then_some(true), slots)
    }
}

/// Whether a filter can match any span that is at most this long.
pub(super) fn allows(filter: &Filter, longest: u64) -> bool {
    match filter {
        Filter::And(all) => all.iter().all(|filter| allows(filter, longest)),
        Filter::Is(Field::Duration, test) => duration_verdict(test, longest) != Some(false),
        _ => true,
    }
}

fn duration_verdict(test: &Test, longest: u64) -> Option<bool> {
    let passes = |test: &Test, nanos| test.accepts(ValueRef::duration(nanos));
    match test {
        // An order that holds, or fails, at both ends does so between them.
        Test::Compare(order, _) if *order != Comparison::Equal => {
            agreed([0, longest].into_iter().map(|nanos| Some(passes(test, nanos))))
        }
        _ => None,
    }
}

fn any(decisive: bool, verdicts: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let mut otherwise = Some(!decisive);
    for verdict in verdicts {
        if verdict == Some(decisive) {
            return verdict;
        }
        otherwise = otherwise.and(verdict);
    }
    otherwise
}

fn agreed(mut verdicts: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let first = verdicts.next()?;
    first.filter(|_| verdicts.all(|verdict| verdict == first))
}
