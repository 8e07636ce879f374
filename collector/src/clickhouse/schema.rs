//! The tables, and the version that says which they are. `docs/clickhouse.md` describes them.

use std::hash::{BuildHasher, RandomState};

use super::connection::Connection;
use super::sql::{self, Fields};
use crate::repository::{Result, StoreError};

const VERSION: u32 = 1;

struct Table {
    name: &'static str,
    /// In the order in which rows are written. `Name` is text that has few values, and what is
    /// in braces is only for current servers.
    columns: &'static str,
    engine: &'static str,
    granularity: u32,
}

/// Those that are partitioned by `arrived`. Spans expire first, since they refer to the others.
pub(super) const EXPIRING: [&str; 6] =
    ["spans", "traces", "minutes", "rollups", "names", "origins"];

const TABLES: [Table; 9] = [
    Table {
        name: "spans",
        columns: "SpanColumns
            {, INDEX by_value attributes.value TYPE bloom_filter(0.01) GRANULARITY 4}",
        engine: "ReplacingMergeTree PARTITION BY toUInt32(arrived) {PRIMARY KEY (time, lot)}
            ORDER BY (time, lot, trace_id, start, span_id, fingerprint)",
        granularity: 2048,
    },
    Table {
        name: "traces",
        columns: "arrived DateTime, lot UInt32 {CODEC(Delta, LZ4)}, time DateTime {CODEC(T64, LZ4)}",
        engine: "ReplacingMergeTree PARTITION BY toUInt32(arrived) ORDER BY (lot, time)",
        granularity: 2048,
    },
    Table {
        name: "minutes",
        columns: "arrived DateTime, minute UInt32, written UInt64",
        engine: "SummingMergeTree(written) PARTITION BY toUInt32(arrived) ORDER BY minute",
        granularity: 8192,
    },
    Table {
        name: "rollups",
        columns: "arrived DateTime, series Enum8('build' = 0, 'method' = 1, 'call' = 2),
            minute UInt32, caller Name, service Name, name Name, detail UInt8,
            buckets Array(UInt32), units Array(UInt64), failed UInt64,
            nanos_low UInt32, nanos_middle UInt32, nanos_high UInt64,
            written UInt64, nearby UInt64, version UInt64",
        engine: "ReplacingMergeTree(version) PARTITION BY toUInt32(arrived)
            ORDER BY (series, minute, caller, service, name, detail)",
        granularity: 2048,
    },
    Table {
        name: "names",
        columns: "arrived DateTime, service String, name String, kind Kind",
        engine: "ReplacingMergeTree PARTITION BY toUInt32(arrived) ORDER BY (service, name, kind)",
        granularity: 8192,
    },
    Table {
        name: "origins",
        columns: "arrived DateTime, id UInt64, service String, short_service String,
            host Nullable(String), scope String,
            attributes Nested(key String, type Type, value String), encoded String",
        engine: "ReplacingMergeTree PARTITION BY toUInt32(arrived) ORDER BY id",
        granularity: 256,
    },
    Table {
        name: "notes",
        columns: "until DateTime, topic String, time UInt64, text String, expires UInt64",
        engine: "MergeTree PARTITION BY toUInt32(until) ORDER BY (topic, time)",
        granularity: 256,
    },
    Table {
        name: "settings",
        columns: "name String, value UInt64, version UInt64",
        engine: "ReplacingMergeTree(version) ORDER BY name",
        granularity: 8192,
    },
    Table {
        name: "shards",
        columns: "position UInt32, id String, since DateTime",
        engine: "MergeTree ORDER BY position",
        granularity: 8192,
    },
];

const ZSTD: &str = "ZSTD(1)";
/// The columns of `spans`, with the codecs that current servers get.
const SPAN_COLUMNS: [(&str, &str, &str); 23] = [
    ("arrived", "DateTime", ZSTD),
    ("time", "DateTime", ZSTD),
    ("lot", "UInt32", ZSTD),
    ("trace_id", "FixedString(16)", ZSTD),
    ("start", "UInt64", "Delta, ZSTD(1)"),
    ("span_id", "FixedString(8)", "NONE"),
    ("parent_id", "FixedString(8)", ZSTD),
    ("duration", "UInt64", "T64, ZSTD(1)"),
    ("service", "Name", ZSTD),
    ("name", "Name", ZSTD),
    ("kind", "Kind", ZSTD),
    ("status", "Enum8('unset' = 0, 'ok' = 1, 'error' = 2)", ZSTD),
    ("message", "String", ZSTD),
    ("weight", "Float32", ZSTD),
    ("origin", "UInt64", ZSTD),
    ("encrypted", "Enum8('unknown' = 0, 'no' = 1, 'yes' = 2)", ZSTD),
    ("attributes.key", "Array(Name)", ZSTD),
    ("attributes.type", "Array(Type)", ZSTD),
    ("attributes.value", "Array(Name)", ZSTD),
    ("events.name", "Array(String)", ZSTD),
    ("events.time", "Array(UInt64)", ZSTD),
    ("rest", "Name", ZSTD),
    ("fingerprint", "UInt32", "NONE"),
];

