//! The shared suite, and what only this store promises about its files.

use std::fs;
use std::time::Instant;

use tempfile::TempDir;

use super::*;
use crate::repository::suite::data::*;
use crate::repository::suite::{Fixture, find_ids, suite};

/// Parts so small that a few spans fill many blocks, segments and runs.
const TINY: Limits =
    Limits { block_spans: 4, segment_spans: 24, journal_entries: 3, ..Limits::DEFAULT };

struct Folder(TempDir, Limits);

impl Folder {
    fn new(limits: Limits) -> Folder {
        Folder(TempDir::new().unwrap(), limits)
    }

    fn store(&self, options: StoreOptions) -> SqliteStore {
        SqliteStore::with_limits(self.0.path(), options, self.1).unwrap()
    }

    fn file(&self) -> PathBuf {
        self.0.path().join("traces.sqlite")
    }

    fn contents(&self) -> Vec<(PathBuf, Vec<u8>)> {
        let mut paths: Vec<_> = fs::read_dir(&self.0).unwrap().map(|e| e.unwrap().path()).collect();
        paths.sort();
        paths.into_iter().map(|path| (path.clone(), fs::read(path).unwrap())).collect()
    }

    fn sql(&self, sql: &str) {
        rusqlite::Connection::open(self.file()).unwrap().execute_batch(sql).unwrap();
    }
}

impl Fixture for Folder {
    fn open(&self) -> Box<dyn Repository> {
        Box::new(self.store(StoreOptions::default()))
    }
}

mod shared {
    super::suite!(super::Folder::new(super::Limits::DEFAULT));
}

#[test]
fn many_small_segments_and_merged_runs_give_the_same_answers() {
    use crate::repository::suite::{keeping, model};
    model::random_writes_and_queries_agree_with_a_plain_list(&Folder::new(TINY));
    keeping::a_span_counts_once_however_it_is_resent(&Folder::new(TINY));
    keeping::two_writers_at_once_lose_and_repeat_nothing(&Folder::new(TINY));
}

#[test]
fn runs_are_merged_twice_over_and_still_find_every_trace() {
    let folder = Folder::new(TINY);
    let (store, spans) = (folder.store(StoreOptions::default()), random_traces(1, 200));
    store.write(&spans).unwrap();
    let runs = store
        .read(|view| Ok(view.layout().runs.iter().map(|run| run.level).collect::<Vec<_>>()))
        .unwrap();
    assert!(runs.contains(&2) && runs.len() < 20, "{runs:?}");
    for trace in spans.chunk_by(|a, b| a.trace_id == b.trace_id) {
        assert_eq!(store.trace(trace[0].trace_id).unwrap().unwrap().spans().len(), trace.len());
    }
}

fn bytes(store: &dyn Repository) -> u64 {
    store.usage().unwrap().bytes
}

#[test]
fn trickled_spans_end_up_as_compact_as_bulk_ones() {
    let spans = random_traces(1, 300);
    let stored = |batch_size| {
        let folder = Folder::new(Limits::DEFAULT);
        let store = folder.store(StoreOptions::default());
        for batch in spans.chunks(batch_size) {
            store.write(batch).unwrap();
            store.maintain().unwrap();
        }
        (store.read(|view| Ok(view.layout().segments.len())).unwrap(), bytes(&store))
    };
    assert_eq!(stored(100), stored(spans.len()));
}

#[test]
fn a_segment_that_was_merged_away_leaves_nothing_in_memory() {
    let folder = Folder::new(Limits::DEFAULT);
    let store = folder.store(StoreOptions::default());
    for trace in 1..=3 {
        store.write(&[span("a/x", [trace, 1, 0], [1, 2])]).and_then(|_| store.maintain()).unwrap();
        store.trace(id(1)).unwrap().unwrap();
        assert_eq!(store.shared.memory.cached(), [1, 1]);
    }
}

#[test]
fn the_size_limit_levels_the_disk_off_and_keeps_the_last_spans() {
    let (folder, limit) = (Folder::new(Limits::DEFAULT), 400 << 10);
    let store = folder.store(StoreOptions { max_bytes: Some(limit), max_age: None });
    let batches: Vec<_> = (0..30).map(|seed| random_traces(seed, 40)).collect();
    for batch in &batches {
        store.write(batch).unwrap();
    }
    let is_kept = |batch: &Vec<Span>| store.trace(batch[0].trace_id).unwrap().is_some();
    let kept: Vec<_> = batches.iter().map(is_kept).collect();
    assert!(kept.is_sorted() && !kept[0] && kept[28], "{kept:?}");
    store.maintain().unwrap();
    assert!(bytes(&store) <= limit, "{}", bytes(&store));
}

