//! Execution patterns: requests grouped by the shape of the calls that they make.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::Serialize;
use xxhash_rust::xxh3::{Xxh3, xxh3_64_with_seed};

use super::figures::{Bounds, Example, Figures, Period, total};
use super::sample::{self, Request, Sample};
use super::text::brief;
use super::{Call, path};
use crate::repository::{Repository, Result, Selection, Stats};

const SAMPLE: usize = 1000;
const MAX_PATTERNS: usize = 20;
const MAX_NODES: usize = 200;

/// Which patterns come first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) enum Rank {
    /// Those whose requests take the most time together.
    #[default]
    Latency,
    /// Those whose requests move the most bytes together.
    Bytes,
    /// The most common.
    Count,
}

/// The ways in which some requests run.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Patterns {
    #[serde(flatten)]
    period: Period,
    sample: Sample,
    bounds: Bounds,
    hidden_patterns: usize,
    patterns: Vec<Pattern>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Pattern {
    id: String,
    share: f64,
    figures: Figures,
    bytes: f64,
    counts: Vec<f64>,
    examples: Vec<Example>,
    hidden_nodes: usize,
    nodes: Vec<Node>,
}

#[derive(Debug, Default, Serialize)]
struct Node {
    depth: usize,
    service: String,
    name: String,
    repeats: f64,
    start: f64,
    duration: f64,
    critical: f64,
    errors: f64,
}

/// One of a request's calls, in a list that has parents first.
struct Step<'t> {
    call: Call<'t>,
    depth: usize,
    parent: Option<usize>,
    /// The same for calls of one method with the same set of shapes under them.
    shape: u64,
}

/// The requests of one shape.
#[derive(Default)]
struct Group<'t> {
    requests: Vec<(Request<'t>, Vec<Step<'t>>)>,
    stats: Stats,
    bytes: f64,
}

/// The patterns of the outermost selected spans.
pub(crate) fn patterns(
    store: &dyn Repository,
    selection: &Selection,
    rank: Rank,
) -> Result<Patterns> {
    let drawn = sample::finished(store, selection, SAMPLE)?.adjusted();
    let mut groups = BTreeMap::<u64, Group>::new();
    for request in drawn.requests() {
        let (steps, span) = (steps(request.call), request.call.span());
        let group = groups.entry(steps[0].shape).or_default();
        group.stats.record(span.duration, span.failed(), span.weight);
        group.bytes +=
            f64::from(span.weight) * steps.iter().flat_map(|s| s.call.bytes()).sum::<f64>();
        group.requests.push((request, steps));
    }
    let all = total(groups.values().map(|group| &group.stats));
    let bounds = Bounds::around(&all);
    let size = |group: &Group| match rank {
        Rank::Latency => group.stats.total_duration(),
        Rank::Bytes => group.bytes,
        Rank::Count => group.stats.count(),
    };
    let mut groups: Vec<_> = groups.into_iter().filter(|(_, g)| g.stats.count() > 0.0).collect();
    groups.sort_by(|(_, a), (_, b)| size(b).total_cmp(&size(a)));
    let pattern = |(shape, group): &(u64, Group)| {
        let mut nodes = diagram(group);
        Pattern {
            id: format!("{shape:016x}"),
            share: group.stats.count() / all.count(),
            figures: Figures::new(&group.stats, selection.range).scaled(drawn.fraction),
            bytes: group.bytes / group.stats.count(),
            counts: bounds.counts(&group.stats, drawn.fraction),
            examples: Example::of(group.requests.iter().map(|(request, _)| request.call.span())),
            hidden_nodes: nodes.drain(nodes.len().min(MAX_NODES)..).count(),
            nodes,
        }
    };
    Ok(Patterns {
        period: selection.range.into(),
        sample: drawn.sample(),
        hidden_patterns: groups.len().saturating_sub(MAX_PATTERNS),
        patterns: groups.iter().take(MAX_PATTERNS).map(pattern).collect(),
        bounds,
    })
}

