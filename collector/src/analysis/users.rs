//! Who is using a service: its time and bytes by the application at each trace's root.

use std::collections::BTreeMap;

use serde::Serialize;
use spanwire_trace::{Span, Trace};

use super::Call;
use super::figures::{Example, Period};
use super::overview::is_entry;
use super::sample::{self, Sample};
use crate::filter::{Field, Filter};
use crate::repository::{Repository, Result, Selection, TimeRange};

const SAMPLE: usize = 2000;

/// The applications that use a service, the heaviest first.
#[derive(Debug, Serialize)]
pub(crate) struct Users {
    #[serde(flatten)]
    period: Period,
    service: String,
    sample: Sample,
    applications: Vec<User>,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct User {
    application: String,
    calls: f64,
    errors: f64,
    time: f64,
    share: f64,
    request_bytes: f64,
    response_bytes: f64,
    methods: Vec<MethodUse>,
    examples: Vec<Example>,
}

#[derive(Debug, Serialize)]
struct MethodUse {
    name: String,
    calls: f64,
    time: f64,
}

/// The calls into `service`, by application.
pub(crate) fn users(store: &dyn Repository, service: &str, range: TimeRange) -> Result<Users> {
    let selection = Selection { filter: Filter::equals(Field::Service, service), range };
    let drawn = sample::finished(store, &selection, SAMPLE)?;
    let mut calls = BTreeMap::<_, Vec<_>>::new();
    for trace in drawn.traces() {
        for (index, application) in applications(trace).into_iter().enumerate() {
            let span = &trace[index];
            if span.weight > 0.0 && drawn.stands_for(span) && enters(trace, index) {
                calls.entry(application).or_default().push((span, Call::around(trace, index)));
            }
        }
    }
    let user = |(application, calls): (&str, Vec<(&Span, Call)>)| {
        let mut user = User { application: application.into(), ..User::default() };
        let mut methods = BTreeMap::<&str, (f64, f64)>::new();
        for (span, call) in &calls {
            let weight = f64::from(span.weight) / drawn.fraction;
            let (time, [request, response]) = (weight * span.duration as f64, call.bytes());
            user.calls += weight;
            user.errors += if span.failed() { weight } else { 0.0 };
            user.time += time;
            user.request_bytes += weight * request;
            user.response_bytes += weight * response;
            let method = methods.entry(&span.name).or_default();
            *method = (method.0 + weight, method.1 + time);
        }
        let method =
            |(name, (calls, time)): (&str, _)| MethodUse { name: name.into(), calls, time };
        user.methods = methods.into_iter().map(method).collect();
        user.methods.sort_by(|a, b| b.time.total_cmp(&a.time));
        User { examples: Example::of(calls.iter().map(|&(span, _)| span)), ..user }
    };
    let mut applications: Vec<_> = calls.into_iter().map(user).collect();
    applications.sort_by(|a, b| b.time.total_cmp(&a.time));
    let total = applications.iter().map(|user| user.time).sum::<f64>().max(1.0);
    applications.iter_mut().for_each(|user| user.share = user.time / total);
    Ok(Users {
        period: range.into(),
        service: service.into(),
        sample: drawn.sample(),
        applications,
    })
}

/// For each span, the service of the topmost span above it.
pub(super) fn applications(trace: &Trace) -> Vec<&str> {
    let (mut applications, mut current) = (vec![""; trace.spans().len()], "");
    for (depth, index) in trace.walk_indices() {
        if depth == 0 {
            current = trace[index].service();
        }
        applications[index] = current;
    }
    applications
}

/// Whether work enters its service with this span.
pub(super) fn enters(trace: &Trace, index: usize) -> bool {
    let span = &trace[index];
    is_entry(span.kind)
        || trace
            .parent(index)
            .map_or(span.parent_id.is_none(), |parent| trace[parent].service() != span.service())
}
