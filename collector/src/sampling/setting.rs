//! What an operator can set.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The most traces a second that can be rescued. Every agent hears of each.
pub const MAX_RESCUE: u32 = 5000;
/// Counts need some sample.
pub(super) const MIN_RATIO: f64 = 1e-6;

/// How many of the recorded traces are in the sample. It is read from `all`, a ratio (`0.01`, `1%`,
/// `1/100`), or a budget for the whole fleet (`500/s`).
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Keep(pub(super) Amount);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Amount {
    Ratio(f64),
    /// Traces a second.
    Budget(f64),
}

/// Text that does not say how many traces to keep.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "expected `all`, a ratio from 0.000001 to 1 such as 1% or 1/100, or a budget such as 500/s"
)]
pub struct KeepError;

/// A change of the setting. What is not given stays as it is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Change {
    /// The size of the sample. At first, all.
    pub keep: Option<Keep>,
    /// How many traces a second may be stored outside the sample, up to [`MAX_RESCUE`]. At first,
    /// 100.
    pub rescue: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Setting {
    pub(super) keep: Keep,
    pub(super) rescue: u32,
}

impl Default for Setting {
    fn default() -> Self {
        Setting { keep: Keep(Amount::Ratio(1.0)), rescue: 100 }
    }
}

impl Setting {
    pub(super) fn budget(&self) -> Option<f64> {
        match self.keep.0 {
            Amount::Budget(budget) => Some(budget),
            Amount::Ratio(_) => None,
        }
    }
}

impl FromStr for Keep {
    type Err = KeepError;

    fn from_str(text: &str) -> Result<Keep, KeepError> {
        let text = text.trim().to_ascii_lowercase();
        let number = |text: &str| {
            let number = text.trim().parse::<f64>().ok();
            number.filter(|number| number.is_finite() && *number > 0.0).ok_or(KeepError)
        };
        let ratio = match (text.split_once('/'), text.strip_suffix('%')) {
            (Some((budget, "s")), _) => return Ok(Keep(Amount::Budget(number(budget)?))),
            (Some((some, all)), _) => number(some)? / number(all)?,
            // Dividing would turn 0.7% into 0.006999999999999999.
            (None, Some(percent)) => number(&format!("{}e-2", percent.trim()))?,
            _ if text == "all" => 1.0,
            _ => number(&text)?,
        };
        (MIN_RATIO..=1.0).contains(&ratio).then_some(Keep(Amount::Ratio(ratio))).ok_or(KeepError)
    }
}

impl fmt::Display for Keep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Amount::Ratio(1.0) => f.write_str("all"),
            Amount::Ratio(ratio) => write!(f, "{ratio}"),
            Amount::Budget(budget) => write!(f, "{budget}/s"),
        }
    }
}

impl TryFrom<String> for Keep {
    type Error = KeepError;

    fn try_from(text: String) -> Result<Keep, KeepError> {
        text.parse()
    }
}

impl From<Keep> for String {
    fn from(keep: Keep) -> String {
        keep.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_is_read_and_nonsense_is_not() {
        let read = |text: &str| text.parse::<Keep>().map(String::from);
        assert_eq!(
            [" ALL\n", "100%", "0.7 %", "1/1024", "1e-6", "500/s", "0.5/S"]
                .map(|t| read(t).unwrap()),
            ["all", "all", "0.007", "0.0009765625", "0.000001", "500/s", "0.5/s"]
        );
        for text in
            ["", "0", "off", "2", "101%", "1/0", "-1/-2", "nan", "inf/s", "0/s", "5/m", "0,5"]
        {
            assert_eq!(read(text), Err(KeepError), "{text}");
        }
    }
}
