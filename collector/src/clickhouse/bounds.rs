//! A test of one value as SQL, which agrees with [`Test::accepts`] or says where it cannot tell.

use super::pattern;
use super::sql::{self, FALSE, TRUE, all, any, not};
use crate::filter::{Comparison, Literal, Test, ValueRef};

/// Text that ClickHouse reads as the very number that Rust does,
const WHOLE: &str = r"(?:\A[-]?[0-9]{1,18}\z)";
/// text that it reads as nearly that number,
const DECIMAL: &str = r"(?:\A[-]?[0-9]{1,15}[.][0-9]{1,30}\z)";
/// and all text that Rust may read as one.
const NUMERIC: &str = r"(?:\A[-+]?(?:[0-9.][-+0-9.eE]*|[iInN][a-zA-Z]{2,7})\z)";

/// Two conditions: a row that meets `sure` passes, and one that passes meets `maybe`. Mostly they
/// are the same. Rows in between are left to the Rust evaluator.
#[derive(Debug, Clone)]
pub(super) struct Bounds {
    pub(super) sure: String,
    pub(super) maybe: String,
}

impl Bounds {
    pub(super) fn exact(sql: impl Into<String>) -> Bounds {
        let sql = sql.into();
        Bounds { sure: sql.clone(), maybe: sql }
    }

    pub(super) fn all(parts: &[Bounds]) -> Bounds {
        Bounds {
            sure: all(parts.iter().map(|it| &it.sure)),
            maybe: all(parts.iter().map(|it| &it.maybe)),
        }
    }

    pub(super) fn any(parts: &[Bounds]) -> Bounds {
        Bounds {
            sure: any(parts.iter().map(|it| &it.sure)),
            maybe: any(parts.iter().map(|it| &it.maybe)),
        }
    }

    pub(super) fn negated(&self) -> Bounds {
        Bounds { sure: not(&self.maybe), maybe: not(&self.sure) }
    }

    pub(super) fn and(self, condition: &str) -> Bounds {
        Bounds::all(&[Bounds::exact(condition), self])
    }

    /// Puts both into SQL that holds for no row if they hold for none.
    pub(super) fn within(self, wrap: impl Fn(&str) -> String) -> Bounds {
        let wrap = |sql: String| if sql == FALSE { sql } else { wrap(&sql) };
        Bounds { sure: wrap(self.sure), maybe: wrap(self.maybe) }
    }

    /// The rows that SQL cannot decide.
    pub(super) fn doubtful(&self) -> String {
        if self.sure == self.maybe { FALSE.into() } else { all([&self.maybe, &not(&self.sure)]) }
    }
}

/// The `value` is text.
pub(super) fn text(value: &str, test: &Test) -> Bounds {
    match test {
        Test::Present => Bounds::exact(TRUE),
        Test::Compare(comparison, literal) => match literal.as_str().parse() {
            Ok(near) if *comparison != Comparison::Equal => {
                ordered(value, *comparison, literal, near)
            }
            _ => {
                let literal = sql::text(literal.as_str());
                // Some versions get `<=` and `>=` wrong for text that ends in a zero byte.
                let is = |sign| format!("{value} {sign} {literal}");
                Bounds::exact(match comparison {
                    Comparison::AtMost => not(&is(">")),
                    Comparison::AtLeast => not(&is("<")),
                    _ => is(operator(*comparison)),
                })
            }
        },
        Test::Matches(pattern) => match pattern::translate(pattern.as_str()) {
            Some(it) if it.is_loose => {
                Bounds { sure: FALSE.into(), maybe: matches(value, &it.re2) }
            }
            Some(it) => Bounds::exact(matches(value, &it.re2)),
            None => Bounds { sure: FALSE.into(), maybe: TRUE.into() },
        },
    }
}

/// The `value` is an `Int64`.
pub(super) fn int(value: &str, test: &Test) -> Bounds {
    let Test::Compare(comparison, literal) = test else {
        return text(&format!("toString({value})"), test);
    };
    Bounds::exact(match passing_ints(*comparison, literal) {
        None => FALSE.into(),
        Some([low, high]) => {
            let low = (low > i64::MIN).then(|| format!("{value} >= {low}"));
            all(low.into_iter().chain((high < i64::MAX).then(|| format!("{value} <= {high}"))))
        }
    })
}

