//! A client of a collector's `/api/v1`.

use std::fmt;
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow};
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::{StatusCode, Url};
use serde::de::DeserializeOwned;
use spanwire_collector::http_client;
use spanwire_collector::server::Token;
use spanwire_trace::{Trace, TraceId, otlp};

use crate::token;

/// The longest silence. An export with a rare filter reads much before it sends anything.
const READ_TIMEOUT: Duration = Duration::from_secs(300);

pub(crate) struct Remote {
    client: Client,
    url: Url,
    token: Option<Token>,
}

#[derive(Debug, thiserror::Error)]
#[error("{server} answered {status}: {message}")]
struct Refusal {
    server: String,
    status: StatusCode,
    message: String,
}

impl Remote {
    pub(super) fn new(
        url: &str,
        token_file: Option<&Path>,
        ca: Option<&Path>,
    ) -> anyhow::Result<Self> {
        let scheme = if url.contains("://") {
            ""
        } else if ca.is_some() {
            "https://"
        } else {
            "http://"
        };
        let parsed = Url::parse(&format!("{scheme}{}", url.trim())).ok();
        let url = (parsed.filter(|url| matches!(url.scheme(), "http" | "https")))
            .with_context(|| format!("{url:?} is not a URL such as http://localhost:4318"))?;

        let client = http_client::builder(&url, ca).map_err(anyhow::Error::msg)?;
        let client = client.timeout(READ_TIMEOUT).build().context("cannot set up HTTP")?;
        Ok(Remote { client, url, token: token::read(token_file)? })
    }

    pub(super) fn trace(&self, id: TraceId) -> anyhow::Result<Option<Trace>> {
        // A 404 from something that is no collector would not name the trace.
        let is_missing = |refusal: &Refusal| refusal.message.starts_with(&format!("trace {id}"));
        let body = match self.get(&format!("traces/{id}"), &[("raw", "true".into())]) {
            Err(error) if error.downcast_ref().is_some_and(is_missing) => return Ok(None),
            reply => reply?.bytes().map_err(|error| self.broken(error))?,
        };
        let mut spans = Vec::new();
        otlp::read_json(&body, |span| spans.push(span)).with_context(|| self.not_a_collector())?;
        Ok((!spans.is_empty()).then(|| Trace::new(spans)))
    }

    /// The reply to `GET /api/v1/{route}`.
    pub(crate) fn json<T: DeserializeOwned>(
        &self,
        route: &str,
        parameters: &[(&str, String)],
    ) -> anyhow::Result<T> {
        self.parse(self.get(route, parameters)?)
    }

    /// The reply to `PUT /api/v1/{route}`.
    pub(crate) fn put<T: DeserializeOwned>(&self, route: &str, json: Vec<u8>) -> anyhow::Result<T> {
        let request = self.client.put(self.url_of(route, &[]));
        self.parse(self.send(request.header("content-type", "application/json").body(json))?)
    }

    fn parse<T: DeserializeOwned>(&self, reply: Response) -> anyhow::Result<T> {
        let body = reply.bytes().map_err(|error| self.broken(error))?;
        serde_json::from_slice(&body).with_context(|| self.not_a_collector())
    }

    /// Passes a reply on as it arrives. The inner result is that of writing.
    pub(super) fn copy(
        &self,
        route: &str,
        parameters: &[(&str, String)],
        out: &mut dyn Write,
    ) -> anyhow::Result<io::Result<()>> {
        let (mut reply, mut buffer) = (self.get(route, parameters)?, vec![0; 64 << 10]);
        loop {
            let len = reply.read(&mut buffer).map_err(|error| self.broken(error))?;
            let written = out.write_all(&buffer[..len]);
            if len == 0 || written.is_err() {
                return Ok(written);
            }
        }
    }

    fn get(&self, route: &str, parameters: &[(&str, String)]) -> anyhow::Result<Response> {
        self.send(self.client.get(self.url_of(route, parameters)))
    }

    fn url_of(&self, route: &str, parameters: &[(&str, String)]) -> Url {
        let mut url = self.url.clone();
        url.set_path(&format!("{}/api/v1/{route}", self.url.path().trim_end_matches('/')));
        url.query_pairs_mut().extend_pairs(parameters);
        url
    }

    fn send(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        let request = self.token.iter().fold(request, |it, token| it.bearer_auth(token.expose()));
        let reply = request.send().map_err(|error| {
            let cause = anyhow!(error).root_cause().to_string();
            anyhow!("cannot reach {self}: {cause}; is `spanwire serve` running there?")
        })?;
        let status = reply.status();
        if status.is_success() {
            return Ok(reply);
        }
        let body: serde_json::Value =
            serde_json::from_reader(reply.take(1 << 16)).unwrap_or_default();
        let message = body["message"].as_str().unwrap_or("is it a spanwire collector?").into();
        Err(Refusal { server: self.to_string(), status, message }.into())
    }

    fn broken(&self, error: impl Into<anyhow::Error>) -> anyhow::Error {
        anyhow!("the reply from {self} broke off: {}", error.into().root_cause())
    }

    fn not_a_collector(&self) -> String {
        format!("{self} does not answer as a spanwire collector does")
    }
}

/// Without any password that the URL holds.
impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let origin = self.url.origin().ascii_serialization();
        write!(f, "{origin}{}", self.url.path().trim_end_matches('/'))
    }
}
