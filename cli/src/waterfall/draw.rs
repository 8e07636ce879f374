//! Puts a waterfall's lines together: heading, axis, rows with their notes, and legend.

use std::collections::HashSet;
use std::io::{self, Write};

use spanwire_collector::analysis::{Call, where_the_time_went};
use spanwire_trace::Trace;

use super::Options;
use super::clock::{self, Clock, LEGEND};
use super::layout::{INDENT, Layout};
use super::notes::{self, Note};
use super::rows::{Item, Row, rows};
use super::theme::{ERROR, FAINT, PLAIN, Palette, STRONG, WARNING};
use crate::text::{Line, count, duration, harmless, time};

const TREE_HEADING: &str = "service and method";
/// A note is cut after this many lines, unless more detail is asked for.
const MAX_NOTE_LINES: usize = 3;

pub(super) fn draw(
    trace: &Trace,
    shifts: &[i64],
    options: &Options,
    width: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    let rows = rows(trace, options.all);
    let palette = Palette::new(trace);
    let labels: Vec<_> = rows.iter().map(|row| Label::new(&row.item, &palette, options)).collect();
    let widths = rows.iter().zip(&labels).map(|(row, label)| row.depth * INDENT + label.width());
    let calls: Vec<_> = rows.iter().filter_map(|row| row.item.call()).collect();
    let layout = Layout::new(width, widths.fold(TREE_HEADING.len(), usize::max) + 1, &calls);
    let clock = Clock::new(trace.start(), trace.duration(), layout.bar);
    let (open, drawn) = Default::default();
    let mut page = Page { trace, shifts, options, width, palette, layout, clock, open, drawn, out };

    page.heading()?;
    page.axis()?;
    for (index, (row, label)) in rows.iter().zip(labels).enumerate() {
        let has_children = rows.get(index + 1).is_some_and(|next| next.depth > row.depth);
        page.row(row, label, has_children)?;
    }
    page.legend()
}

/// A row's name, and a remark on it that outlasts the name where room is short.
struct Label {
    name: Line,
    remark: Line,
}

impl Label {
    fn new<'t>(item: &Item<'t>, palette: &Palette, options: &Options) -> Self {
        let name_of: fn(Call<'t>) -> &'t str =
            if options.verbose { |call| &call.span().name } else { Call::short_name };
        let service = |line: Line, name| line.with(palette.of(name).bold(), name).with(PLAIN, " ");
        let mut line = Line::default();
        let (name, remark) = match item {
            Item::Call(call) => {
                if let Some(caller) = call.caller() {
                    line = service(line, caller).with(FAINT, "→ ");
                }
                let style = if call.failed() { ERROR } else { PLAIN };
                let name = service(line, call.service()).with(style, name_of(*call));
                (name, call.attempt().map(|attempt| (WARNING, format!(" ({attempt})"))))
            }
            Item::Fold(fold) => {
                let name = fold.common(Call::service).into_iter().fold(line, service);
                let name = name.with(PLAIN, fold.common(name_of).unwrap_or("various"));
                (name, Some((STRONG, format!(" ×{}", fold.calls.len()))))
            }
        };
        let remark = remark.map(|(style, text)| Line::default().with(style, &text));
        Label { name, remark: remark.unwrap_or_default() }
    }

    fn width(&self) -> usize {
        self.name.width() + self.remark.width()
    }
}

struct Page<'a> {
    trace: &'a Trace,
    /// What was added to each span's times to correct for clock skew. Empty if nothing was.
    shifts: &'a [i64],
    options: &'a Options,
    width: usize,
    palette: Palette<'a>,
    layout: Layout,
    clock: Clock,
    /// For each level below the roots, down to the current row's: whether a sibling is yet to come.
    open: Vec<bool>,
    /// The characters that bars have used so far.
    drawn: HashSet<char>,
    out: &'a mut dyn Write,
}

