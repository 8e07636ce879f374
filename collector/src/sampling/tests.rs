//! Followers and boards together, on a real store and a clock that the test moves.

use std::collections::BTreeMap;
use std::ops::Range;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use spanwire_trace::{Span, SpanId, SpanKind, SpanStatus, TraceId, Value, keys};
use tempfile::TempDir;

use super::key::key;
use super::plan::LEAD;
use super::*;
use crate::repository::Note;
use crate::{SqliteStore, StoreOptions};

const MS: u64 = SECOND / 1000;

/// Two collectors and three hosts, each of which asks the other collector every time.
struct Fleet {
    store: SqliteStore,
    boards: [Board; 2],
    hosts: [Follower; 3],
    now: u64,
    turns: usize,
    _folder: TempDir,
}

impl Fleet {
    fn keeping(keep: &str, rescue: u32) -> Fleet {
        let _folder = TempDir::new().unwrap();
        let store = SqliteStore::open(_folder.path(), StoreOptions::default()).unwrap();
        let (boards, hosts) = Default::default();
        let mut fleet = Fleet { store, boards, hosts, now: api::now(), turns: 0, _folder };
        fleet.change(keep, rescue);
        fleet.now += LEAD + SECOND;
        fleet.pass(1);
        fleet
    }

    fn change(&self, keep: &str, rescue: u32) {
        let change = Change { keep: Some(keep.parse().unwrap()), rescue: Some(rescue) };
        self.boards[0].change(&self.store, change, self.now).unwrap();
    }

    /// Each second, every host consults. It gives how many keys they were sent.
    fn pass(&mut self, seconds: u64) -> usize {
        let mut sent = 0;
        for _ in 0..seconds {
            for host in &mut self.hosts {
                (self.turns, self.now) = (self.turns + 1, self.now + SECOND / 3);
                let board = &self.boards[self.turns % 2];
                let ask = |report: &_| {
                    let orders = board.answer(&self.store, &over_the_wire(report), self.now)?;
                    sent += orders.wanted.0.len();
                    Result::<_>::Ok(Some(over_the_wire(&orders)))
                };
                host.consult(self.now, ask).unwrap();
            }
        }
        sent
    }

    fn record(&mut self, host: usize, span: &Span) -> Option<f32> {
        let facts = Facts::from(span);
        let weight = self.hosts[host].weigh(&facts);
        self.hosts[host].consider(&facts, weight.is_some());
        weight
    }

    /// Has `host` record a failure in each of these traces, and gives those outside the sample.
    fn fail(&mut self, host: usize, traces: Range<u128>) -> Vec<u128> {
        let (status, now) = (SpanStatus::Error("no".into()), self.now);
        let failed = |trace| Span { status: status.clone(), ..child(trace, now, 1) };
        traces.filter(|&trace| self.record(host, &failed(trace)).is_none()).collect()
    }

    /// How many of these traces every host knows to be wanted.
    fn wanted(&self, traces: &[u128]) -> usize {
        let by_all = |trace: &&u128| self.hosts.iter().all(|host| host.is_wanted(key(id(**trace))));
        traces.iter().filter(by_all).count()
    }

    fn recent(&mut self) -> Tally {
        self.pass(7);
        Board::default().status(&self.store, self.now).unwrap().recent
    }
}

fn over_the_wire<T: serde::Serialize + serde::de::DeserializeOwned>(message: &T) -> T {
    serde_json::from_str(&serde_json::to_string(message).unwrap()).unwrap()
}

fn id(trace: u128) -> TraceId {
    TraceId::new(trace).unwrap()
}

fn root(trace: u128, start: u64, duration: u64) -> Span {
    Span { start, duration, ..Span::new(id(trace), SpanId::new(1).unwrap(), "work") }
}

fn child(trace: u128, start: u64, duration: u64) -> Span {
    Span { parent_id: SpanId::new(2), ..root(trace, start, duration) }
}

#[test]
fn the_hash_never_changes() {
    assert_eq!(key(id(1)), 5_081_182_971_416_892_000);
}

