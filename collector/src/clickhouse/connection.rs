//! One database on one server, over ClickHouse's HTTP interface.

use std::error::Error;
use std::fmt;
use std::time::Duration;

use reqwest::blocking::Client;
use reqwest::redirect::Policy;

use super::ClickHouseOptions;
use super::address::Address;
use crate::codec::{Damaged, Decoded};
use crate::http_client;
use crate::repository::{Result, StoreError};

/// How long a query that reads spans may take,
const PATIENCE: Duration = Duration::from_secs(120);
/// and one that a healthy server answers at once.
const SHORT_PATIENCE: Duration = Duration::from_secs(20);
/// Under the shortest time for which ClickHouse keeps an idle connection by default.
const KEEP_IDLE: Duration = Duration::from_secs(2);
const MAX_MESSAGE: usize = 500;
/// From this major version on, a server gets the current table clauses and settings.
const CURRENT: u32 = 24;

const SETTINGS: &[(&str, &str)] = &[
    ("default_format", "RowBinary"),
    // Or a query that fails half way would have a status of 200.
    ("wait_end_of_query", "1"),
    ("max_query_size", "33554432"),
    ("max_ast_elements", "1000000"),
    ("max_expanded_ast_elements", "5000000"),
    ("join_use_nulls", "0"),
];
/// What the store relies on, whatever the user's profile says.
const CURRENT_SETTINGS: &[(&str, &str)] = &[
    ("async_insert", "0"),
    ("optimize_on_insert", "0"),
    ("use_query_cache", "0"),
    ("do_not_merge_across_partitions_select_final", "0"),
    ("max_partitions_per_insert_block", "0"),
    ("cancel_http_readonly_queries_on_client_close", "1"),
];

#[derive(Clone)]
pub(super) struct Connection {
    client: Client,
    pub(super) address: Address,
    password: String,
    pub(super) is_current: bool,
    /// Whether tables' names are looked up in the store's database, which must then exist.
    in_database: bool,
    patience: Duration,
    query_id: Option<String>,
}

impl Connection {
    /// Checks that a ClickHouse answers there, and accepts the user.
    pub(super) fn open(address: Address, options: &ClickHouseOptions) -> Result<Self> {
        let client = http_client::builder(&address.server, options.ca.as_deref())
            .map_err(StoreError::Invalid)?
            .pool_idle_timeout(KEEP_IDLE)
            .redirect(Policy::none())
            .build()
            .map_err(|error| {
                StoreError::Invalid(format!("cannot set up HTTP: {}", cause(&error)))
            })?;
        let mut db = Connection {
            client,
            address,
            password: options.password.clone().unwrap_or_default(),
            is_current: false,
            in_database: true,
            patience: PATIENCE,
            query_id: None,
        };
        let version = db.on_server().post(None, b"SELECT version()".into())?;
        let major = version.get(1..).and_then(|text| str::from_utf8(text).ok()?.split_once('.'));
        let major = major.and_then(|(major, _)| major.parse::<u32>().ok());
        db.is_current = major.ok_or_else(|| db.not_clickhouse(""))? >= CURRENT;
        Ok(db)
    }

    /// For queries that a healthy server answers at once.
    pub(super) fn quick(&self) -> Connection {
        Connection { patience: SHORT_PATIENCE, ..self.clone() }
    }

    /// For those that also need no database.
    pub(super) fn on_server(&self) -> Connection {
        Connection { in_database: false, ..self.quick() }
    }

    /// For a query that fails at once while any collector runs one for the same `job`.
    pub(super) fn exclusive(&self, job: &str) -> Connection {
        Connection { query_id: Some(format!("{}-{job}", self.address.database)), ..self.clone() }
    }

    pub(super) fn execute(&self, sql: &str) -> Result<()> {
        self.post(None, sql.into()).map(drop)
    }

    /// Reads each row of the result with `row`.
    pub(super) fn select<T>(
        &self,
        sql: &str,
        mut row: impl FnMut(&mut &[u8]) -> Decoded<T>,
    ) -> Result<Vec<T>> {
        let reply = self.post(None, sql.into())?;
        let (mut input, mut rows) = (&*reply, Vec::new());
        while !input.is_empty() {
            rows.push(row(&mut input).map_err(|Damaged| self.damaged())?);
        }
        Ok(rows)
    }

    /// Returns once the table has the rows, which are in RowBinary.
    pub(super) fn insert(&self, table: &str, rows: Vec<u8>) -> Result<()> {
        self.insert_as("RowBinary", table, rows)
    }

    pub(super) fn insert_as(&self, format: &str, table: &str, rows: Vec<u8>) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        self.quick().post(Some(&format!("INSERT INTO {table} FORMAT {format}")), rows).map(drop)
    }

    pub(super) fn damaged(&self) -> StoreError {
        StoreError::Unreadable(format!("{self} has rows that are not as spanwire writes them"))
    }

    /// No failure is `Invalid`: the sender of a write would then drop its spans.
    fn post(&self, insert: Option<&str>, body: Vec<u8>) -> Result<Vec<u8>> {
        let mut url = self.address.server.clone();
        url.query_pairs_mut()
            .extend_pairs(SETTINGS)
            .extend_pairs(if self.is_current { CURRENT_SETTINGS } else { &[] })
            .extend_pairs(self.in_database.then_some(("database", &self.address.database)))
            .extend_pairs(self.query_id.iter().map(|id| ("query_id", id)))
            .extend_pairs(insert.map(|sql| ("query", sql)));
        let request = self.client.post(url).timeout(self.patience).body(body);
        let reply = request.basic_auth(&self.address.user, Some(&self.password)).send();
        let reply = reply.and_then(|reply| Ok((reply.status(), reply.bytes()?)));
        let (status, body) = reply.map_err(|error| {
            StoreError::Unavailable(match error.is_timeout() && !error.is_connect() {
                true => format!("{self} gave no answer in {} s", self.patience.as_secs()),
                false => format!("cannot reach {self}: {}", cause(&error)),
            })
        })?;
        if status.is_success() {
            return Ok(body.into());
        }
        let message = String::from_utf8_lossy(&body[..body.len().min(MAX_MESSAGE)]);
        let message = message.lines().next().unwrap_or_default().replace(char::is_control, " ");
        let code = message.strip_prefix("Code: ").and_then(|rest| rest.split(['.', ',']).next());
        Err(match code {
            Some("192" | "193" | "194" | "516") => StoreError::Unavailable(format!(
                "{self} refused the user {:?}: {}",
                self.address.user,
                match self.password.is_empty() {
                    true => "it is unknown, or needs a password",
                    false => "it is unknown, or the password is wrong",
                }
            )),
            Some(_) => StoreError::Unavailable(format!("{self} failed: {message}")),
            None => self.not_clickhouse(&format!(" (it said {status})")),
        })
    }

    fn not_clickhouse(&self, detail: &str) -> StoreError {
        StoreError::Unavailable(format!(
            "{} does not answer as ClickHouse's HTTP interface does{detail}; that is usually on \
             port 8123, or 8443 for https",
            self.address.server
        ))
    }
}

impl fmt::Display for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ClickHouse at {}", self.address)
    }
}

fn cause(error: &reqwest::Error) -> String {
    let chain = std::iter::successors(Some(error as &dyn Error), |&error| error.source());
    chain.last().map_or_default(ToString::to_string)
}
