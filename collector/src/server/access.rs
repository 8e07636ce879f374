//! Who may use the collector: whoever has its token or, if it has none, this machine's programs.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use subtle::ConstantTimeEq;

use super::HEALTH;
use super::failure::Failure;

/// A secret that clients send as `Authorization: Bearer TOKEN`. It is never printed.
#[derive(Clone)]
pub struct Token(Arc<str>);

/// Text that cannot be a token.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("a token is one word of ASCII letters, digits and signs; `openssl rand -hex 32` makes one")]
pub struct TokenError;

impl Token {
    /// The secret itself, for a client to send.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

/// Surrounding space and a byte order mark are left out, as a file may have them.
impl FromStr for Token {
    type Err = TokenError;

    fn from_str(text: &str) -> Result<Self, TokenError> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let is_word = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
        is_word.then(|| Token(text.into())).ok_or(TokenError)
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

pub(super) async fn check(
    State(token): State<Option<Token>>,
    request: Request,
    next: Next,
) -> Result<Response, Failure> {
    match token {
        // Orchestrators probe with no credentials, and learn only that the collector is up.
        Some(_) if request.uri().path() == HEALTH => {}
        Some(token) => {
            let sent = request.headers().get(header::AUTHORIZATION);
            check_token(&token, sent.and_then(|value| value.to_str().ok()))?;
        }
        None => check_local(request.headers())?,
    }
    Ok(next.run(request).await)
}

pub(super) fn check_token(token: &Token, sent: Option<&str>) -> Result<(), Failure> {
    let message = match sent.and_then(|value| value.split_once(' ')) {
        Some((scheme, sent)) if scheme.eq_ignore_ascii_case("bearer") => {
            if sent.trim().as_bytes().ct_eq(token.0.as_bytes()).into() {
                return Ok(());
            }
            "the token is not this collector's"
        }
        _ => {
            "this collector needs its token: set SPANWIRE_TOKEN, or send `Authorization: Bearer TOKEN`"
        }
    };
    Err(Failure::new(StatusCode::UNAUTHORIZED, message))
}

/// A web page can reach loopback too: openly, which shows in Origin, or by pointing its own name
/// there, which shows in Host.
fn check_local(headers: &HeaderMap) -> Result<(), Failure> {
    let text = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let host = text(header::HOST).unwrap_or_default();
    let is_this_site = |origin: &str| {
        origin.split_once("://").is_some_and(|(_, site)| site.eq_ignore_ascii_case(&host))
    };
    let message = if !is_loopback(&host) {
        format!(
            "with no token, this collector answers only to localhost, not to {host:?}; start it \
             with SPANWIRE_TOKEN to use other names"
        )
    } else if let Some(origin) = text(header::ORIGIN).filter(|origin| !is_this_site(origin)) {
        format!("pages from {origin:?} may not use this collector")
    } else {
        return Ok(());
    };
    Err(Failure::new(StatusCode::FORBIDDEN, message))
}

/// Whether `HOST` or `HOST:PORT` names this machine, whatever DNS says.
pub fn is_loopback(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host().trim_matches(['[', ']']);
    name.trim_suffix('.').eq_ignore_ascii_case("localhost")
        || name.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
}
