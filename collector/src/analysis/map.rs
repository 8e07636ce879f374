//! The service map: who calls whom, from the rollups.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use spanwire_trace::keys;

use super::figures::{Figures, Grid, MINUTE, Period, Time, total};
use super::layout::{NODE_HEIGHT, NODE_WIDTH, Position, lay_out};
use super::overview::{by_service, entries, entry_filter, whole_minutes};
use super::recorded::recorded;
use super::text::{literal, service_filter};
use crate::repository::{Call, Repository, Result, RollupQuery, Series, Stats, TimeRange};

const MAX_EDGES: usize = 300;
/// An edge is new if it had no calls in this long before the map's range,
const MEMORY: u64 = 24 * 60 * MINUTE;
/// and others were being recorded this long before its first.
const SETTLING: u64 = 5 * MINUTE;
/// A filter lists up to this many of an edge's methods.
const MAX_LISTED: usize = 20;

/// The services and the calls between them, laid out.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ServiceMap {
    #[serde(flatten)]
    period: Period,
    width: f64,
    height: f64,
    node_width: f64,
    node_height: f64,
    hidden_edges: usize,
    nodes: Vec<Node>,
    edges: Vec<Edge>,
}

#[derive(Debug, Serialize)]
struct Node {
    service: String,
    filter: String,
    x: f64,
    y: f64,
    figures: Figures,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Edge {
    caller: String,
    callee: String,
    filter: String,
    figures: Figures,
    new: bool,
    unencrypted: bool,
    first_seen: Time,
    methods: BTreeSet<String>,
    points: Vec<Position>,
}

/// The whole map, or one service and its direct neighbours.
pub(crate) fn service_map(
    store: &dyn Repository,
    range: TimeRange,
    service: Option<&str>,
) -> Result<ServiceMap> {
    let range = whole_minutes(range);
    let recorded = recorded(store, range)?;
    let mut edges = edges(store, range, recorded, service)?;
    edges.sort_by(|a, b| b.figures.count.total_cmp(&a.figures.count));
    let hidden = edges.split_off(edges.len().min(MAX_EDGES));

    let rollups = store.methods(&RollupQuery { range, ..RollupQuery::default() })?;
    let rollups: BTreeMap<_, _> = by_service(&rollups).map(|r| (&*r[0].key.service, r)).collect();
    let unconnected =
        rollups.keys().copied().filter(|&name| service.is_none_or(|only| only == name));
    let names: BTreeSet<&str> = (edges.iter().flat_map(|edge| [&*edge.caller, &*edge.callee]))
        .chain(unconnected.filter(|_| hidden.is_empty()).take(MAX_EDGES))
        .collect();
    let names = Vec::from_iter(names);
    let number = |name: &str| names.partition_point(|&other| other < name);
    let pairs: Vec<_> = edges.iter().map(|e| (number(&e.caller), number(&e.callee))).collect();
    let layout = lay_out(names.len(), &pairs);

    let node = |(&name, [x, y]): (&&str, Position)| {
        let own = rollups.get(name).copied();
        let points = entries(own.unwrap_or_default()).flat_map(|rollup| &rollup.points);
        let figures = Figures::new(&total(points.map(|point| &point.stats)), recorded);
        let filter = own.map_or_else(|| service_filter(name), entry_filter);
        Node { service: name.into(), filter, x, y, figures }
    };
    let nodes = names.iter().zip(layout.nodes).map(node).collect();
    edges.iter_mut().zip(layout.edges).for_each(|(edge, points)| edge.points = points);
    Ok(ServiceMap {
        period: range.into(),
        width: layout.size[0],
        height: layout.size[1],
        node_width: NODE_WIDTH,
        node_height: NODE_HEIGHT,
        hidden_edges: hidden.len(),
        nodes,
        edges,
    })
}

fn edges(
    store: &dyn Repository,
    range: TimeRange,
    recorded: TimeRange,
    service: Option<&str>,
) -> Result<Vec<Edge>> {
    let read = |range, step_minutes| {
        store.calls(&RollupQuery { range, step_minutes, service: service.map(Into::into) })
    };
    let calls = read(range, Grid::new(range, 120, MINUTE).minutes())?;
    let before = match range.start.checked_sub(1) {
        Some(end) => read(TimeRange { start: end.saturating_sub(MEMORY), end }, 0)?,
        None => Vec::new(),
    };
    let known: BTreeSet<_> = before.iter().map(pair).collect();
    let first_seen = |calls: &[Series<Call>]| {
        let firsts = calls.iter().filter_map(|series| series.points.first());
        firsts.map(|point| point.time).min().unwrap_or(0).max(range.start)
    };
    let settled = if known.is_empty() { first_seen(&calls).saturating_add(SETTLING) } else { 0 };

    let edge = |calls: &[Series<Call>]| {
        let (caller, callee) = pair(&calls[0]);
        let stats: Stats = total(calls.iter().flat_map(|s| &s.points).map(|point| &point.stats));
        let methods: BTreeSet<_> = calls.iter().map(|series| series.key.name.clone()).collect();
        // Only spanwire's servers say whether the link was encrypted, and they also name the caller.
        let filter = if calls.iter().all(|series| series.key.encrypted.is_some()) {
            format!(" and kind=server and {}={}", keys::PEER_SERVICE, literal(caller))
        } else if methods.len() <= MAX_LISTED {
            let names: Vec<_> = methods.iter().map(|m| format!("name={}", literal(m))).collect();
            format!(" and ({})", names.join(" or "))
        } else {
            String::new()
        };
        Edge {
            caller: caller.into(),
            callee: callee.into(),
            filter: service_filter(callee) + &filter,
            figures: Figures::new(&stats, recorded),
            new: !known.contains(&(caller, callee)) && first_seen(calls) >= settled,
            unencrypted: calls.iter().any(|series| series.key.encrypted == Some(false)),
            first_seen: Time(first_seen(calls)),
            methods,
            points: Vec::new(),
        }
    };
    Ok(calls.chunk_by(|a, b| pair(a) == pair(b)).map(edge).collect())
}

fn pair(series: &Series<Call>) -> (&str, &str) {
    (&series.key.caller, &series.key.callee)
}