#[test]
fn spans_expire_by_arrival_and_the_disk_is_freed_unasked() {
    let folder = Folder::new(Limits::DEFAULT);
    let empty = bytes(&*Folder::new(Limits::DEFAULT).open());
    // These started in 1970.
    folder.open().write(&random_traces(1, 600)).unwrap();
    let store = folder.open();
    store.maintain().unwrap();
    assert_eq!(store.services().unwrap().len(), 3);
    let full = bytes(&*store);

    // The limit is saved, and so applies in the store that was opened without one.
    drop(folder.store(StoreOptions { max_age: Some(Duration::from_millis(1)), max_bytes: None }));
    let deadline = Instant::now() + Duration::from_secs(60);
    while bytes(&*store) > empty.min(full / 2) {
        assert!(Instant::now() < deadline, "{:?} of {full}", store.usage());
        std::thread::sleep(Duration::from_millis(20));
    }
    assert_eq!((store.usage().unwrap().spans, store.services()), (0, Ok(vec![])));
    assert_eq!(store.methods(&RollupQuery::default()), Ok(vec![]));
}

#[test]
fn a_full_disk_refuses_writes_until_there_is_room() {
    let folder = Folder::new(Limits { segment_spans: 500, ..Limits::DEFAULT });
    let store = folder.store(StoreOptions::default());
    let allow =
        |pages| store.shared.writer().db.pragma_update(None, "max_page_count", pages).unwrap();
    allow(20);
    let spans = random_traces(1, 600);
    let refusal = spans.chunks(100).find_map(|batch| store.write(batch).err()).unwrap();
    assert!(
        matches!(&refusal, StoreError::Unavailable(why) if why.contains("full")),
        "{refusal:?}"
    );
    let kept = store.usage().unwrap().spans;
    assert_eq!(find_ids(&store, &format!("trace={}", spans[0].trace_id)).len(), 1);
    allow(1 << 20);
    assert_eq!(
        store.write(&spans),
        Ok(Written { stored: spans.len() as u64 - kept, duplicates: kept })
    );
}

#[test]
fn each_store_keeps_an_id_of_its_own() {
    let (folder, other) = (Folder::new(TINY), Folder::new(TINY));
    let id = folder.open().id().unwrap();
    assert_eq!(folder.open().id().unwrap(), id);
    assert_ne!(other.open().id().unwrap(), id);
}

#[test]
fn a_long_service_name_is_kept_whole_and_not_repeated_for_each_method() {
    let (folder, service) = (Folder::new(Limits::DEFAULT), "€".repeat(10_000));
    let (store, spans) = (folder.open(), [span(&format!("{service}/x"), [1, 1, 0], [1, 2])]);
    store.write(&spans).unwrap();
    store.maintain().unwrap();
    assert_eq!(store.trace(id(1)).unwrap().unwrap().spans(), spans);
    assert_eq!(store.services(), Ok(vec!["€".repeat(85)]));
    assert_eq!(store.methods(&RollupQuery::default()).unwrap()[0].key.service, "€".repeat(85));
}

#[test]
fn a_newer_or_foreign_file_is_refused_untouched() {
    for (change, cause) in [
        ("PRAGMA user_version = 2", "it has format 2, and this release reads format 1; upgrade"),
        ("PRAGMA application_id = 5", "it is another program's database"),
        ("", "file is not a database"),
    ] {
        let folder = Folder::new(Limits::DEFAULT);
        folder.open().write(&[full_span()]).unwrap();
        folder.sql(change);
        if change.is_empty() {
            fs::write(folder.file(), "some notes\n".repeat(500)).unwrap();
        }
        let before = folder.contents();
        let options = StoreOptions { max_bytes: Some(1), max_age: None };
        let StoreError::Unreadable(why) = SqliteStore::open(folder.0.path(), options).unwrap_err()
        else {
            panic!("wrong kind of error")
        };
        assert!(why.contains(cause) && why.contains("traces.sqlite"), "{why}");
        assert!(folder.contents() == before, "{cause}");
    }
}

#[test]
fn a_damaged_block_is_reported_and_does_not_stop_writes() {
    let folder = Folder::new(Limits::DEFAULT);
    let spans = [span("a/x", [1, 1, 0], [1, 2]), span("a/x", [2, 1, 0], [1, 2])];
    folder.open().write(&spans[..1]).unwrap();
    folder.sql("UPDATE pieces SET data = zeroblob(length(data)) WHERE id % 2 = 1");
    let store = folder.open();
    std::assert_matches!(store.trace(id(1)), Err(StoreError::Unreadable(_)));
    store.write(&spans[1..]).unwrap();
    store.maintain().unwrap();
    assert_eq!(store.trace(id(2)).unwrap().unwrap().spans(), &spans[1..]);
}