#[test]
fn the_sample_is_unbiased_whatever_head_sampling_chose() {
    let (mut fleet, mut rng) = (Fleet::keeping("10%", 0), SmallRng::seed_from_u64(1));
    let mut total = 0.0;
    for _ in 0..20_000 {
        // Head sampling at one in 16 keeps the IDs whose low 56 bits are highest.
        let span = Span { weight: 16.0, ..child(rng.random::<u128>() | 0xf << 52, fleet.now, 1) };
        let weight = fleet.record(0, &span);
        assert!(matches!(weight, None | Some(160.0)) && weight == fleet.record(1, &span));
        total += weight.unwrap_or(0.0);
    }
    assert!((total / 320_000.0 - 1.0).abs() < 0.07, "{total}");
}

#[test]
fn traces_stay_or_go_whole_across_changes_and_a_resend_weighs_the_same() {
    let (mut fleet, mut rng) = (Fleet::keeping("all", 0), SmallRng::seed_from_u64(2));
    let (mut recorded, mut next) = (Vec::new(), 1);
    for second in 0..42 {
        if let Some(keep) = [(0, "20%"), (10, "60%"), (20, "5%")].iter().find(|it| it.0 == second) {
            fleet.change(keep.1, 0);
        }
        // Roots that ended in this second, with a child inside and work that they handed off.
        for trace in next..next + 100 {
            let (duration, end) = (rng.random_range(1..8000) * MS, fleet.now - 600 * MS);
            let end = end - rng.random_range(0..SECOND);
            let inside = end - rng.random_range(0..duration);
            let skewed = inside + rng.random_range(0..600 * MS) - 300 * MS;
            let spans = [(end - duration, duration), (skewed, 0), (end + 500 * MS, 0)];
            for (host, (start, duration)) in spans.into_iter().enumerate() {
                let span = child(trace, start, duration);
                recorded.push((fleet.record(host, &span), span));
            }
        }
        next += 100;
        fleet.pass(1);
    }
    let rescued = fleet.recent().rescued[&Reason::Cut];

    let (mut cut, mut restarted) = (0, Follower::default());
    let ask = |report: &_| Board::default().answer(&fleet.store, report, fleet.now).map(Some);
    restarted.consult(fleet.now, ask).unwrap();
    for spans in recorded.chunks(3) {
        assert!(spans.iter().all(|(weight, span)| *weight == restarted.weigh(&span.into())));
        if (1..3).contains(&spans.iter().filter(|(weight, _)| weight.is_some()).count()) {
            assert_eq!(fleet.wanted(&[spans[0].1.trace_id.get()]), 1, "{spans:?}");
            cut += 1;
        }
    }
    assert!(cut > 500 && rescued < 2 * cut, "{cut} were cut and {rescued} rescued");
    let total: f32 = recorded.iter().filter_map(|(weight, _)| *weight).sum();
    assert!((total / recorded.len() as f32 - 1.0).abs() < 0.15, "{total}");
}

#[test]
fn a_trace_that_waits_in_a_queue_across_a_change_is_whole() {
    for (before, after) in [("all", "0.000001"), ("0.000001", "all")] {
        let mut fleet = Fleet::keeping(before, 0);
        let sent = fleet.record(0, &root(1, fleet.now, 1));
        fleet.change(after, 0);
        fleet.now += LEAD + 30 * SECOND;
        fleet.pass(1);
        let taken = Span { kind: SpanKind::Consumer, ..child(1, fleet.now, 1) };
        assert!(!fleet.hosts[1].passes(taken.start, taken.end()));
        assert_ne!(fleet.record(1, &taken), sent);
        fleet.record(1, &child(2, fleet.now, 1));
        fleet.pass(4);
        assert_eq!([fleet.wanted(&[1]), fleet.wanted(&[2])], [1, 0]);
    }
}

