//! The names that a search can use: services, operations, hosts, and attribute keys and values.

use std::collections::BTreeSet;

use foldhash::HashSet;
use rusqlite::{Connection, params_from_iter};
use spanwire_trace::SpanKind;

use super::database::execute;
use super::scan::Scan;
use super::snapshot::View;
use super::spans::{Detail, Dictionary, Spans};
use crate::filter::{Field, Filter, Test, ValueRef};
use crate::repository::{Completions, Operation, Result, Selection};

/// The role of a host's name. An operation's role is its kind.
const HOST: u8 = 6;
/// How many of the last segments, and of the last blocks with a key, completion looks at.
const RECENT_SEGMENTS: usize = 16;
const RECENT_BLOCKS: usize = 64;

/// Each service, role and name among these spans.
fn of(spans: &Spans) -> BTreeSet<(&str, u8, &str)> {
    let (mut seen, mut names) = (HashSet::default(), BTreeSet::new());
    for row in spans.rows.iter().filter(|row| seen.insert((row.origin, row.shape))) {
        let (origin, span) = (spans.origin(row), &spans.shape(row).bare);
        names.insert((&*origin.service, span.kind as u8, &*span.name));
        names.extend(origin.resource.host().map(|host| (&*origin.service, HOST, host)));
    }
    names
}

/// Notes that a segment is the last one with these spans' names.
pub(super) fn insert(db: &Connection, segment: i64, spans: &Spans) -> Result<()> {
    of(spans).into_iter().try_for_each(|(service, role, name)| {
        execute(db, "REPLACE INTO names VALUES (?, ?, ?, ?)", (service, role, name, segment))
    })
}

/// Forgets the names that no segment after this one has.
pub(super) fn expire(db: &Connection, segment: i64) -> Result<()> {
    execute(db, "DELETE FROM names WHERE segment <= ?", [segment])
}

/// What `pick` makes of every role and name, sorted and distinct.
fn list<T: Ord>(
    view: View<'_>,
    service: Option<&str>,
    pick: impl Fn(u8, &str) -> Option<T>,
) -> Result<Vec<T>> {
    let mut picked = BTreeSet::new();
    // One statement for both cases could not use the table's key.
    let mut statement = view.db.prepare_cached(match service {
        Some(_) => "SELECT role, name FROM names WHERE service = ?",
        None => "SELECT role, name FROM names",
    })?;
    for row in statement.query_map(params_from_iter(service), |row| row.try_into())? {
        let (role, name): (u8, String) = row?;
        picked.extend(pick(role, &name));
    }
    let recent = view.snapshot.journal.iter().flat_map(|entry| of(&entry.spans));
    let recent = recent.filter(|names| service.is_none_or(|service| service == names.0));
    picked.extend(recent.filter_map(|(_, role, name)| pick(role, name)));
    Ok(picked.into_iter().collect())
}

pub(super) fn services(view: View<'_>) -> Result<Vec<String>> {
    // It steps from one service to the next, however many names each has.
    let sql = "WITH RECURSIVE found(name) AS (
            SELECT min(service) FROM names UNION ALL
            SELECT (SELECT min(service) FROM names WHERE service > found.name) FROM found
            WHERE name IS NOT NULL)
        SELECT name FROM found WHERE name IS NOT NULL";
    let mut statement = view.db.prepare_cached(sql)?;
    let mut all: BTreeSet<String> =
        statement.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
    let recent = view.snapshot.journal.iter().flat_map(|entry| of(&entry.spans));
    all.extend(recent.map(|(service, ..)| service.to_owned()));
    Ok(all.into_iter().collect())
}

pub(super) fn hosts(view: View<'_>, service: Option<&str>) -> Result<Vec<String>> {
    list(view, service, |role, name| (role == HOST).then(|| name.to_owned()))
}

pub(super) fn operations(view: View<'_>, service: Option<&str>) -> Result<Vec<Operation>> {
    let all = list(view, service, |role, name| (role != HOST).then(|| (name.to_owned(), role)))?;
    let kind = |role: u8| SpanKind::from_number(role.into());
    Ok(all.into_iter().map(|(name, role)| Operation { name, kind: kind(role) }).collect())
}

/// The attributes that need no slot: those of origins, and booleans.
fn constants(dictionary: &Dictionary) -> impl Iterator<Item = (&str, ValueRef<'_>)> {
    let origins = dictionary.origins.iter();
    let shared = origins.flat_map(|o| o.resource.attributes.iter().chain(&o.scope.attributes));
    let flags = dictionary.shapes.iter().flat_map(|shape| &shape.flags);
    (shared.map(|(key, value)| (&**key, value.into())))
        .chain(flags.map(|(key, flag)| (&**key, ValueRef::Bool(*flag))))
}

pub(super) fn attribute_keys(view: View<'_>, prefix: &str, limit: usize) -> Result<Vec<String>> {
    let mut keys = Completions::new(prefix, limit);
    let mut offer = |dictionary: &Dictionary| {
        constants(dictionary).for_each(|(key, _)| keys.offer(key));
        for slot in dictionary.shapes.iter().flat_map(|shape| &shape.slots) {
            if let Some(Field::Attribute(key)) = &slot.field {
                keys.offer(key);
            }
        }
    };
    view.snapshot.journal.iter().for_each(|entry| offer(&entry.spans.dictionary));
    for segment in view.layout().segments.iter().rev().take(RECENT_SEGMENTS) {
        offer(&view.contents(segment)?.dictionary);
    }
    Ok(keys.into_sorted())
}

pub(super) fn attribute_values(
    view: View<'_>,
    key: &str,
    prefix: &str,
    limit: usize,
) -> Result<Vec<String>> {
    let mut values = Completions::new(prefix, limit);
    let field = Field::Attribute(key.into());
    let mut scan = Scan::new(view, &Selection::from(Filter::Is(field.clone(), Test::Present)))?;
    let mut places: Vec<_> = scan.entries(view).map(|part| part.place).collect();
    let most = places.len() + RECENT_BLOCKS;
    for segment in view.layout().segments.iter().rev().take(RECENT_SEGMENTS) {
        places.extend(scan.blocks(view, segment)?.iter().rev().map(|part| part.place));
    }
    for place in places.into_iter().take(most) {
        let spans = view.spans_once(place, Detail::Values)?;
        let shared = constants(&spans.dictionary).filter(|&(name, _)| name == key);
        shared.for_each(|(_, value)| values.offer_value(value));
        for (slot, value) in spans.rows.iter().flat_map(|row| spans.slots(row)) {
            if slot.field.as_ref() == Some(&field) {
                spans.with_value(slot.kind, value, |value| values.offer_value(value))?;
            }
        }
    }
    Ok(values.into_sorted())
}