impl Page<'_> {
    fn emit(&mut self, line: Line) -> io::Result<()> {
        writeln!(self.out, "{}", line.clip(self.width))
    }

    /// Writes items side by side, on as many lines as they need.
    fn flow(&mut self, items: impl IntoIterator<Item = Line>, separator: &str) -> io::Result<()> {
        let separator = Line::default().with(FAINT, separator);
        let mut line = Line::default();
        for item in items {
            if line.width() > 0 && line.width() + separator.width() + item.width() > self.width {
                self.emit(std::mem::take(&mut line))?;
            } else if line.width() > 0 {
                line.append(separator.clone());
            }
            line.append(item);
        }
        self.emit(line)
    }

    fn heading(&mut self) -> io::Result<()> {
        let spans = self.trace.spans();
        let Some(first) = spans.first() else { return Ok(()) };
        let text = |style, text: &str| Line::default().with(style, text);
        let began = humantime::format_rfc3339_millis(time(first.start));
        let title = [
            text(PLAIN, "Trace"),
            text(STRONG, &first.trace_id.to_string()),
            text(FAINT, &format!("at {began}")),
        ];
        self.flow(title, " ")?;

        let mut facts = vec![
            text(STRONG, &duration(self.trace.duration())),
            text(PLAIN, &count(self.palette.services(), "service")),
            text(PLAIN, &count(spans.len(), "span")),
        ];
        let failed = spans.iter().filter(|span| span.failed()).count();
        facts.extend((failed > 0).then(|| text(ERROR, &format!("{failed} failed"))));
        let shifted = self.shifts.iter().filter(|&&shift| shift != 0).count();
        facts.extend(
            (shifted > 0).then(|| text(WARNING, &format!("{shifted} shifted for clock skew"))),
        );
        match spans.iter().map(|span| span.weight).fold(0.0, f32::max) {
            0.0 => facts.push(text(WARNING, "not sampled: only failed or slow calls were kept")),
            weight @ 1.5.. => facts.push(text(PLAIN, &format!("sampled 1 in {weight:.0}"))),
            _ => {}
        }
        self.flow(facts, " · ")?;
        let sentence = harmless(where_the_time_went(self.trace).chars());
        for line in textwrap::wrap(&sentence, self.width) {
            self.emit(text(PLAIN, &line))?;
        }
        self.emit(Line::default())
    }

    fn axis(&mut self) -> io::Result<()> {
        let (times, ticks) = self.clock.axis();
        let mut headings = Line::default().with(FAINT, TREE_HEADING).clip(self.layout.tree);
        headings.pad(self.layout.tree);
        for (heading, _) in &self.layout.figures {
            headings.push(FAINT, &format!("{heading:>0$}", self.layout.figure_width));
        }
        let mut rule = Line::default().with(FAINT, &"─".repeat(headings.width()));
        self.beside_clock(&mut headings, times);
        self.beside_clock(&mut rule, ticks);
        self.emit(headings)?;
        self.emit(rule)
    }

    fn row(&mut self, row: &Row, label: Label, has_children: bool) -> io::Result<()> {
        self.open.truncate(row.depth.saturating_sub(1));
        self.open.extend((row.depth > 0).then_some(!row.last));

        let mut line = self.guides(if row.last { "└─ " } else { "├─ " });
        let room = self.layout.tree.saturating_sub(line.width() + label.remark.width());
        line.append(label.name.clip(room));
        line.append(label.remark);
        line = line.clip(self.layout.tree);
        line.pad(self.layout.tree);
        for (position, (_, value)) in self.layout.figures.iter().enumerate() {
            let figure = row.item.call().and_then(value).map_or_default(duration);
            line.push(
                if position == 0 { PLAIN } else { FAINT },
                &format!("{figure:>0$}", self.layout.figure_width),
            );
        }

        let (stretches, style, notes) = match &row.item {
            Item::Call(call) => (
                clock::stretches(*call),
                if call.failed() { ERROR } else { self.palette.of(call.service()) },
                notes::of_call(*call, self.trace.start(), self.shifts, self.options),
            ),
            Item::Fold(fold) => (
                clock::folded(fold.extent()),
                fold.common(Call::service).map_or(PLAIN, |service| self.palette.of(service)),
                notes::of_fold(fold),
            ),
        };
        let cells = self.clock.bar(&stretches);
        self.beside_clock(&mut line, clock::paint(&cells, style));
        self.drawn.extend(cells);
        self.emit(line)?;

        let margin = self.guides(if row.last { "   " } else { "│  " });
        let margin = margin.with(FAINT, if has_children { "│  " } else { "   " });
        notes.into_iter().try_for_each(|note| self.note(note, &margin))
    }

    /// The tree's lines left of the current row, ending in `own`. Too deep a row gets its depth in
    /// place of the outer levels.
    fn guides(&self, own: &str) -> Line {
        let Some((_, mut outer)) = self.open.split_last() else { return Line::default() };
        let mut guides = String::new();
        let (depth, levels) = (self.open.len(), self.layout.levels());
        if depth > levels {
            guides = format!("{:>1$} ", format!("…{depth}"), (levels - 1) * INDENT - 1);
            outer = &[];
        }
        guides.extend(outer.iter().map(|&open| if open { "│  " } else { "   " }));
        Line::default().with(FAINT, &(guides + own))
    }

    fn note(&mut self, note: Note, margin: &Line) -> io::Result<()> {
        let room = self.width.saturating_sub(margin.width() + 2).max(1);
        let max_lines =
            if self.options.all || self.options.verbose { usize::MAX } else { MAX_NOTE_LINES };
        // Wrapping a megabyte to show three lines of it would be slow.
        let enough = max_lines.saturating_add(1).saturating_mul(room * 4);
        let text = harmless(note.text.chars().take(enough));
        let lines = textwrap::wrap(&text, room);
        for (index, text) in lines.iter().enumerate().take(max_lines) {
            let bullet = if index == 0 { note.bullet } else { ' ' };
            let mut line = margin.clone().with(note.style, &format!("{bullet} {text}"));
            if index + 1 == max_lines && lines.len() > max_lines {
                line.push(note.style, "…");
            }
            if let Some(time) = note.time.filter(|_| index == 0 && self.layout.bar > 0) {
                let column = self.layout.bar_start() + self.clock.column(time);
                if line.width() < column {
                    line.pad(column);
                    line.push(FAINT, &note.bullet.to_string());
                }
            }
            self.emit(line)?;
        }
        Ok(())
    }

    fn beside_clock(&self, line: &mut Line, part: Line) {
        if self.layout.bar > 0 {
            line.pad(self.layout.bar_start());
            line.append(part);
        }
    }

    fn legend(&mut self) -> io::Result<()> {
        let used = LEGEND.iter().filter(|(glyph, _)| self.drawn.contains(glyph));
        let entries: Vec<_> = used
            .map(|(glyph, meaning)| {
                Line::default().with(FAINT, &format!("{glyph}{glyph} {meaning}"))
            })
            .collect();
        // Plain bars alone need no explaining.
        if entries.len() > usize::from(self.drawn.contains(&LEGEND[0].0)) {
            self.emit(Line::default())?;
            self.flow(entries, "   ")?;
        }
        Ok(())
    }
}
