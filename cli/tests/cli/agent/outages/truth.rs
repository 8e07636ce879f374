//! What the hosts' logs hold, and whether a store's spans, searches and rollups agree with that.

use std::collections::BTreeMap;

use spanwire_collector::api::SearchReply;
use spanwire_trace::log::Entry;
use spanwire_trace::{Span, SpanKind, TraceId, otlp};

use super::load::{SPANS_PER_TRACE, matters};
use super::site::{Site, Store};
use crate::agent::network::Machine;

/// Traces, with their spans in order of ID.
pub(super) struct Truth(BTreeMap<TraceId, Vec<Span>>);

/// The sampled spans that start from this time on have this weight.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub(super) from: u64,
    pub(super) weight: f32,
}

/// A found trace's ID, and how many spans and failures it has.
type Found = (String, usize, usize);
/// The count, errors and total duration of each series, by its names.
type Rollups = BTreeMap<Vec<String>, [f64; 3]>;

impl Truth {
    pub(super) fn of(hosts: &[Machine], requests: usize) -> Truth {
        let files = hosts.iter().flat_map(|machine| machine.host.files());
        let entries = files.flat_map(|file| file.blocks_from(0).unwrap());
        let truth = Truth::from_spans(entries.flat_map(|entry| match entry.unwrap() {
            Entry::Block(block) => block.spans().unwrap(),
            Entry::Damaged(damage) => panic!("{damage}"),
        }));
        assert_eq!((truth.0.len(), truth.len()), (requests, requests * SPANS_PER_TRACE));
        truth
    }

    pub(super) fn len(&self) -> usize {
        self.0.values().map(Vec::len).sum()
    }

    pub(super) fn has_failures(&self, site: &Site, store: Store) -> bool {
        search(site, store, "status=error") == self.found(Span::failed)
    }

    /// Gives the traces that the store must have, with their weights there.
    pub(super) fn check_spans(&self, site: &Site, store: Store, sample: Option<Sample>) -> Truth {
        let mut spans = Vec::new();
        for line in site.run(store, 0, &["export"]).unwrap().lines() {
            // The logs have no `tracestate`, and an export puts the weight there.
            let keep = |span| spans.push(Span { trace_state: String::new(), ..span });
            otlp::read_json(line.as_bytes(), keep).unwrap();
        }
        let Sample { from, weight } = sample.unwrap_or(Sample { from: u64::MAX, weight: 1.0 });
        let (mut stored, mut expected) = (Truth::from_spans(spans).0, BTreeMap::new());
        let (mut drawn, mut sampled) = (0.0, 0.0);
        for (id, logged) in &self.0 {
            let request = logged.iter().find_map(|span| span.attribute("request")?.as_int());
            let (request, kept) = (request.unwrap() as u64, stored.remove(id).unwrap_or_default());
            let is_sampled = kept.iter().any(|span| span.start >= from && span.weight > 0.0);
            if logged.iter().all(|span| span.start >= from) {
                (drawn, sampled) = (drawn + 1.0, sampled + f32::from(is_sampled));
                if kept.is_empty() && !matters(request) {
                    continue;
                }
            }
            let later = if is_sampled { weight } else { 0.0 };
            let weigh = |span: &Span| Span {
                weight: if span.start < from { 1.0 } else { later },
                ..span.clone()
            };
            let whole: Vec<_> = logged.iter().map(weigh).collect();
            assert_eq!(kept, whole, "{store:?}, request {request}");
            expected.insert(*id, whole);
        }
        assert!(stored.is_empty(), "{store:?} has traces that are in no log");
        if sample.is_some() {
            let errors = (sampled * weight - drawn).abs() / (drawn * (weight - 1.0)).sqrt();
            assert!(drawn > 1000.0 && errors < 5.0, "{sampled} of {drawn} are in the sample");
        }
        Truth(expected)
    }

    pub(super) fn check_searches(&self, site: &Site, store: Store) {
        assert!(self.has_failures(site, store));
        let slow = self.found(|span| span.duration > 2_000_000_000);
        assert_eq!(search(site, store, "duration>2s"), slow);
        let rows = |span: &Span| span.attribute("db.rows").and_then(|it| it.as_int());
        let some = self.found(|span| span.service() == "stock" && rows(span) == Some(5));
        assert_eq!(search(site, store, "service=stock and db.rows=5"), some);
    }

    pub(super) fn check_rollups(&self, site: &Site, store: Store, collector: usize) {
        let (mut methods, mut calls) = (Rollups::new(), Rollups::new());
        for trace in self.0.values() {
            for span in trace.iter().filter(|span| span.weight > 0.0) {
                add(&mut methods, [span.service(), &span.name, span.kind.as_str()], span);
                if span.kind == SpanKind::Server {
                    let parent = trace.iter().find(|it| Some(it.span_id) == span.parent_id);
                    add(&mut calls, [parent.unwrap().service(), span.service(), &span.name], span);
                }
            }
        }
        for (series, names, expected) in [
            ("methods", ["service", "name", "kind"], methods),
            ("calls", ["caller", "callee", "name"], calls),
        ] {
            let reply = site.json(store, collector, &format!("/api/v1/rollups/{series}"));
            let counted = reply[series].as_array().unwrap().iter().map(|it| {
                let figures = ["count", "errors", "totalDuration"];
                let key = names.map(|name| it[name].as_str().unwrap().into()).into();
                (key, figures.map(|figure| it["total"][figure].as_f64().unwrap()))
            });
            assert_eq!(counted.collect::<Rollups>(), expected, "{store:?}");
        }
    }

    fn from_spans(spans: impl IntoIterator<Item = Span>) -> Truth {
        let mut traces = BTreeMap::<_, Vec<_>>::new();
        spans.into_iter().for_each(|span| traces.entry(span.trace_id).or_default().push(span));
        traces.values_mut().for_each(|spans| spans.sort_by_key(|span| span.span_id));
        Truth(traces)
    }

    fn found(&self, matches: impl Fn(&Span) -> bool) -> Vec<Found> {
        let failures = |spans: &[Span]| spans.iter().filter(|span| span.failed()).count();
        let traces = self.0.iter().filter(|(_, spans)| spans.iter().any(&matches));
        let mut found: Vec<_> =
            traces.map(|(id, spans)| (id.to_string(), spans.len(), failures(spans))).collect();
        assert!(!found.is_empty());
        found.sort_unstable();
        found
    }
}

fn search(site: &Site, store: Store, filter: &str) -> Vec<Found> {
    let reply = site.run(store, 1, &["search", filter, "--json", "--limit", "10000"]).unwrap();
    let traces = serde_json::from_str::<SearchReply>(&reply).unwrap().traces;
    let mut found: Vec<_> =
        traces.into_iter().map(|it| (it.trace_id, it.spans, it.errors)).collect();
    found.sort_unstable();
    found
}

fn add(rollups: &mut Rollups, names: [&str; 3], span: &Span) {
    let sums = rollups.entry(names.map(String::from).into()).or_default();
    for (sum, each) in sums.iter_mut().zip([1.0, span.failed().into(), span.duration as f64]) {
        *sum += each * f64::from(span.weight);
    }
}
