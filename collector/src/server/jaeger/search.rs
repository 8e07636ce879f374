//! Jaeger's search parameters as a [`Search`], and the whole traces that it answers with.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use spanwire_trace::TraceId;

use crate::filter::{Comparison, Field};
use crate::repository::{Search, Selection, TimeRange};
use crate::server::failure::Failure;
use crate::server::params::Params;
use crate::server::query::load;
use crate::{Adjusted, Filter, Repository, api};

const DEFAULT_LIMIT: usize = 100;
/// A reply takes no more traces once it has this many spans.
const MAX_SPANS: usize = 100_000;
pub(super) const TOO_MANY_SPANS: &str =
    "the traces found have more than 100,000 spans; ask for fewer, or use /api/v1/export";

/// What one version of the API calls each parameter.
struct Names {
    service: &'static str,
    operation: &'static str,
    tags: &'static str,
    durations: [&'static str; 2],
    limit: &'static str,
}

pub(super) struct Found {
    pub(super) traces: Vec<Adjusted>,
    pub(super) missing: Vec<TraceId>,
    /// Whether some were left out for their size.
    pub(super) is_cut: bool,
}

impl Found {
    pub(super) fn by_search(
        from: &dyn Repository,
        search: &Search,
        raw: bool,
    ) -> Result<Self, Failure> {
        let ids = from.search(search)?.traces.iter().map(|trace| trace.trace_id).collect();
        // One that is missing has aged out since the search.
        Ok(Found { missing: Vec::new(), ..Found::by_ids(from, ids, raw)? })
    }

    pub(super) fn by_ids(
        from: &dyn Repository,
        ids: Vec<TraceId>,
        raw: bool,
    ) -> Result<Self, Failure> {
        let (mut traces, mut missing, mut spans) = (Vec::new(), Vec::new(), 0);
        for id in ids {
            if spans > MAX_SPANS {
                return Ok(Found { traces, missing, is_cut: true });
            }
            match load(from, id, raw) {
                Ok(found) => {
                    spans += found.trace.spans().len();
                    traces.push(found);
                }
                Err(failure) if failure.status == StatusCode::NOT_FOUND => missing.push(id),
                Err(failure) => return Err(failure),
            }
        }
        Ok(Found { traces, missing, is_cut: false })
    }
}

pub(super) fn from_v1(params: &mut Params) -> Result<Search, Failure> {
    let mut micros =
        |name| Ok::<_, Failure>(params.parse(name)?.map(|n: u64| n.saturating_mul(1000)));
    let (start, end) = (micros("start")?, micros("end")?.map(|end| end.saturating_add(999)));
    let names = Names {
        service: "service",
        operation: "operation",
        tags: "tags",
        durations: ["minDuration", "maxDuration"],
        limit: "limit",
    };
    search(params, names, start, end)
}

/// The parameters' names must have been folded to one spelling.
pub(super) fn from_v3(params: &mut Params) -> Result<Search, Failure> {
    // Grafana does not escape these, so the `+` of a time zone arrives as a space.
    let time =
        |text: &str| api::parse_time(text).or_else(|_| api::parse_time(&text.replace(' ', "+")));
    let start = params.parse_with("query.starttimemin", time)?;
    let end = params.parse_with("query.starttimemax", time)?;
    params.rename(|name| name.replace("numtraces", "searchdepth"));
    let names = Names {
        service: "query.servicename",
        operation: "query.operationname",
        tags: "query.attributes",
        durations: ["query.durationmin", "query.durationmax"],
        limit: "query.searchdepth",
    };
    search(params, names, start, end)
}

fn search(
    params: &mut Params,
    names: Names,
    start: Option<u64>,
    end: Option<u64>,
) -> Result<Search, Failure> {
    let mut all = Vec::new();
    all.extend(params.text(names.service).map(|name| Filter::equals(Field::Service, name)));
    all.extend(params.text(names.operation).map(|name| Filter::equals(Field::Name, name)));
    let mut nanos = |name| {
        let duration = params.parse_with(name, humantime::parse_duration);
        duration.map(|it| it.map(|it| it.as_nanos()).filter(|&nanos| nanos > 0))
    };
    let [shortest, longest] = names.durations;
    let (least, most) = (nanos(shortest)?, nanos(longest)?);
    if least.zip(most).is_some_and(|(least, most)| least > most) {
        return Err(Failure::invalid(format!("`{longest}` cannot be less than `{shortest}`")));
    }
    all.extend(least.map(|it| Filter::compare(Field::Duration, Comparison::AtLeast, it)));
    all.extend(most.map(|it| Filter::compare(Field::Duration, Comparison::AtMost, it)));
    let object = |text: &str| serde_json::from_str::<BTreeMap<String, serde_json::Value>>(text);
    for (key, value) in params.parse_all(names.tags, object)?.into_iter().flatten() {
        all.push(tag(&key, &value.as_str().map_or_else(|| value.to_string(), str::to_owned)));
    }
    for pair in params.all("tag") {
        let malformed =
            || Failure::invalid(format!("`tag` cannot be {pair:?}: expected KEY:VALUE"));
        all.push(pair.split_once(':').map(|(key, value)| tag(key, value)).ok_or_else(malformed)?);
    }
    let range = TimeRange { start: start.unwrap_or(0), end: end.unwrap_or(u64::MAX) };
    let limit = params.parse(names.limit)?.filter(|&limit| limit > 0).unwrap_or(DEFAULT_LIMIT);
    Ok(Search {
        selection: Selection { filter: Filter::And(all), range },
        limit,
        ..Search::default()
    })
}

/// Jaeger shows some of a span's fields as tags, so they are searched for as tags.
fn tag(key: &str, value: &str) -> Filter {
    let attribute = Filter::equals(Field::Attribute(key.into()), value);
    let field = match (key, &*value.to_ascii_lowercase()) {
        ("error", "true") | ("otel.status_code", "error") => Filter::equals(Field::Status, "error"),
        ("error", "false") | ("otel.status_code", "ok") => Filter::equals(Field::Status, "ok"),
        ("span.kind", kind) => Filter::equals(Field::Kind, kind),
        ("otel.status_description", _) => Filter::equals(Field::Message, value),
        ("otel.scope.name", _) => Filter::equals(Field::Scope, value),
        ("event", _) => Filter::equals(Field::Event, value),
        _ => return attribute,
    };
    Filter::Or(vec![field, attribute])
}
