//! What is wrong with a store is named when it is opened.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;

use super::servers::{self, Place};
use crate::repository::suite::data::*;
use crate::{ClickHouseOptions, ClickHouseStore, Repository};

pub(super) fn refusal(options: &ClickHouseOptions) -> String {
    ClickHouseStore::open(options).unwrap_err().to_string()
}

pub(super) fn collectors_that_start_together_make_one_store(place: &Place) {
    let ids = thread::scope(|threads| {
        [(); 4].map(|()| threads.spawn(|| place.store().id().unwrap())).map(|it| it.join().unwrap())
    });
    assert!(ids[0].len() == 32 && ids.iter().all(|id| *id == ids[0]), "{ids:?}");
    assert_eq!(place.sum("SELECT countIf(since != 0) FROM shards"), 0);
    let other = Place { urls: place.urls.iter().map(|url| format!("{url}-other")).collect() };
    assert_ne!(other.store().id().unwrap(), ids[0]);
}

pub(super) fn another_version_or_another_programs_table_is_refused(place: &Place) {
    drop(place.store());
    place.execute("DROP TABLE identity");
    let error = refusal(&place.options());
    assert!(error.contains("has a table `spans` that is not spanwire's"), "{error}");
    place.execute("CREATE VIEW identity AS SELECT 2 AS version, 'later' AS id");
    let error = refusal(&place.options());
    assert!(error.contains("has version 2 of spanwire's schema, and this release uses version 1"));
    assert!(error.contains(&place.urls[0]), "{error}");
}

pub(super) fn a_reader_changes_nothing(place: &Place) {
    let options = ClickHouseOptions { read_only: true, ..place.options() };
    assert!(refusal(&options).contains("is no part of a spanwire store"));
    let error = place.shards()[0].execute("SELECT 1").unwrap_err().to_string();
    assert!(error.contains("Code: 81"), "the database was made: {error}");

    let spans = [span("a/x", [1, 1, 0], [1, 2])];
    place.store().write(&spans).unwrap();
    let reader = ClickHouseStore::open(&options).unwrap();
    assert_eq!(reader.trace(id(1)).unwrap().unwrap().spans(), spans);
    assert!(reader.write(&spans).is_err() && reader.maintain().is_err());
}

#[test]
#[ignore = "needs clickhouse-server"]
fn a_wrong_password_is_named_and_no_password_is_shown() {
    let urls = servers::cluster().urls.iter().map(|url| url.replace("//", "//guarded@")).collect();
    let mut options = ClickHouseOptions { urls, ..ClickHouseOptions::default() };
    assert!(
        refusal(&options)
            .ends_with(r#"refused the user "guarded": it is unknown, or needs a password"#)
    );
    options.password = Some("shut sesame".into());
    let error = refusal(&options);
    assert!(error.ends_with("or the password is wrong"), "{error}");
    options.password = Some("open sesame".into());
    let store = ClickHouseStore::open(&options).unwrap();
    options.urls.push("http://me:sesame@db".into());
    let shown = format!("{error} {store} {store:?} {options:?}");
    assert!(!shown.contains("sesame"), "{shown}");
}

#[test]
fn what_is_not_clickhouse_is_named() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let options = ClickHouseOptions { urls: vec![url.clone()], ..ClickHouseOptions::default() };
    let statuses = ["200 OK", "404 Not Found", "307 Temporary Redirect\r\nlocation: /elsewhere"];
    let server = thread::spawn(move || {
        for status in statuses {
            let (mut socket, mut request) = (listener.accept().unwrap().0, Vec::new());
            while !request.ends_with(b"version()") {
                let mut buffer = [0; 4096];
                let len = socket.read(&mut buffer).unwrap();
                request.extend(&buffer[..len]);
            }
            write!(socket, "HTTP/1.1 {status}\r\ncontent-length: 6\r\n\r\n<html>").unwrap();
        }
    });
    for _ in statuses {
        let error = refusal(&options);
        assert!(error.starts_with(&format!("{url}/ does not answer as ClickHouse's")), "{error}");
    }
    server.join().unwrap();
    let error = refusal(&options);
    assert!(error.starts_with(&format!("cannot reach ClickHouse at {url}/spanwire: ")), "{error}");
}