fn steps(top: Call<'_>) -> Vec<Step<'_>> {
    let (mut steps, mut above) = (Vec::new(), Vec::new());
    for (at, (depth, call)) in top.walk().enumerate() {
        above.truncate(depth);
        steps.push(Step { call, depth, parent: above.last().copied(), shape: 0 });
        above.push(at);
    }
    let mut below = vec![Vec::<u64>::new(); steps.len()];
    for (at, step) in steps.iter_mut().enumerate().rev() {
        let mut shapes = std::mem::take(&mut below[at]);
        shapes.sort_unstable();
        shapes.dedup();
        let mut hash = Xxh3::new();
        // No text holds this byte, so the two names cannot run together.
        [step.call.service().as_bytes(), &[0xff], step.call.name().as_bytes(), &[0xff]]
            .into_iter()
            .for_each(|bytes| hash.update(bytes));
        shapes.iter().for_each(|shape| hash.update(&shape.to_le_bytes()));
        step.shape = hash.digest();
        step.parent.into_iter().for_each(|parent| below[parent].push(step.shape));
    }
    steps
}

/// The group's average waterfall, with a node for each set of alike siblings.
fn diagram(group: &Group) -> Vec<Node> {
    // Nodes hold weighted sums until the end. Each is known by the shapes on the way down to it.
    let (mut nodes, mut by_way) = (Vec::<(Option<usize>, Node)>::new(), HashMap::default());
    for (request, steps) in &group.requests {
        let (top, weight) = (request.call, f64::from(request.call.span().weight));
        let mut critical = HashMap::<usize, u64>::default();
        for section in path::under(top.trace(), top.index) {
            *critical.entry(section.span).or_default() += section.end - section.start;
        }
        let (mut homes, mut first) = (Vec::<(u64, usize)>::new(), HashMap::<usize, u64>::default());
        for &Step { call, depth, parent, shape } in steps {
            let parent = parent.map(|parent| homes[parent]);
            let way = xxh3_64_with_seed(&shape.to_le_bytes(), parent.map_or(0, |(way, _)| way));
            let at = *by_way.entry(way).or_insert_with(|| {
                let (service, name) =
                    (brief(call.service()).into(), brief(call.short_name()).into());
                let node = Node { depth, service, name, ..Node::default() };
                nodes.push((parent.map(|(_, at)| at), node));
                nodes.len() - 1
            });
            homes.push((way, at));
            let (node, span) = (&mut nodes[at].1, call.span());
            let start = span.start.saturating_sub(top.span().start);
            first.entry(at).and_modify(|first| *first = start.min(*first)).or_insert(start);
            node.repeats += weight;
            node.duration += weight * span.duration as f64;
            node.errors += if call.failed() { weight } else { 0.0 };
            node.critical +=
                weight * call.indices().filter_map(|i| critical.get(&i)).sum::<u64>() as f64;
        }
        first.into_iter().for_each(|(at, start)| nodes[at].1.start += weight * start as f64);
    }

    let mut children = vec![Vec::new(); nodes.len()];
    let mut latest_first: Vec<_> = (0..nodes.len()).collect();
    latest_first.sort_by(|&a, &b| nodes[b].1.start.total_cmp(&nodes[a].1.start));
    for at in latest_first {
        nodes[at].0.into_iter().for_each(|parent| children[parent].push(at));
    }
    let (mut pending, mut diagram, requests) = (vec![0], Vec::new(), group.stats.count());
    while let Some(at) = pending.pop() {
        pending.append(&mut children[at]);
        let sums = std::mem::take(&mut nodes[at].1);
        diagram.push(Node {
            repeats: sums.repeats / requests,
            start: (sums.start / requests).round(),
            duration: (sums.duration / sums.repeats).round(),
            critical: (sums.critical / requests).round(),
            errors: sums.errors / sums.repeats,
            ..sums
        });
    }
    diagram
}
