//! The settings that come from the environment.

use std::sync::LazyLock;

use percent_encoding::percent_decode_str;

use crate::sampling::Policy;
use crate::warn::warn;

const DEFAULT_POLICY: Policy = Policy::Rate(1000.0);
const DEFAULT_LOG_MAX: u64 = 1 << 30;
const LEAST_LOG_MAX: u64 = 1 << 20;

/// Read once, on first use. Each bad setting gives one warning and its default.
pub(crate) static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
    let lookup = |name: &str| Some(std::env::var_os(name)?.to_string_lossy().into_owned());
    let (settings, problems) = Settings::read(&lookup);
    for problem in problems {
        warn(format_args!("{problem}"));
    }
    settings
});

#[derive(Debug, PartialEq)]
pub(crate) struct Settings {
    pub(crate) policy: Policy,
    pub(crate) log_max: u64,
    pub(crate) service_name: Option<String>,
    pub(crate) resource: Vec<(String, String)>,
}

impl Settings {
    fn read(lookup: &dyn Fn(&str) -> Option<String>) -> (Settings, Vec<String>) {
        let mut env = Env { lookup, problems: Vec::new() };
        let disabled = env.get("OTEL_SDK_DISABLED", "true or false", |text| {
            text.to_ascii_lowercase().parse::<bool>().ok()
        });
        let policy = if disabled == Some(true) { Some(Policy::Off) } else { env.policy() };
        let log_max = env.get("SPANWIRE_LOG_MAX", "a size of 1MiB or more, such as 500MiB", size);
        let resource = env
            .get("OTEL_RESOURCE_ATTRIBUTES", "key=value pairs with commas between them", pairs)
            .unwrap_or_default();
        let service_name = env.text("OTEL_SERVICE_NAME").or_else(|| {
            let named = |(key, name): &&(String, String)| key == "service.name" && !name.is_empty();
            resource.iter().rfind(named).map(|(_, name)| name.clone())
        });
        let settings = Settings {
            policy: policy.unwrap_or(DEFAULT_POLICY),
            log_max: log_max.unwrap_or(DEFAULT_LOG_MAX),
            service_name,
            resource,
        };
        (settings, env.problems)
    }
}

struct Env<'a> {
    lookup: &'a dyn Fn(&str) -> Option<String>,
    problems: Vec<String>,
}

impl Env<'_> {
    /// An empty variable counts as unset, as in OpenTelemetry.
    fn text(&self, name: &str) -> Option<String> {
        (self.lookup)(name).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
    }

    fn get<T>(&mut self, name: &str, expected: &str, parse: fn(&str) -> Option<T>) -> Option<T> {
        let text = self.text(name)?;
        let value = parse(&text);
        if value.is_none() {
            self.problems.push(format!("ignoring {name}={text:?}: expected {expected}"));
        }
        value
    }

    fn policy(&mut self) -> Option<Policy> {
        let expected = "all, off, a ratio such as 0.01 or 1/1024, or a rate such as 1000/s";
        self.get("SPANWIRE_SAMPLE", expected, policy).or_else(|| self.otel_policy())
    }

    fn otel_policy(&mut self) -> Option<Policy> {
        let expected = "always_on, always_off or traceidratio, with or without parentbased_";
        let fixed =
            self.get("OTEL_TRACES_SAMPLER", expected, |name| match &*name.to_ascii_lowercase() {
                "always_on" | "parentbased_always_on" => Some(Some(Policy::All)),
                "always_off" => Some(Some(Policy::Off)),
                "parentbased_always_off" => Some(Some(Policy::Ratio(0.0))),
                "traceidratio" | "parentbased_traceidratio" => Some(None),
                _ => None,
            })?;
        let argument = || self.get("OTEL_TRACES_SAMPLER_ARG", "a ratio from 0 to 1", ratio);
        Some(fixed.or_else(argument).unwrap_or(Policy::Ratio(1.0)))
    }
}

fn policy(text: &str) -> Option<Policy> {
    let text = text.to_ascii_lowercase();
    match text.split_once('/') {
        None if text == "all" => Some(Policy::All),
        None if text == "off" => Some(Policy::Off),
        Some((rate, unit)) if unit.trim() == "s" => number(rate)
            .map(|rate| if rate > 0.0 { Policy::Rate(rate) } else { Policy::Ratio(0.0) }),
        _ => ratio(&text),
    }
}

fn ratio(text: &str) -> Option<Policy> {
    let (kept, of) = text.split_once('/').unwrap_or((text, "1"));
    Some(number(kept)? / number(of)?).filter(|&ratio| ratio <= 1.0).map(Policy::Ratio)
}

fn number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite() && number.is_sign_positive())
}

