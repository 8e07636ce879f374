//! Removes the damaged parts without which no snapshot can be read, so that each costs only itself.
//!
//! An outline takes its segment with it, and an entry of the journal its write. The index is built
//! again from the blocks, and so costs nothing.

use std::io::Write;

use foldhash::HashSet;
use rusqlite::{Connection, Transaction, TransactionBehavior};

use super::calls::pair_within;
use super::database::execute;
use super::index::{Run, entry, trace_key};
use super::journal;
use super::segment::Segment;
use super::snapshot::{Memory, Place, View, if_readable};
use super::spans::Detail;
use super::terms::Terms;
use crate::repository::Result;

/// It also rebuilds the `suspects`, which are runs that may have a damaged page.
pub(super) fn repair(db: &Connection, suspects: &[i64]) -> Result<()> {
    // The process's own memory holds only what is committed.
    let memory = &Memory::new();
    let db = Transaction::new_unchecked(db, TransactionBehavior::Immediate)?;
    let mut lost = journal::remove_damaged(&db, &memory.catalog)?;
    for id in Segment::ids(&db)? {
        if if_readable(Segment::load(&db, id))?.is_none() {
            Segment::delete(&db, id)?;
            lost += 1;
        }
    }
    for (id, run) in Run::load_each(&db)? {
        if run.is_err() || suspects.contains(&id) {
            Run::delete(&db, id)?;
        }
    }
    execute(&db, "UPDATE state SET layout = layout + 1", [])?;

    let view = View { db: &db, snapshot: &*memory.snapshot(&db)?, memory };
    let indexed: HashSet<_> = view.layout().runs.iter().flat_map(|run| &run.segments).collect();
    let segments = view.layout().segments.iter();
    segments.filter(|it| !indexed.contains(&it.id)).try_for_each(|it| index(view, it))?;
    let path = db.path().unwrap_or_default().to_owned();
    db.commit()?;
    if lost > 0 {
        let what =
            if lost == 1 { "a damaged part".into() } else { format!("{lost} damaged parts") };
        _ = writeln!(
            std::io::stderr(),
            "spanwire: removed {what} from {path}, so some spans are lost; check its disk"
        );
    }
    Ok(())
}

fn index(view: View<'_>, segment: &Segment) -> Result<()> {
    let [mut traces, mut orphans, mut values] = <[Vec<u64>; 3]>::default();
    for block in 0..segment.blocks.len() {
        let spans = view.spans_once(Place { segment: segment.id, block }, Detail::Values);
        let Some(spans) = if_readable(spans)? else { continue };
        let of_trace = |at: usize| entry(trace_key(spans.rows[at].trace), block);
        traces.extend((0..spans.rows.len()).map(of_trace));
        // Their parents may be in another block, and an orphan too many costs only a look.
        orphans.extend(pair_within(&spans.rows, |_, _| {}).into_iter().map(of_trace));
        let mut terms = Terms::new(&spans);
        spans.rows.iter().try_for_each(|row| terms.add(row, block))?;
        values.append(&mut terms.entries);
    }
    Run::create(view.db, segment.id, [traces, orphans, values])
}
