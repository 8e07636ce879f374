//! A filter as a condition on the rows of `spans`.

use std::collections::BTreeSet;

use spanwire_trace::{SpanKind, TraceId};

use super::bounds::{self, Bounds};
use super::cluster::Cluster;
use super::read::of_traces;
use super::sql::{self, FALSE, Fields, TRUE};
use crate::filter::{Comparison, Field, Filter, Test, ValueRef};
use crate::repository::{MAX_SERVICE, Result};

pub(super) const HAS_PARENT: &str = "parent_id != toFixedString('', 8)";

pub(super) fn of(cluster: &Cluster, filter: &Filter) -> Result<Bounds> {
    let mut keys = BTreeSet::new();
    attribute_keys(filter, &mut keys);
    // An index on spans' values is of no use while their origins might match instead.
    let of_origins = match keys.is_empty() {
        true => Vec::new(),
        false => {
            let keys = sql::list(keys.into_iter().map(sql::text));
            let sql = format!(
                "SELECT DISTINCT k FROM origins ARRAY JOIN attributes.key AS k WHERE k IN ({keys})"
            );
            cluster.gather(|db| db.select(&sql, |row| row.string()))?
        }
    };
    Ok(compile(filter, &of_origins))
}

fn attribute_keys<'a>(filter: &'a Filter, keys: &mut BTreeSet<&'a str>) {
    match filter {
        Filter::And(parts) | Filter::Or(parts) => {
            parts.iter().for_each(|it| attribute_keys(it, keys))
        }
        Filter::Not(part) => attribute_keys(part, keys),
        Filter::Is(Field::Attribute(key), _) => _ = keys.insert(key),
        Filter::Is(..) => {}
    }
}

pub(super) fn compile(filter: &Filter, of_origins: &[String]) -> Bounds {
    let each = |parts: &[Filter]| Vec::from_iter(parts.iter().map(|it| compile(it, of_origins)));
    match filter {
        Filter::And(parts) => Bounds::all(&each(parts)),
        Filter::Or(parts) => Bounds::any(&each(parts)),
        Filter::Not(part) => compile(part, of_origins).negated(),
        Filter::Is(field, test) => leaf(field, test, of_origins),
    }
}

fn leaf(field: &Field, test: &Test, of_origins: &[String]) -> Bounds {
    let equal = match test {
        Test::Compare(Comparison::Equal, literal) => Some(literal.as_str()),
        _ => None,
    };
    let passes = |text| test.accepts(ValueRef::Str(text));
    let id = |column| bounds::text(&format!("lower(hex({column}))"), test);
    match field {
        // No name that was cut is this short.
        Field::Service if equal.is_some_and(|name| name.len() + 4 <= MAX_SERVICE) => {
            bounds::text("service", test)
        }
        Field::Service => of_origin(bounds::text("service", test)),
        Field::Host => of_origin(bounds::text("ifNull(host, '')", test).and("isNotNull(host)")),
        Field::Scope => of_origin(bounds::text("scope", test)),
        Field::Name => bounds::text("name", test),
        Field::Kind => {
            let kinds = (0..6).map(|number| SpanKind::from_number(number).as_str());
            let kinds = kinds.filter(|&kind| passes(kind)).map(|kind| format!("kind = '{kind}'"));
            Bounds::exact(sql::any(kinds))
        }
        Field::Status => Bounds::exact(match (passes("ok"), passes("error")) {
            (true, true) => TRUE,
            (true, false) => "status != 'error'",
            (false, true) => "status = 'error'",
            (false, false) => FALSE,
        }),
        Field::Message => bounds::text("message", test).and("status = 'error'"),
        Field::Duration => {
            bounds::int(&format!("toInt64(least(duration, toUInt64({})))", i64::MAX), test)
        }
        Field::TraceId => match equal.map(str::parse::<TraceId>) {
            Some(Ok(trace)) if passes(&trace.to_string()) => Bounds::exact(of_traces(&[trace])),
            Some(_) => Bounds::exact(FALSE),
            None => id("trace_id"),
        },
        Field::SpanId => id("span_id"),
        Field::ParentId => id("parent_id").and(HAS_PARENT),
        Field::Event => bounds::text("e", test).within(|sql| match sql {
            TRUE => "notEmpty(events.name)".into(),
            _ => format!("arrayExists(e -> {sql}, events.name)"),
        }),
        Field::Attribute(key) => {
            let own = attribute(key, test);
            match of_origins.contains(key) {
                true => Bounds::any(&[own.clone(), of_origin(own)]),
                false => own,
            }
        }
    }
}

fn attribute(key: &str, test: &Test) -> Bounds {
    let key = sql::text(key);
    let found = bounds::attribute(test).within(|sql| match sql {
        TRUE => format!("has(attributes.key, {key})"),
        _ => format!(
            "arrayExists((k, t, v) -> k = {key} AND {sql}, \
             attributes.key, attributes.type, attributes.value)"
        ),
    });
    // This adds nothing, but is what the index on values understands.
    let Some(equals) = bounds::equals(test) else { return found };
    let values: BTreeSet<_> = equals.iter().map(|(_, value)| sql::text(value)).collect();
    found.and(&sql::any(values.iter().map(|value| format!("has(attributes.value, {value})"))))
}

fn of_origin(condition: Bounds) -> Bounds {
    condition.within(|sql| format!("origin IN (SELECT id FROM origins WHERE {sql})"))
}
