//! Notes reach every connection, once each and in order, until they expire.

use std::time::SystemTime;

use super::{Fixture, fresh_and_tidied};
use crate::repository::*;

const HOUR: u64 = 3600 * 1_000_000_000;

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64
}

fn note(topic: &str, time: u64, text: &str, expires: u64) -> Note {
    Note { topic: topic.into(), time, text: text.into(), expires }
}

pub(crate) fn notes_are_shared_in_order_and_once(fixture: &dyn Fixture) {
    let (first, second, now) = (fixture.open(), fixture.open(), now());
    assert_eq!(first.notes("wanted", 0, 10).unwrap(), []);
    first.post_notes(&[]).unwrap();
    let [a, b, c, d] = [(0, "z"), (1, "a"), (1, "b"), (2, "")]
        .map(|(later, text)| note("wanted", now + later, text, now + HOUR));
    let other = note("other", now + 1, "a", now + HOUR);
    first.post_notes(&[d.clone(), c.clone(), other.clone(), c.clone()]).unwrap();
    second.post_notes(&[b.clone(), a.clone(), d.clone()]).unwrap();
    let all = [a, b, c, d];
    fresh_and_tidied(&*first, || {
        for store in [&first, &second] {
            assert_eq!(store.notes("wanted", 0, usize::MAX).unwrap(), all);
            assert_eq!(store.notes("wanted", now + 1, 10).unwrap(), all[1..]);
            assert_eq!(store.notes("wanted", now, 3).unwrap(), all[..3]);
            assert_eq!(store.notes("wanted", now + 3, 10).unwrap(), []);
            assert_eq!(store.notes("other", 0, 10).unwrap(), std::slice::from_ref(&other));
        }
    });
    assert_eq!(first.usage().unwrap().spans, 0);
}

pub(crate) fn notes_last_until_they_expire(fixture: &dyn Fixture) {
    let (store, now) = (fixture.open(), now());
    let lasting = [note("t", 1, "for good", Note::NEVER), note("t", 2, "a while", now + HOUR)];
    store.post_notes(&[note("t", 0, "long gone", 1), note("t", now, "gone", now - 1)]).unwrap();
    store.post_notes(&lasting).unwrap();
    fresh_and_tidied(&*store, || assert_eq!(store.notes("t", 0, 2).unwrap(), lasting));
    drop(store);
    assert_eq!(fixture.open().notes("t", 0, 10).unwrap(), lasting);
}

pub(crate) fn a_note_keeps_any_text(fixture: &dyn Fixture) {
    let (store, odd) = (fixture.open(), "'\"\\ \t\n\0 {x} ? é😀 --");
    let notes = [note(odd, 1, odd, Note::NEVER), note(odd, 2, &"f".repeat(1 << 20), Note::NEVER)];
    store.post_notes(&notes).unwrap();
    assert!(store.notes(odd, 0, 10).unwrap() == notes);
}
