//! The shop's traces, changed in one way that a store or a view may not expect.

use std::collections::HashMap;
use std::sync::Arc;

use fastrand::Rng;
use harness::store::Input;
use spanwire_trace::{Event, Resource, Span, SpanId, TraceId, Value};

use crate::data::{Data, FRONTEND, text};

const DAY: u64 = 86_400_000_000_000;

/// The spans of each of the shop's traces, with its root last.
pub fn traces(data: &Data, input: Input) -> impl Iterator<Item = Vec<Span>> {
    let (mut resources, mut above) = (HashMap::new(), None::<SpanId>);
    (0..data.traces).map(move |number| {
        let mut random = Rng::with_seed(number);
        let mut spans = Vec::new();
        for (process, mut span) in data.trace(number) {
            match input {
                Input::Services => {
                    let place = (process, number % 625);
                    let new = || resource(span.service(), place);
                    span.resource = resources.entry(place).or_insert_with(new).clone();
                }
                Input::Names => {
                    if span.parent_id.is_none() {
                        span.name = format!("GET /orders/{number}").into();
                    }
                    let id = text(&format!("{:032x}", random.u128(..)));
                    span.attributes.push(("request.id".into(), id));
                    let key = format!("feature.{}", random.u32(..5000));
                    span.attributes.extend(random.bool().then(|| (key.into(), Value::Int(1))));
                }
                Input::Text if random.u8(..8) == 0 => {
                    let ids: Vec<_> = (0..500).map(|_| random.u32(..1 << 24).to_string()).collect();
                    let query = format!("SELECT * FROM items WHERE id IN ({})", ids.join(","));
                    span.attributes.push(("db.query.text".into(), text(&query)));
                }
                Input::Events if random.u8(..8) == 0 => {
                    let events = (0..random.i64(0..128)).map(|row| Event {
                        time: span.start + span.duration * row as u64 / 128,
                        name: "fetched a row".into(),
                        attributes: vec![("row".into(), Value::Int(row))],
                        dropped_attributes: 0,
                    });
                    span.events = events.collect();
                }
                Input::Days => {
                    let back = 14 * DAY / data.traces * (data.traces - 1 - number);
                    span.start -= back;
                    span.events.iter_mut().for_each(|event| event.time -= back);
                }
                Input::Wide | Input::Deep => {
                    span.trace_id = TraceId::new(1).expect("not zero");
                    span.parent_id = span.parent_id.or(above);
                }
                _ => {}
            }
            spans.push(span);
        }
        above = match input {
            Input::Deep => spans.first().map(|leaf| leaf.span_id),
            _ => above.or(spans.last().map(|root| root.span_id)),
        };
        spans
    })
}

/// One of 10,000 processes of 876 services, behind one front end.
fn resource(service: &str, (process, group): (usize, u64)) -> Arc<Resource> {
    let name = match service {
        FRONTEND => service.into(),
        _ => format!("{service}-{}", group % 125),
    };
    let host = format!("{service}-{process}-{group}");
    let attributes = vec![
        ("service.name".into(), text(&name)),
        ("service.instance.id".into(), text(&host)),
        ("host.name".into(), text(&host)),
    ];
    Arc::new(Resource { attributes, ..Resource::default() })
}
