//! A span's sampling weight, carried in its W3C `tracestate`.

use std::borrow::Cow;

use super::members;
use super::state::{LONG_MEMBER, clean};
use crate::TraceId;

/// Thresholds and randomness are 56-bit numbers. A trace is kept if its randomness reaches the
/// threshold.
const RANGE: u64 = 1 << 56;
const HEX_DIGITS: usize = 14;
const OPENTELEMETRY: &str = "ot=";
/// Marks weight 0, which no threshold can express.
const UNCOUNTED: &str = "spanwire=w:0";

/// The sampling weight that a `tracestate` states, or 1 if it states none.
///
/// ```
/// assert_eq!(spanwire_trace::w3c::weight("ot=th:f,vendor=x"), 16.0);
/// ```
pub fn weight(trace_state: &str) -> f32 {
    if members(trace_state).any(|member| member == UNCOUNTED) {
        return 0.0;
    }
    let threshold = fields(trace_state).find_map(|field| field.strip_prefix("th:"));
    let kept = RANGE - threshold.and_then(parse_threshold).unwrap_or(0);
    (RANGE as f64 / kept as f64) as f32
}

/// The span's `tracestate`, changed if need be so that it states the span's weight.
#[cfg(feature = "otlp")]
pub(crate) fn trace_state(span: &crate::Span) -> Cow<'_, str> {
    restate(&span.trace_state, span.trace_id, Some(span.weight))
}

/// `state`, changed if need be so that it states `wanted`. An unsampled trace has no weight.
pub(super) fn restate(state: &str, trace_id: TraceId, wanted: Option<f32>) -> Cow<'_, str> {
    let stated = if state.is_empty() { 1.0 } else { weight(state) };
    if stated == wanted.unwrap_or(1.0) {
        return state.into();
    }
    let mut ours = Vec::new();
    let mut ot: Vec<String> =
        fields(state).filter(|field| !field.starts_with("th:")).map(Into::into).collect();
    if let Some(weight) = wanted.filter(|&weight| weight > 0.0) {
        let kept = ((RANGE as f64 / f64::from(weight)).round() as u64).clamp(1, RANGE);
        let threshold = RANGE - kept;
        // Samplers downstream compare the threshold with the trace ID's low bits, unless `rv`
        // replaces them. A trace that was chosen by other means needs one that passes.
        let randomness = trace_id.get() as u64 % RANGE;
        if randomness < threshold && !ot.iter().any(|field| field.starts_with("rv:")) {
            ot.insert(0, format!("rv:{:0HEX_DIGITS$x}", threshold + randomness % kept));
        }
        let digits = format!("{threshold:0HEX_DIGITS$x}");
        ot.insert(0, format!("th:{:0<1}", digits.trim_end_matches('0')));
    } else if wanted.is_some() {
        ours.push(UNCOUNTED.to_owned());
    }
    // A longer member could be cut from the list, and the weight with it.
    while OPENTELEMETRY.len() + ot.iter().map(|field| field.len() + 1).sum::<usize>() > LONG_MEMBER
    {
        ot.pop();
    }
    if !ot.is_empty() {
        ours.push(format!("{OPENTELEMETRY}{}", ot.join(";")));
    }
    let others = members(state).filter(|m| !m.starts_with(OPENTELEMETRY) && *m != UNCOUNTED);
    let all = ours.iter().map(String::as_str).chain(others);
    clean(&all.collect::<Vec<_>>().join(",")).into()
}

/// The `key:value` fields of OpenTelemetry's member.
fn fields(state: &str) -> impl Iterator<Item = &str> {
    let member = members(state).find_map(|member| member.strip_prefix(OPENTELEMETRY));
    member.into_iter().flat_map(|fields| fields.split(';')).filter(|field| !field.is_empty())
}

/// A threshold is written without its trailing zeros.
fn parse_threshold(hex: &str) -> Option<u64> {
    let missing = HEX_DIGITS.checked_sub(hex.len())?;
    let digits = Some(hex).filter(|hex| hex.bytes().all(|b| b.is_ascii_hexdigit()))?;
    Some(u64::from_str_radix(digits, 16).ok()? << (4 * missing))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(trace_id: u128, weight: f32, state: &str) -> String {
        restate(state, TraceId::new(trace_id).unwrap(), Some(weight)).into_owned()
    }

    #[test]
    fn a_weight_is_written_first_and_the_rest_is_kept() {
        for (weight, before, after) in [
            (1.0, "", ""),
            (2.0, "", "ot=th:8"),
            (1024.0, "a=b", "ot=th:ffc,a=b"),
            (0.0, "", "spanwire=w:0"),
            (0.0, "a=b, ot=th:8;x:y", "spanwire=w:0,ot=x:y,a=b"),
            (1.0, "ot=th:8", "ot=th:0"),
            (4.0, "spanwire=w:0", "ot=th:c"),
            (4.0, "a=b,ot=th:c", "a=b,ot=th:c"),
        ] {
            assert_eq!(written(u128::MAX, weight, before), after);
        }
    }

    #[test]
    fn a_trace_id_under_the_threshold_gets_randomness_that_passes_it() {
        assert_eq!(written(0xab, 16.0, ""), "ot=th:f;rv:f00000000000ab");
        assert_eq!(written(0xab, 2.0, "ot=rv:90000000000000"), "ot=th:8;rv:90000000000000");
    }

    #[test]
    fn a_full_tracestate_loses_its_last_member() {
        let members: Vec<_> = (0..32).map(|n| format!("k{n}=v")).collect();
        let expected = format!("spanwire=w:0,{}", members[..31].join(","));
        assert_eq!(written(1, 0.0, &members.join(",")), expected);
    }

    #[test]
    fn a_restated_list_is_valid_and_keeps_its_weight_whatever_was_in_it() {
        assert_eq!(written(1, 0.0, "a=b,spanwire=other"), "spanwire=w:0,a=b");
        let long = |key: &str| format!("{key}{}", "v".repeat(250));
        assert_eq!(written(u128::MAX, 2.0, &long("ot=a:b;c:")), "ot=th:8;a:b");
        let full = [long("a="), long("b=")].join(",");
        assert_eq!(written(u128::MAX, 2.0, &full), format!("ot=th:8,{}", long("a=")));
    }

    #[test]
    fn weights_survive_a_round_trip() {
        let up_to_a_billion = std::iter::successors(Some(1.0f32), |w| Some(w * 1.01));
        for original in up_to_a_billion.take_while(|w| *w < 1e9).chain([0.0]) {
            assert_eq!(weight(&written(7, original, "a=b,ot=th:4")), original);
        }
    }

    #[test]
    fn a_malformed_threshold_counts_as_none() {
        for state in ["ot=th:", "ot=th:+8", "ot=th:xyz", "ot=th:fffffffffffffff", "not=th:8"] {
            assert_eq!(weight(state), 1.0, "{state}");
        }
    }
}