#[test]
fn a_damaged_outline_entry_or_run_costs_only_itself() {
    let traces: Vec<_> = (1..=5).map(|trace| span("a/x", [trace, 1, 0], [1, 2])).collect();
    let limits = Limits { segment_spans: 1, ..Limits::DEFAULT };
    let cases =
        [("pieces", &[2, 3, 4, 5][..]), ("journal", &[1, 2, 4, 5]), ("runs", &[1, 2, 3, 4, 5])];
    for (table, left) in cases {
        for write_first in [false, true] {
            // Two segments and two entries, left as a process that is killed leaves them.
            let folder = Folder::new(Limits::DEFAULT);
            for (limits, traces) in [(limits, &traces[..2]), (Limits::DEFAULT, &traces[2..4])] {
                let db = database::open(folder.0.path()).unwrap().1;
                let mut writer = Writer::new(db, limits, StoreOptions::default()).unwrap();
                for span in traces {
                    let (mut builder, memory) = (Builder::default(), Memory::new());
                    builder.push(span);
                    writer.write(&memory, builder.finish(&memory.catalog).unwrap()).unwrap();
                }
            }
            let first = format!("(SELECT min(id) FROM {table})");
            folder.sql(&format!("UPDATE {table} SET data = x'00' WHERE id = {first}"));
            let store = folder.open();
            if !write_first {
                store.usage().unwrap();
            }
            store.write(&traces[4..]).and_then(|_| store.maintain()).unwrap();
            let found: Vec<_> =
                (1..=5).filter(|&n| store.trace(id(n)).unwrap().is_some()).collect();
            assert_eq!(found, left, "{table}");
        }
    }
}

#[test]
fn a_damaged_index_is_built_again_with_the_same_answers() {
    let (folder, spans) = (Folder::new(TINY), random_traces(1, 40));
    let answers = |store: &dyn Repository| {
        let of_span = |span: &Span| {
            let terms = span.attributes.iter().chain(&span.resource.attributes);
            let filters =
                terms.filter_map(|(key, value)| Some(format!("{key}={:?}", value.as_str()?)));
            let found: Vec<_> = filters.map(|filter| find_ids(store, &filter)).collect();
            (store.trace(span.trace_id).unwrap().unwrap().spans().len(), found)
        };
        spans.iter().step_by(40).map(of_span).collect::<Vec<_>>()
    };
    folder.open().write(&spans).unwrap();
    let before = answers(&*folder.open());
    folder.sql("UPDATE runs SET data = x'00'");
    assert_eq!(answers(&*folder.open()), before);

    // A damaged page shows when its run is next merged.
    folder.sql("UPDATE pages SET data = x'00' WHERE id = (SELECT min(id) FROM pages)");
    let store = folder.open();
    store.maintain().unwrap();
    assert_eq!(answers(&*store), before);
}

#[test]
fn a_stalled_bulk_read_holds_up_no_tidying_and_still_gives_each_trace_once() {
    let (folder, spans) = (Folder::new(TINY), random_traces(1, 60));
    let store = folder.store(StoreOptions::default());
    // The two halves of each trace are far apart, and the last spans are yet to be sealed.
    let halves = spans.iter().step_by(2).chain(spans.iter().skip(1).step_by(2)).cloned();
    halves.collect::<Vec<_>>().chunks(5).for_each(|batch| _ = store.write(batch).unwrap());
    let mut given = Vec::new();
    for (at, trace) in store.traces(&Selection::default()).unwrap().enumerate() {
        let trace = trace.unwrap();
        given.push((trace[0].trace_id, trace.spans().len()));
        if at % 8 == 0 {
            store.write(&[span("a/x", [at as u64 + 1, 1, 0], [1, 2])]).unwrap();
            store.maintain().unwrap();
            assert_eq!(store.shared.file_sizes()[1], 0);
        }
    }
    let traces = spans.chunk_by(|a, b| a.trace_id == b.trace_id);
    let mut written: Vec<_> = traces.map(|spans| (spans[0].trace_id, spans.len())).collect();
    given.sort();
    written.sort();
    assert_eq!(given, written);
}

#[test]
fn sqlite_is_past_the_race_in_which_a_checkpoint_loses_another_connections_write() {
    assert!(rusqlite::version_number() >= 3_051_003, "{}", rusqlite::version());
}

#[cfg(unix)]
#[test]
fn the_folder_and_its_files_are_private() {
    use std::os::unix::fs::PermissionsExt;
    let parent = TempDir::new().unwrap();
    let dir = parent.path().join("new/traces");
    let store = SqliteStore::open(&dir, StoreOptions::default()).unwrap();
    store.write(&[full_span()]).unwrap();
    let mode = |path: PathBuf| path.metadata().unwrap().permissions().mode() & 0o777;
    let files: Vec<_> =
        fs::read_dir(&dir).unwrap().map(|file| mode(file.unwrap().path())).collect();
    assert_eq!((mode(dir), files), (0o700, vec![0o600; 4]));
}