/// An attribute with the type `t` and the value `v`.
pub(super) fn attribute(test: &Test) -> Bounds {
    let (comparison, literal) = match test {
        Test::Present => return Bounds::exact(TRUE),
        Test::Matches(_) => return text("v", test).and("t IN ('text', 'int', 'float', 'bool')"),
        Test::Compare(comparison, literal) => (*comparison, literal),
    };
    if let Some(equals) = equals(test) {
        let one =
            |(kind, value): (_, String)| format!("(t = '{kind}' AND v = {})", sql::text(&value));
        return Bounds::exact(any(equals.into_iter().map(one)));
    }
    if let Ok(near) = literal.as_str().parse() {
        return ordered("v", comparison, literal, near).and("t IN ('text', 'int', 'float')");
    }
    let flags = [false, true].into_iter().filter(|&flag| test.accepts(ValueRef::Bool(flag)));
    let flags = Bounds::exact(any(flags.map(|flag| format!("v = '{flag}'"))));
    Bounds::any(&[text("v", test).and("t = 'text'"), flags.and("t = 'bool'")])
}

/// For a test of equality: the type and text of each value that passes.
pub(super) fn equals(test: &Test) -> Option<Vec<(&'static str, String)>> {
    let Test::Compare(Comparison::Equal, literal) = test else { return None };
    let text = literal.as_str();
    let int = passing_ints(Comparison::Equal, literal).map(|[int, _]| ("int", ValueRef::Int(int)));
    let floats =
        text.parse().into_iter().chain([0.0, -0.0]).map(|it| ("float", ValueRef::Float(it)));
    let flags = [false, true].map(|flag| ("bool", ValueRef::Bool(flag)));
    let candidates =
        [("text", ValueRef::Str(text))].into_iter().chain(int).chain(floats).chain(flags);
    let passing = candidates.filter(|&(_, value)| test.accepts(value));
    Some(passing.filter_map(|(kind, value)| Some((kind, value.text()?))).collect())
}

/// The `value` is text that reads as a number, which is in order with a literal of about `near`.
fn ordered(value: &str, comparison: Comparison, literal: &Literal, near: f64) -> Bounds {
    let (whole, decimal) = (matches(value, WHOLE), matches(value, DECIMAL));
    let ints = int(&format!("toInt64OrZero({value})"), &Test::Compare(comparison, literal.clone()));
    // Decimals have at most 15 digits before the point, and are read to within a few bits.
    let near = near.clamp(-1e16, 1e16);
    let downwards = matches!(comparison, Comparison::Less | Comparison::AtMost);
    let slack = (near.abs() * 1e-9 + 1e-15) * if downwards { -1.0 } else { 1.0 };
    let past = |edge: f64| format!("toFloat64OrZero({value}) {} {edge:e}", operator(comparison));
    let decimals = match near.is_nan() {
        true => Bounds::exact(FALSE),
        false => Bounds { sure: past(near + slack), maybe: past(near - slack) },
    };
    let others = all([matches(value, NUMERIC), not(&whole), not(&decimal)]);
    Bounds::any(&[
        ints.and(&whole),
        decimals.and(&decimal),
        Bounds { sure: FALSE.into(), maybe: others },
    ])
}

/// The least and the greatest integer that pass. It asks the evaluator, and so agrees with it.
fn passing_ints(comparison: Comparison, literal: &Literal) -> Option<[i64; 2]> {
    let passes = |comparison| {
        let test = Test::Compare(comparison, literal.clone());
        move |int| test.accepts(ValueRef::Int(int))
    };
    let from = |comparison| farthest(passes(comparison), i64::MAX, i64::MIN);
    let to = |comparison| farthest(passes(comparison), i64::MIN, i64::MAX);
    let [low, high] = match comparison {
        Comparison::Less | Comparison::AtMost => [i64::MIN, to(comparison)?],
        Comparison::Greater | Comparison::AtLeast => [from(comparison)?, i64::MAX],
        Comparison::Equal => [from(Comparison::AtLeast)?, to(Comparison::AtMost)?],
    };
    (low <= high).then_some([low, high])
}

/// How far from `start` towards `end` integers go on passing.
fn farthest(passes: impl Fn(i64) -> bool, start: i64, end: i64) -> Option<i64> {
    let (mut good, mut bad) = (passes(start).then_some(start)?, end);
    while good.abs_diff(bad) > 1 {
        let middle = good.midpoint(bad);
        *(if passes(middle) { &mut good } else { &mut bad }) = middle;
    }
    Some(if passes(end) { end } else { good })
}

fn matches(value: &str, re2: &str) -> String {
    format!("match({value}, {})", sql::text(re2))
}

fn operator(comparison: Comparison) -> &'static str {
    match comparison {
        Comparison::Equal => "=",
        Comparison::Less => "<",
        Comparison::AtMost => "<=",
        Comparison::Greater => ">",
        Comparison::AtLeast => ">=",
    }
}
