//! A filter's regular expression, for ClickHouse's `match`.
//!
//! RE2 reads `\d`, `\w` and `(?i)` otherwise than the `regex` crate does, so every character and
//! class is spelled out as code points.

use std::fmt::Write;

use regex_syntax::hir::{Class, Hir, HirKind, Look};

/// RE2 refuses counts of repetition whose product is over this.
const MAX_REPEATS: u32 = 1000;
/// This many ranges, once repetitions are unrolled, fit RE2's memory with room to spare.
const MAX_RANGES: usize = 8000;

#[derive(Default)]
pub(super) struct Translation {
    pub(super) re2: String,
    /// If so, it also matches some text that the pattern does not.
    pub(super) is_loose: bool,
    ranges: usize,
}

/// `None` if RE2 cannot run anything like it.
pub(super) fn translate(pattern: &str) -> Option<Translation> {
    let mut translation = Translation::default();
    translation.group(&regex_syntax::parse(pattern).ok()?, 1)?;
    Some(translation)
}

impl Translation {
    fn group(&mut self, hir: &Hir, repeats: u32) -> Option<()> {
        self.re2 += "(?:";
        match hir.kind() {
            HirKind::Empty => {}
            HirKind::Literal(literal) => {
                for char in str::from_utf8(&literal.0).ok()?.chars() {
                    self.class([(char, char)].into_iter(), repeats)?;
                }
            }
            HirKind::Class(class) => {
                let class = match class {
                    Class::Unicode(class) => class.clone(),
                    Class::Bytes(class) => class.to_unicode_class()?,
                };
                self.class(class.iter().map(|range| (range.start(), range.end())), repeats)?;
            }
            HirKind::Look(Look::Start) => self.re2 += r"\A",
            HirKind::Look(Look::End) => self.re2 += r"\z",
            HirKind::Look(_) => self.is_loose = true,
            HirKind::Repetition(repetition) => {
                let count = repetition.max.unwrap_or(repetition.min).max(1);
                let repeats = repeats.checked_mul(count).filter(|&all| all <= MAX_REPEATS)?;
                self.group(&repetition.sub, repeats)?;
                let most = repetition.max.map_or_default(|most| most.to_string());
                _ = write!(self.re2, "{{{},{most}}}", repetition.min);
            }
            HirKind::Capture(capture) => self.group(&capture.sub, repeats)?,
            HirKind::Concat(parts) => {
                parts.iter().try_for_each(|part| self.group(part, repeats))?
            }
            HirKind::Alternation(choices) => {
                for (at, choice) in choices.iter().enumerate() {
                    self.re2 += if at > 0 { "|" } else { "" };
                    self.group(choice, repeats)?;
                }
            }
        }
        self.re2 += ")";
        Some(())
    }

    fn class(&mut self, ranges: impl Iterator<Item = (char, char)>, repeats: u32) -> Option<()> {
        let before = self.ranges;
        self.re2 += "[";
        for (first, last) in ranges {
            _ = write!(self.re2, r"\x{{{:X}}}-\x{{{:X}}}", u32::from(first), u32::from(last));
            self.ranges += repeats as usize;
        }
        self.re2 += "]";
        (before < self.ranges && self.ranges <= MAX_RANGES).then_some(())
    }
}