const TYPES: [(&str, &str); 2] = [
    (
        "Type",
        "Enum8('text' = 0, 'int' = 1, 'float' = 2, 'bool' = 3, 'empty' = 4, 'bytes' = 5,
            'list' = 6, 'map' = 7)",
    ),
    (
        "Kind",
        "Enum8('unspecified' = 0, 'internal' = 1, 'server' = 2, 'client' = 3, 'producer' = 4,
            'consumer' = 5)",
    ),
];
/// An insert is on the disk before it is acknowledged, and a merge before its sources are removed.
/// An insert's columns share a file, since each file is synced by itself.
const CURRENT_SETTINGS: &str = ", fsync_after_insert = 1, fsync_part_directory = 1,
    min_rows_to_fsync_after_merge = 1, min_rows_for_wide_part = 100000";

impl Table {
    fn create(&self, is_current: bool) -> String {
        let Table { name, columns, engine, granularity } = self;
        let sql = format!(
            "CREATE TABLE IF NOT EXISTS {name} ({columns}) ENGINE = {engine}
             SETTINGS index_granularity = {granularity} {{{CURRENT_SETTINGS}}}"
        );
        let spans = SPAN_COLUMNS
            .map(|(name, of_type, codec)| format!("`{name}` {of_type} {{CODEC({codec})}}"));
        spell_out(&sql.replace("SpanColumns", &sql::list(spans)), is_current)
    }
}

/// The names and types of the columns of `spans`.
pub(super) fn span_columns(is_current: bool) -> Vec<(&'static str, String)> {
    SPAN_COLUMNS.iter().map(|&(name, of_type, _)| (name, spell_out(of_type, is_current))).collect()
}

fn spell_out(sql: &str, is_current: bool) -> String {
    let name = ("Name", if is_current { "LowCardinality(String)" } else { "String" });
    let sql =
        TYPES.iter().chain([&name]).fold(sql.to_owned(), |sql, (word, it)| sql.replace(word, it));
    sql.split(['{', '}']).step_by(if is_current { 1 } else { 2 }).collect()
}

/// What a database holds.
pub(super) struct Found {
    tables: Vec<String>,
    /// The shard's ID, if it is one.
    pub(super) id: Option<String>,
}

impl Found {
    /// Fails if it is another release's store, or has tables that the store would collide with.
    pub(super) fn look(db: &Connection) -> Result<Found> {
        let database = sql::text(&db.address.database);
        let sql = format!("SELECT name FROM system.tables WHERE database = {database}");
        let mut found =
            Found { tables: db.on_server().select(&sql, |row| row.string())?, id: None };
        if found.has("identity") {
            found.id = Some(identity(db)?);
        } else if let Some(Table { name, .. }) = TABLES.iter().find(|table| found.has(table.name)) {
            // Another collector may be making the store at this moment.
            found.id = Some(identity(db).map_err(|_| {
                StoreError::Invalid(format!(
                    "{db} has a table `{name}` that is not spanwire's; end the URL in another \
                     database's name"
                ))
            })?);
        }
        Ok(found)
    }

    pub(super) fn has(&self, table: &str) -> bool {
        self.tables.iter().any(|name| name == table)
    }

    /// Makes what is missing, and gives the shard's ID. Collectors can do this at the same time.
    pub(super) fn complete(self, db: &Connection) -> Result<String> {
        let database = &db.address.database;
        if self.id.is_none() {
            let exists = format!("SELECT 1 FROM system.databases WHERE name = '{database}'");
            // A user may have been given the database, and no right to make one.
            if db.on_server().select(&exists, |row| row.u8())?.is_empty() {
                create(&db.on_server(), &format!("CREATE DATABASE IF NOT EXISTS `{database}`"))?;
            }
            // Unlike a row, a view is made once however many try.
            let [high, low] = [0, 1].map(|half| RandomState::new().hash_one(half));
            let view = format!("SELECT {VERSION} AS version, '{high:016x}{low:016x}' AS id");
            create(db, &format!("CREATE VIEW IF NOT EXISTS identity AS {view}"))?;
        }
        let id = self.id.clone().map_or_else(|| identity(db), Ok)?;
        for table in TABLES.iter().filter(|table| !self.has(table.name)) {
            create(db, &table.create(db.is_current))?;
        }
        Ok(id)
    }
}

/// Some versions refuse a statement while another client runs the same one.
fn create(db: &Connection, sql: &str) -> Result<()> {
    (1..5).fold(db.execute(sql), |outcome, attempt| {
        outcome.or_else(|_| {
            std::thread::sleep(std::time::Duration::from_millis(50 * attempt));
            db.execute(sql)
        })
    })
}

fn identity(db: &Connection) -> Result<String> {
    let sql = "SELECT toUInt32(version), id FROM identity";
    match db.quick().select(sql, |row| Ok((row.u32()?, row.string()?)))?.pop() {
        Some((VERSION, id)) => Ok(id),
        Some((version, _)) => Err(StoreError::Unreadable(format!(
            "{db} has version {version} of spanwire's schema, and this release uses version \
             {VERSION}; run a release that matches, or end the URL in another database's name"
        ))),
        None => Err(db.damaged()),
    }
}
