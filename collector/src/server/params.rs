//! A request's query parameters, and the trace ID in its path.

use std::fmt::Display;
use std::str::FromStr;

use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;

use super::failure::Failure;

/// The parameters that are yet to be read. One with no value counts as not given.
pub(super) struct Params(Vec<(String, String)>);

/// The variable part of a route's path.
pub(super) struct Segment<T>(pub(super) T);

impl Params {
    pub(super) fn text(&mut self, name: &str) -> Option<String> {
        self.all(name).pop()
    }

    /// The values of a parameter that may repeat.
    pub(super) fn all(&mut self, name: &str) -> Vec<String> {
        self.0.extract_if(.., |(key, _)| key == name).map(|(_, value)| value).collect()
    }

    pub(super) fn parse<T: FromStr<Err: Display>>(
        &mut self,
        name: &str,
    ) -> Result<Option<T>, Failure> {
        self.parse_with(name, str::parse)
    }

    pub(super) fn parse_with<T, E: Display>(
        &mut self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Failure> {
        Ok(self.parse_all(name, parse)?.pop())
    }

    pub(super) fn parse_all<T, E: Display>(
        &mut self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Vec<T>, Failure> {
        let parse = |text: &String| {
            parse(text.trim())
                .map_err(|why| Failure::invalid(format!("`{name}` cannot be {text:?}: {why}")))
        };
        self.all(name).iter().map(parse).collect()
    }

    /// False unless it is given, in any of the spellings that Jaeger takes.
    pub(super) fn flag(&mut self, name: &str) -> Result<bool, Failure> {
        let flag = self.parse_with(name, |text| match &*text.to_ascii_lowercase() {
            "true" | "t" | "1" => Ok(true),
            "false" | "f" | "0" => Ok(false),
            _ => Err("expected true or false"),
        });
        Ok(flag?.unwrap_or(false))
    }

    /// Renames the parameters, for an API that has several spellings of each.
    pub(super) fn rename(&mut self, rename: impl Fn(&str) -> String) {
        self.0.iter_mut().for_each(|(key, _)| *key = rename(key));
    }

    /// Refuses what was not read: a misspelt `filter` must not select everything.
    pub(super) fn finish(self) -> Result<(), Failure> {
        let Some((key, _)) = self.0.first() else { return Ok(()) };
        Err(Failure::invalid(format!("this route has no parameter {key:?}")))
    }
}

impl<S: Sync> FromRequestParts<S> for Params {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let pairs = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        Ok(Params(pairs.into_owned().filter(|(_, value)| !value.is_empty()).collect()))
    }
}

impl<S: Send + Sync, T: FromStr<Err: Display>> FromRequestParts<S> for Segment<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        let text = Path::<String>::from_request_parts(parts, state).await;
        text.map_err(Failure::invalid)?.parse().map(Segment).map_err(Failure::invalid)
    }
}