fn size(text: &str) -> Option<u64> {
    let text = text.to_ascii_lowercase();
    let (amount, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.trim_suffix('b');
    let (prefix, base) = unit.strip_suffix('i').map_or((unit, 1000f64), |prefix| (prefix, 1024.0));
    let power = ["", "k", "m", "g", "t"].iter().position(|&known| known == prefix)?;
    Some((number(amount)? * base.powi(power as i32)) as u64).filter(|&size| size >= LEAST_LOG_MAX)
}

fn pairs(text: &str) -> Option<Vec<(String, String)>> {
    let decode =
        |text: &str| Some(percent_decode_str(text.trim()).decode_utf8().ok()?.into_owned());
    let pair = |pair: &str| {
        let (key, value) = pair.split_once('=')?;
        Some((decode(key).filter(|key| !key.is_empty())?, decode(value)?))
    };
    text.split(',').filter(|pair| !pair.trim().is_empty()).map(pair).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(vars: &[(&str, &str)]) -> (Settings, Vec<String>) {
        Settings::read(&|name| vars.iter().find(|var| var.0 == name).map(|var| var.1.into()))
    }

    fn policy_of(vars: &[(&str, &str)]) -> Policy {
        let (settings, problems) = read(vars);
        assert_eq!(problems, [""; 0]);
        settings.policy
    }

    #[test]
    fn sampling_is_read_as_people_type_it() {
        for (text, policy) in [
            ("", Policy::Rate(1000.0)),
            (" ALL\r\n", Policy::All),
            ("Off", Policy::Off),
            ("0.01", Policy::Ratio(0.01)),
            ("1 / 1024", Policy::Ratio(1.0 / 1024.0)),
            ("0", Policy::Ratio(0.0)),
            ("0/s", Policy::Ratio(0.0)),
            ("50 /S", Policy::Rate(50.0)),
        ] {
            assert_eq!(policy_of(&[("SPANWIRE_SAMPLE", text)]), policy, "{text:?}");
        }
    }

    #[test]
    fn the_opentelemetry_sampler_applies_unless_ours_is_set() {
        for (name, policy) in [
            ("always_on", Policy::All),
            ("ALWAYS_OFF", Policy::Off),
            ("parentbased_always_off", Policy::Ratio(0.0)),
            ("parentbased_traceidratio", Policy::Ratio(0.25)),
        ] {
            let otel = [("OTEL_TRACES_SAMPLER", name), ("OTEL_TRACES_SAMPLER_ARG", "0.25")];
            assert_eq!(policy_of(&otel), policy);
            assert_eq!(policy_of(&[otel[0], ("SPANWIRE_SAMPLE", "5/s")]), Policy::Rate(5.0));
        }
        let disabled = [("OTEL_SDK_DISABLED", "True"), ("SPANWIRE_SAMPLE", "all")];
        assert_eq!(policy_of(&disabled), Policy::Off);
    }

    #[test]
    fn sizes_take_decimal_and_binary_units() {
        let sizes = ["2000000", "2 MB", "2m", "2Mi", "1.5GiB"].map(|text| size(text).unwrap());
        assert_eq!(sizes, [2_000_000, 2_000_000, 2_000_000, 2 << 20, 3 << 29]);
    }

    #[test]
    fn the_service_name_outranks_the_resource_attributes() {
        let resource = ("OTEL_RESOURCE_ATTRIBUTES", "service.name=cart, team = a%2Cb=c,");
        let (settings, _) = read(&[resource]);
        assert_eq!(settings.service_name.unwrap(), "cart");
        assert_eq!(settings.resource[1], ("team".into(), "a,b=c".into()));
        assert_eq!(
            read(&[resource, ("OTEL_SERVICE_NAME", "bank")]).0.service_name.unwrap(),
            "bank"
        );
    }

    #[test]
    fn a_bad_setting_is_named_and_its_default_applies() {
        for (name, texts) in [
            ("SPANWIRE_SAMPLE", &["some", "2", "-0.1", "nan", "1/0", "0/0", "inf/s", "5/m"][..]),
            ("SPANWIRE_LOG_MAX", &["lots", "100", "-5GiB", "1PiB", "GiB"]),
            ("OTEL_TRACES_SAMPLER", &["xray"]),
            ("OTEL_SDK_DISABLED", &["1"]),
            ("OTEL_RESOURCE_ATTRIBUTES", &["a=1,b", "=1", "a=%ff"]),
        ] {
            for text in texts {
                let (settings, problems) = read(&[(name, text)]);
                assert_eq!(settings, read(&[]).0);
                assert_eq!(problems.len(), 1, "{name}={text}");
                assert!(problems[0].starts_with(&format!("ignoring {name}={text:?}: expected ")));
            }
        }
    }
}
