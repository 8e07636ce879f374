//! A shard's URL: `http[s]://[USER@]HOST:PORT[/DATABASE]`.

use std::fmt;

use percent_encoding::percent_decode_str;
use reqwest::Url;

use crate::repository::{Result, StoreError};

const EXAMPLE: &str = "http://spanwire@clickhouse:8123/spanwire";

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Address {
    /// With no user and no path.
    pub(super) server: Url,
    pub(super) user: String,
    /// Safe to write into SQL.
    pub(super) database: String,
}

impl Address {
    /// No error repeats the text, in which a password may be misplaced.
    pub(super) fn parse(text: &str) -> Result<Address> {
        let wrong = |why: &str| StoreError::Invalid(format!("a ClickHouse URL {why}"));
        let url = Url::parse(text.trim()).ok();
        let mut server = (url.filter(|url| matches!(url.scheme(), "http" | "https")))
            .ok_or_else(|| wrong(&format!("is that of its HTTP interface, such as {EXAMPLE}")))?;
        if server.password().is_some() || server.query().is_some() || server.fragment().is_some() {
            return Err(wrong(
                "has no password and no parameters, since any user can read a command line; set \
                 SPANWIRE_CLICKHOUSE_PASSWORD or give --clickhouse-password-file",
            ));
        }
        let or =
            |text: &str, default: &str| String::from(if text.is_empty() { default } else { text });
        let database = or(server.path().trim_matches('/'), "spanwire");
        if !database.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)) {
            return Err(wrong("ends in a database's name, of letters, digits, `_` and `-`"));
        }
        let user = or(&percent_decode_str(server.username()).decode_utf8_lossy(), "default");
        server.set_path("/");
        _ = server.set_username("");
        Ok(Address { server, user, database })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.server, self.database)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_names_a_user_and_a_database_or_gets_the_defaults() {
        let parts = |text| Address::parse(text).map(|it| (it.to_string(), it.user)).unwrap();
        assert_eq!(parts(" http://db:8123 "), ("http://db:8123/spanwire".into(), "default".into()));
        assert_eq!(parts("https://a%40b@[::1]/t-1/"), ("https://[::1]/t-1".into(), "a@b".into()));
    }

    #[test]
    fn a_bad_url_is_refused_and_not_repeated() {
        for (text, cause) in [
            ("", "HTTP interface"),
            ("db:8123", "HTTP interface"),
            ("clickhouse://me:secret@db:9000", "HTTP interface"),
            ("http://me:secret/x@db", "HTTP interface"),
            ("http://me:secret@db", "no password"),
            ("http://me:12#secret@db", "no password"),
            ("http://db/?password=secret", "no password"),
            ("http://me:12/secret@db", "database's name"),
            ("http://db/a`secret", "database's name"),
        ] {
            let error = Address::parse(text).unwrap_err().to_string();
            assert!(error.contains(cause) && !error.contains("secret"), "{text}: {error}");
        }
    }
}