#[test]
fn a_trace_that_is_asked_for_too_late_to_be_surely_whole_is_counted() {
    let mut fleet = Fleet::keeping("0.000001", 100);
    let then = fleet.now;
    fleet.now += REACH + 60 * SECOND;
    fleet.pass(1);
    let old = Span { status: SpanStatus::Error("no".into()), ..child(1, then, 1) };
    assert_eq!([fleet.record(0, &old), fleet.record(0, &old)], [None; 2]);
    fleet.fail(0, 2..5);
    let Tally { rescued, late, .. } = fleet.recent();
    assert_eq!((rescued[&Reason::Failed], late), (4, 1));
}

#[test]
fn each_host_hears_of_each_wanted_trace_once() {
    let mut fleet = Fleet::keeping("1%", 100);
    let (mut failed, mut sent) = (Vec::new(), 0);
    for second in 0..20 {
        failed.extend(fleet.fail(second as usize % 3, 1 + second * 50..51 + second * 50));
        sent += fleet.pass(1);
    }
    sent += fleet.pass(4);
    assert_eq!((fleet.wanted(&failed), sent), (failed.len(), 3 * failed.len()));
    assert!(fleet.hosts.iter().all(|host| !host.is_waiting()));
}

#[test]
fn a_post_that_turns_up_late_still_reaches_every_host() {
    let mut fleet = Fleet::keeping("0.000001", 100);
    let (failed, mut slow_host) = (fleet.fail(0, 1..11), Follower::default());
    std::mem::swap(&mut fleet.hosts[0], &mut slow_host);
    let then = fleet.now;
    fleet.pass(8);
    let ask = |report: &_| Board::default().answer(&fleet.store, report, then).map(Some);
    slow_host.consult(then, ask).unwrap();
    fleet.pass(2);
    assert_eq!(fleet.wanted(&failed), 10);
}

#[test]
fn what_a_collector_loses_before_posting_is_asked_for_again() {
    let (mut fleet, doomed) = (Fleet::keeping("0.000001", 100), Board::default());
    let (now, mut failed) = (fleet.now, Vec::new());
    // The second report comes too soon after the first to be posted at once.
    for traces in [1..6, 6..11] {
        failed.extend(fleet.fail(0, traces));
        let ask = |report: &_| doomed.answer(&fleet.store, report, now).map(Some);
        fleet.hosts[0].consult(now, ask).unwrap();
    }
    fleet.pass(4);
    assert_eq!(fleet.wanted(&failed), 5);
    fleet.pass(6);
    assert_eq!(fleet.wanted(&failed), 10);
}

#[test]
fn an_outage_is_capped_across_collectors_and_its_misses_are_counted() {
    let (mut fleet, mut failed) = (Fleet::keeping("0.000001", 5), Vec::new());
    for second in 0..40 {
        failed.extend(fleet.fail(second as usize % 3, 1 + second * 100..101 + second * 100));
        fleet.pass(1);
    }
    let attributes = vec![(keys::KEEP.into(), Value::Bool(true))];
    fleet.record(0, &Span { attributes, ..child(9999, fleet.now, 1) });
    let Tally { rescued, missed, .. } = fleet.recent();
    let kept = fleet.wanted(&failed) as u64;
    // Nine tenths of a minute's worth, and then 5 a second.
    assert!((440..=500).contains(&kept), "{kept}");
    assert_eq!(rescued, [(Reason::Flagged, 1), (Reason::Failed, kept)].into());
    assert_eq!(missed, [(Reason::Failed, 4000 - kept)].into());
}

#[test]
fn a_host_that_was_away_gets_a_long_list_in_pages() {
    let mut fleet = Fleet::keeping("0.000001", 5000);
    let mut failed = Vec::new();
    for round in 0..3 {
        failed.extend(fleet.fail(0, 1 + round * 9000..9001 + round * 9000));
        fleet.pass(1);
    }
    let (mut back, mut pages, later) = (Follower::default(), 0, fleet.now + 60 * SECOND);
    let ask = |report: &_| {
        pages += 1;
        fleet.boards[0].answer(&fleet.store, report, later).map(Some)
    };
    back.consult(later, ask).unwrap();
    assert_eq!((back.take_newly_wanted().len(), pages), (failed.len(), 2));
}

