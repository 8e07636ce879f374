//! Measurements gathered over rounds, and the figures made of them.

use anyhow::Result;
use harness::stats::median;
use serde::Serialize;

use crate::options::Suite;
use crate::table::{Table, number};

pub struct Report {
    pub figures: Vec<Figure>,
    pub tables: Vec<Table>,
}

#[derive(Serialize)]
pub struct Figure {
    pub case: String,
    pub subject: String,
    pub value: f64,
    pub unit: &'static str,
    #[serde(flatten)]
    pub spread: Spread,
    pub rounds: usize,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Spread {
    Range {
        min: f64,
        max: f64,
    },
    /// The 95% confidence interval, which one round cannot give.
    Interval {
        low: Option<f64>,
        high: Option<f64>,
    },
}

impl Figure {
    pub fn json(&self, suite: Suite) -> Result<String> {
        #[derive(Serialize)]
        struct Line<'a> {
            suite: Suite,
            #[serde(flatten)]
            figure: &'a Figure,
        }
        Ok(serde_json::to_string(&Line { suite, figure: self })?)
    }
}

/// Every round's value of each unit, by case and subject, in the order first seen.
#[derive(Default)]
pub struct Results(Vec<Series>);

pub struct Series {
    pub case: String,
    pub subject: String,
    pub unit: &'static str,
    pub values: Vec<f64>,
}

/// One round's values, each with its unit.
pub type Values = Vec<(&'static str, f64)>;

impl Results {
    pub fn add(&mut self, case: &str, subject: &str, values: Values) {
        for (unit, value) in values {
            match self.0.iter_mut().find(|series| series.is(case, subject, unit)) {
                Some(series) => series.values.push(value),
                None => {
                    let (case, subject) = (case.into(), subject.into());
                    self.0.push(Series { case, subject, unit, values: vec![value] });
                }
            }
        }
    }

    pub fn series(&self) -> &[Series] {
        &self.0
    }

    pub fn get(&self, case: &str, subject: &str, unit: &str) -> Option<&Series> {
        self.0.iter().find(|series| series.is(case, subject, unit))
    }

    /// A table cell for one series; empty if it was not measured.
    pub fn cell(
        &self,
        case: &str,
        subject: &str,
        unit: &str,
        show: fn(&Series) -> String,
    ) -> String {
        self.get(case, subject, unit).map_or_default(show)
    }

    /// A table cell for one subject's median over another's.
    pub fn ratio(&self, case: &str, subject: &str, base: &str, unit: &str) -> Option<String> {
        let (subject, base) = (self.get(case, subject, unit)?, self.get(case, base, unit)?);
        Some(format!("{:.2}× {}", subject.median() / base.median(), base.subject))
    }

    pub fn report(&self, tables: Vec<Table>) -> Report {
        Report { figures: self.0.iter().map(Series::figure).collect(), tables }
    }
}

impl Series {
    fn is(&self, case: &str, subject: &str, unit: &str) -> bool {
        self.case == case && self.subject == subject && self.unit == unit
    }

    pub fn median(&self) -> f64 {
        median(&self.values)
    }

    pub fn range(&self) -> (f64, f64) {
        let values = self.values.iter().copied();
        (values.clone().fold(f64::MAX, f64::min), values.fold(f64::MIN, f64::max))
    }

    /// The median, and the range of the rounds.
    pub fn figure(&self) -> Figure {
        let (min, max) = self.range();
        Figure {
            case: self.case.clone(),
            subject: self.subject.clone(),
            value: self.median(),
            unit: self.unit,
            spread: Spread::Range { min, max },
            rounds: self.values.len(),
        }
    }

    pub fn plain(&self) -> String {
        number(self.median())
    }

    /// The median, and half the range as a share of it.
    pub fn with_spread(&self) -> String {
        let (min, max) = self.range();
        if self.values.len() == 1 {
            return self.plain();
        }
        format!("{} ±{:.0}%", self.plain(), 50.0 * (max - min) / self.median())
    }

    /// The lowest round of a percentage, rounded down so that no shortfall reads as 100.
    pub fn worst_percent(&self) -> String {
        format!("{}%", (self.range().0 * 100.0).floor() / 100.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounds_become_a_median_with_its_range() {
        let mut results = Results::default();
        for (rate, recorded) in [(90.0, 100.0), (130.0, 99.9999), (100.0, 100.0)] {
            results.add("c", "s", vec![("calls/s", rate), ("recorded_pct", recorded)]);
        }
        assert_eq!(results.cell("c", "s", "calls/s", Series::with_spread), "100 ±20%");
        assert_eq!(results.cell("c", "s", "recorded_pct", Series::worst_percent), "99.99%");
        assert_eq!(
            results.report(vec![]).figures[0].json(Suite::Rpc).unwrap(),
            r#"{"suite":"rpc","case":"c","subject":"s","value":100.0,"unit":"calls/s","min":90.0,"max":130.0,"rounds":3}"#
        );
    }
}
