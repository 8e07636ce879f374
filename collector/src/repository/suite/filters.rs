//! However a store runs a filter, it selects what the Rust evaluator does.

use std::sync::Arc;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use spanwire_trace::{Event, Span, SpanKind, SpanStatus, Value};

use super::Fixture;
use super::data::*;
use crate::filter::{Comparison, Field, Filter, Literal, Pattern, Test};
use crate::repository::*;

#[rustfmt::skip]
const WORDS: &[&str] = &[
    "", " ", "a", "A", "ab", "a\0", "a\0b", "a\nb", "a b", "'", "\\", "\\'", "''", "\"", "`", "%",
    "_", "?", "{a:String}", "') OR 1 --", "'; DROP TABLE spans; --", "/*", "\\x41", "é", "É", "ſ",
    "٣", "😀", "true", "false", "error", "ok", "server", "NULL", "\\N", "[2]", "info",
];
#[rustfmt::skip]
const NUMBERS: &[&str] = &[
    "0", "-0", "0.0", "1", "+1", "01", "1.0", "1.", ".5", "0.5", "-1", "-1.5", "0.1", "1e3", "1000",
    "0.10000000000000002", "1e-20", "1e300", "1e400", "inf", "-inf", "Infinity", "NaN", "nan", "0x10",
    "9007199254740992", "9007199254740993", "999999999999999999", "9223372036854775807",
    "9223372036854775808", "-9223372036854775808", "18446744073709551615", "1\n", " 1", "1-",
];
#[rustfmt::skip]
const PATTERNS: &[&str] = &[
    "", "a", "^a$", "^$", "a|'", "ab|é|^1", "(?i)é", "(?i)s", r"^\d$", r"^\w+$", r"\s", r"\bb", r"\Ba",
    "(?m)^b", "a.b", "(?s)a.b", "^.$", r"\\", r"\x00", "[^a-z]", "[a&&b]", "0{3}", "0{2,}1", "^(9{3}){6}$",
    "(?:a{40}){40}|b", r"\w{12}", r"^-?\d+\.\d+$", "a?b", "(a|)b", "tru", "[%_?]", "(?-u:[a-b])$", "^0+[1-9a-f]$",
];
const KEYS: &[&str] = &["k", "k", "k", "", "k'\\\0", "é"];

fn word(random: &mut Random) -> &'static str {
    [WORDS, NUMBERS].choose(random).unwrap().choose(random).unwrap()
}

fn value(random: &mut Random) -> Value {
    let number = NUMBERS.choose(random).unwrap();
    match random.random_range(0..14) {
        0 | 1 => Value::Int(number.parse().unwrap_or(1)),
        2..5 => Value::Float(number.parse().unwrap_or(0.1)),
        5 => Value::Bool(random.random()),
        6 => Value::Array((0..random.random_range(0..3)).map(|_| value(random)).collect()),
        7 => [Value::Empty, Value::Bytes(b"a".into()), Value::Map(attributes([("k", text("a"))]))]
            .choose(random)
            .unwrap()
            .clone(),
        _ => text(word(random)),
    }
}

/// It is the only one that starts at the time `n`.
fn odd_span(random: &mut Random, n: u64) -> Span {
    let attribute = |random: &mut Random| ((*KEYS.choose(random).unwrap()).into(), value(random));
    let mut span = Span::new(id(n.into()), (n % 16 + 1).to_string().parse().unwrap(), word(random));
    (span.start, span.parent_id) = (n, (n % 3).to_string().parse().ok());
    span.duration = NUMBERS.choose(random).unwrap().parse().unwrap_or(n);
    span.kind = SpanKind::from_number(random.random_range(0..6));
    span.attributes = (0..random.random_range(0..3)).map(|_| attribute(random)).collect();
    let resource = &mut Arc::make_mut(&mut span.resource).attributes;
    let service = if n.is_multiple_of(50) { "a".repeat(300) + "b" } else { word(random).into() };
    resource.push(("service.name".into(), text(&service)));
    resource.extend((!n.is_multiple_of(4)).then(|| ("host.name".into(), text(word(random)))));
    resource.extend(n.is_multiple_of(9).then(|| ("é".into(), value(random))));
    Arc::make_mut(&mut span.scope).name = word(random).into();
    if n.is_multiple_of(3) {
        span.status = SpanStatus::Error(word(random).into());
    }
    if n.is_multiple_of(5) {
        let (name, attributes) = (word(random).into(), vec![attribute(random)]);
        span.events.push(Event { time: n, name, attributes, dropped_attributes: 0 });
    }
    span
}

fn field(random: &mut Random) -> Field {
    use Field::*;
    let named = [
        Service, Name, Host, Kind, Status, Message, Duration, TraceId, SpanId, ParentId, Event,
        Scope,
    ];
    match random.random() {
        true => Attribute((*KEYS.choose(random).unwrap()).into()),
        false => named.choose(random).unwrap().clone(),
    }
}

fn compare(random: &mut Random, literal: &str) -> Test {
    use Comparison::*;
    Test::Compare(*[Less, AtMost, Greater, AtLeast].choose(random).unwrap(), Literal::new(literal))
}

fn filter(random: &mut Random, depth: u32) -> Filter {
    let choice = random.random_range(0..if depth > 0 { 12 } else { 6 });
    let parts = |random: &mut Random| vec![filter(random, depth - 1), filter(random, depth - 1)];
    let (literal, pattern) =
        (word(random), Pattern::new(PATTERNS.choose(random).unwrap()).unwrap());
    match choice {
        0 => Filter::Is(field(random), Test::Present),
        1 | 2 => Filter::equals(field(random), literal),
        3 | 4 => Filter::Is(field(random), compare(random, literal)),
        5 => Filter::Is(field(random), Test::Matches(pattern)),
        6 | 7 => !filter(random, depth - 1),
        8 | 9 => Filter::And(parts(random)),
        _ => Filter::Or(parts(random)),
    }
}

pub(crate) fn odd_filters_select_what_the_evaluator_does(fixture: &dyn Fixture) {
    let random = &mut Random::seed_from_u64(5);
    let spans: Vec<_> = (1..=600).map(|n| odd_span(random, n)).collect();
    let store = fixture.open();
    store.write(&spans).unwrap();

    let key = || Field::Attribute("k".into());
    let mut filters = vec![Filter::equals(Field::Service, "a".repeat(256)), Filter::Or(Vec::new())];
    for &literal in WORDS.iter().chain(NUMBERS) {
        filters
            .extend([Filter::equals(key(), literal), Filter::Is(key(), compare(random, literal))]);
    }
    let patterns = PATTERNS.iter().map(|it| Test::Matches(Pattern::new(it).unwrap()));
    filters.extend(patterns.map(|test| Filter::Is(key(), test)));
    filters.extend((0..120).map(|_| filter(random, 2)));
    for selection in filters.into_iter().map(Selection::from) {
        let expected = spans.iter().filter(|span| selection.matches(span)).map(|span| span.start);
        let found = store.distribution(&selection, 1).unwrap().into_iter().map(|point| point.time);
        assert_eq!(Vec::from_iter(found), Vec::from_iter(expected), "{:?}", selection.filter);
    }
}