#[test]
fn slow_roots_are_caught_from_the_first_and_ordinary_ones_are_not() {
    let (mut fleet, mut rng) = (Fleet::keeping("0.000001", 100), SmallRng::seed_from_u64(3));
    let (slow, ordinary): (Vec<u128>, Vec<u128>) = (1..=10_000).partition(|n| n % 100 == 1);
    for trace in 1..=10_000 {
        // Two methods, a hundred times apart. Each is log-normal, with a sigma of a half.
        let (name, median) = [("quick", 5.0), ("long", 500.0)][trace as usize / 100 % 2];
        let normal = (0..12).map(|_| rng.random::<f64>()).sum::<f64>() - 6.0;
        let factor = if trace % 100 == 1 { 10.0 } else { (normal / 2.0).exp() };
        let span = root(trace, fleet.now, (median * factor * MS as f64) as u64);
        fleet.record(0, &Span { name: name.into(), ..span });
        // At first they come one by one.
        if trace < 20 || trace % 500 == 0 {
            fleet.hosts[0].judge_roots();
        }
    }
    fleet.pass(4);
    assert_eq!(fleet.wanted(&slow), 100);
    assert!(fleet.wanted(&ordinary) <= 5, "{}", fleet.wanted(&ordinary));
}

#[test]
fn a_budget_follows_the_traffic_of_the_whole_fleet() {
    let (mut fleet, mut next) = (Fleet::keeping("50/s", 0), 1);
    let mut kept_at = |rate: u128, seconds| {
        let mut kept = BTreeMap::new();
        for second in 0..seconds {
            for trace in next..next + rate {
                // A trace is on two hosts, and counts once.
                let span = child(trace, fleet.now, 1);
                let weights = [0, 1].map(|host| fleet.record((trace as usize + host) % 3, &span));
                assert_eq!(weights[0], weights[1]);
                *kept.entry(second).or_default() += u32::from(weights[0].is_some());
            }
            next += rate;
            fleet.pass(1);
        }
        kept.values().rev().take(10).sum::<u32>() / 10
    };
    let kept = [kept_at(300, 45), kept_at(1200, 50), kept_at(20, 70)];
    assert!((35..=65).contains(&kept[0]) && (35..=65).contains(&kept[1]), "{kept:?}");
    assert_eq!(kept[2], 20);
    assert!(fleet.boards[0].edition(&fleet.store, fleet.now).unwrap() < 12);
}

#[test]
fn otlp_is_sampled_alike_and_held_spans_follow_a_failure_elsewhere() {
    let (mut fleet, gate, board) = (Fleet::keeping("10%", 100), Gate::default(), Board::default());
    assert!(gate.prepare(&board, &fleet.store, fleet.now).unwrap());
    for trace in 1..=200 {
        let span = child(trace, fleet.now, 1);
        assert_eq!(gate.pass(span.clone()).map(|it| it.weight), fleet.record(0, &span));
    }
    let failed = fleet.fail(1, 1..21);
    fleet.pass(3);
    assert_eq!(gate.tend(&board, &fleet.store, fleet.now).unwrap().stored, failed.len() as u64);
    assert_eq!(fleet.store.trace(id(failed[0])).unwrap().unwrap().spans()[0].weight, 0.0);
    assert_eq!(gate.pass(child(failed[0], fleet.now, 2)).unwrap().weight, 0.0);
    assert!(gate.is_busy());
    gate.tend(&board, &fleet.store, fleet.now + 121 * SECOND).unwrap();
    assert!(!gate.is_busy());
}

#[test]
fn a_setting_of_a_later_release_stops_shipping_and_says_why() {
    let fleet = Fleet::keeping("1%", 0);
    let (topic, text) = ("sampling".into(), "2 {}".into());
    fleet.store.post_notes(&[Note { topic, time: 1, text, expires: Note::NEVER }]).unwrap();
    let error = Board::default().edition(&fleet.store, fleet.now).unwrap_err();
    assert!(error.to_string().ends_with("upgrade to read it"), "{error}");
}
