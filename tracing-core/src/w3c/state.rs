//! The `tracestate` header: one `key=value` member for each tracing system, newest first.

use super::members;

const MAX_MEMBERS: usize = 32;
const MAX_BYTES: usize = 512;
/// Members longer than this are the first to go from a list that is too long.
pub(super) const LONG_MEMBER: usize = 128;
const MAX_KEY: usize = 256;
const MAX_VALUE: usize = 256;

/// The valid members of `state`, each key once, cut to the limits in the order that the standard
/// asks for.
pub(crate) fn clean(state: &str) -> String {
    let mut kept: Vec<&str> = Vec::new();
    for member in members(state).filter(|member| is_valid(member)) {
        if kept.len() == MAX_MEMBERS {
            break;
        }
        if kept.iter().all(|other| key(other) != key(member)) {
            kept.push(member);
        }
    }
    while kept.iter().map(|member| member.len() + 1).sum::<usize>() > MAX_BYTES + 1 {
        let long = kept.iter().rposition(|member| member.len() > LONG_MEMBER);
        kept.remove(long.unwrap_or(kept.len() - 1));
    }
    kept.join(",")
}

fn key(member: &str) -> &str {
    member.split_once('=').map_or(member, |(key, _)| key)
}

fn is_valid(member: &str) -> bool {
    let Some((key, value)) = member.split_once('=') else { return false };
    let starts_key = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    key.starts_with(starts_key)
        && key.len() <= MAX_KEY
        && key.chars().all(|c| starts_key(c) || "_-*/@".contains(c))
        && (1..=MAX_VALUE).contains(&value.len())
        && value.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'=')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_member_costs_only_itself() {
        for (state, cleaned) in [
            ("a=1 \t, ,b= 2,", "a=1,b= 2"),
            ("a=1,a=2,7@t/x=3", "a=1,7@t/x=3"),
            ("A=1,b,c=,=1,d=1=2,e =1,@f=1,g=é,h=1", "h=1"),
            ("a=1\r\nx-admin: yes,b=2", "b=2"),
        ] {
            assert_eq!(clean(state), cleaned);
        }
    }

    #[test]
    fn a_long_list_loses_its_long_members_and_then_its_last() {
        let member = |key: char, len: usize| format!("{key}={}", "v".repeat(len - 2));
        let kept = |lengths: &[usize]| {
            let all: Vec<_> = ('a'..).zip(lengths).map(|(key, &len)| member(key, len)).collect();
            members(&clean(&all.join(","))).map(key).collect::<String>()
        };
        assert_eq!(kept(&[256, 255]), "ab");
        assert_eq!(kept(&[256, 256]), "a");
        assert_eq!(kept(&[200, 100, 200, 100]), "abd");
        assert_eq!(kept(&[128, 128, 128, 128, 5]), "abc");
        let many: Vec<_> = (0..40).map(|n| format!("k{n}=v")).collect();
        assert_eq!(clean(&many.join(",")), many[..32].join(","));
    }
}
