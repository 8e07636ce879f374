//! What can come next in a filter that is being typed.

use serde::Serialize;

use super::text::{key, literal};
use crate::filter::{Field, Filter};
use crate::repository::{Repository, Result};

/// The names that the filter language gives to parts of a span.
pub(super) const FIELDS: [&str; 13] = [
    "service", "name", "method", "duration", "status", "host", "kind", "message", "event", "scope",
    "trace", "span", "parent",
];
const OPERATORS: [&str; 8] = ["=", "!=", ">", ">=", "<", "<=", "=~", "!~"];
const LIMIT: usize = 20;

/// One way to go on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub(crate) struct Suggestion {
    /// What to show in a list.
    label: String,
    /// `field`, `attribute`, `operator`, `value` or `keyword`.
    kind: &'static str,
    /// The whole filter with it.
    text: String,
}

/// What the grammar allows at some point.
#[derive(Clone, Copy)]
enum Expected<'a> {
    Key,
    Operator(&'a str),
    Value(&'a str),
    Keyword,
}

/// Suggestions for the end of `typed`.
pub(crate) fn complete(store: &dyn Repository, typed: &str) -> Result<Vec<Suggestion>> {
    let (expected, at, service) = scan(typed);
    let (before, prefix) = (&typed[..at], unquoted(&typed[at..]));
    let lower = prefix.to_lowercase();
    let mut suggestions = Vec::new();
    let mut offer = |kind, label: &str, text: String| {
        suggestions.push(Suggestion { label: label.into(), kind, text: format!("{before}{text}") });
    };
    let words = |all: &'static [&str]| all.iter().filter(|word| word.starts_with(&lower));
    match expected {
        Expected::Key => {
            let operator = |field| if field == "duration" { ">" } else { "=" };
            words(&FIELDS).for_each(|&f| offer("field", f, format!("{f}{}", operator(f))));
            words(&["not"]).for_each(|word| offer("keyword", word, format!("{word} ")));
            for name in store.attribute_keys(&prefix, LIMIT)? {
                offer("attribute", &name, format!("{}=", key(&name)));
            }
        }
        Expected::Value(field) => {
            for value in values(store, field, service.as_deref(), &prefix)? {
                offer("value", &value, format!("{} ", literal(&value)));
            }
        }
        Expected::Operator(_) | Expected::Keyword => {
            if matches!(expected, Expected::Operator(_)) {
                words(&OPERATORS).for_each(|&sign| offer("operator", sign, sign.into()));
            }
            words(&["and", "or"]).for_each(|word| offer("keyword", word, format!("{word} ")));
        }
    }
    suggestions.truncate(LIMIT);
    Ok(suggestions)
}

/// What the last, unfinished word must be, where it starts, and the service last asked for.
fn scan(typed: &str) -> (Expected<'_>, usize, Option<String>) {
    let (mut expected, mut at, mut service) = (Expected::Key, 0, None);
    loop {
        at = typed.len() - typed[at..].trim_start().len();
        let word = word(&typed[at..], matches!(expected, Expected::Value(_)));
        let is_sign = word.starts_with(is_operator) || word.starts_with(['(', ')']);
        if at + word.len() == typed.len() && !is_sign {
            return (expected, at, service);
        }
        at += word.len();
        expected = match (expected, &*word.to_lowercase()) {
            (Expected::Operator(key) | Expected::Value(key), _)
                if word.starts_with(is_operator) =>
            {
                Expected::Value(key)
            }
            (Expected::Value(key), _) => {
                if key.eq_ignore_ascii_case("service") {
                    service = Some(unquoted(word));
                }
                Expected::Keyword
            }
            (_, "(" | "and" | "or" | "not") => Expected::Key,
            (_, ")") => Expected::Keyword,
            _ => Expected::Operator(word),
        };
    }
}

fn is_operator(c: char) -> bool {
    "=!<>~".contains(c)
}

/// The word, quoted text or sign that `text` starts with.
fn word(text: &str, is_value: bool) -> &str {
    let Some(first) = text.chars().next() else { return text };
    let mut escaped = false;
    let end = match first {
        '(' | ')' => Some(1),
        '"' | '\'' => (text[1..].find(|c| {
            let closes = c == first && !escaped;
            escaped = c == '\\' && !escaped;
            closes
        }))
        .map(|at| at + 2),
        _ if is_operator(first) => text.find(|c| !is_operator(c)),
        _ => text
            .find(|c: char| c.is_whitespace() || "()".contains(c) || !is_value && is_operator(c)),
    };
    &text[..end.unwrap_or(text.len())]
}

fn unquoted(word: &str) -> String {
    let Some(quote) = word.chars().next().filter(|c| "\"'".contains(*c)) else {
        return word.into();
    };
    let inside = word[1..].trim_suffix(quote);
    inside.replace(&format!("\\{quote}"), &quote.to_string()).replace("\\\\", "\\")
}

fn values(
    store: &dyn Repository,
    key: &str,
    service: Option<&str>,
    prefix: &str,
) -> Result<Vec<String>> {
    let fixed = |values: &[&str]| values.iter().map(|&value| value.into()).collect();
    let Ok(Filter::Is(field, _)) = key.parse() else { return Ok(Vec::new()) };
    let mut values: Vec<String> = match field {
        Field::Attribute(key) => return store.attribute_values(&key, prefix, LIMIT),
        Field::Service => store.services()?,
        Field::Name => store.operations(service)?.into_iter().map(|op| op.name).collect(),
        Field::Host => store.hosts(service)?,
        Field::Status => fixed(&["error", "ok"]),
        Field::Kind => fixed(&["server", "client", "internal", "producer", "consumer"]),
        Field::Duration if prefix.parse::<f64>().is_ok_and(f64::is_finite) => {
            ["ms", "s", "us"].map(|unit| format!("{prefix}{unit}")).into()
        }
        Field::Duration => fixed(&["10ms", "100ms", "1s"]),
        _ => Vec::new(),
    };
    // A method is remembered by its end rather than its package, so any part of a name will do.
    let lower = prefix.to_lowercase();
    values.dedup();
    values.retain(|value| value.to_lowercase().contains(&lower));
    values.sort_by_key(|value| !value.to_lowercase().starts_with(&lower));
    Ok(values)
}
