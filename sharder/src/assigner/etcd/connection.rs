//! Posts JSON to one member of etcd after another, with a user's token if there is a user.

use std::error::Error;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, iter};

use reqwest::header::AUTHORIZATION;
use reqwest::{Client, Url, redirect};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use serde_json::{Value, json};

use super::EtcdError;
use crate::lock;

const PASSWORD_VARIABLE: &str = "SPANWIRE_ETCD_PASSWORD";
/// etcd checks a password with bcrypt, which is slow on purpose.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct Connection {
    client: Client,
    /// A URL's user is kept apart, or it would be sent as HTTP's basic authentication.
    members: Vec<(Url, String)>,
    current: AtomicUsize,
    pub(super) password: Option<String>,
    token: Mutex<Option<String>>,
}

enum Fault {
    /// The member said why.
    Refused(String),
    Other(String),
}

impl Connection {
    pub(super) fn new(urls: &str) -> Result<Self, EtcdError> {
        let password = std::env::var(PASSWORD_VARIABLE).ok();
        Ok(Connection {
            client: client(&[], None)?,
            members: urls.trim_end_matches(',').split(',').map(member).collect::<Result<_, _>>()?,
            current: AtomicUsize::new(0),
            password: password.map(|it| it.trim_end_matches(['\r', '\n']).into()),
            token: Mutex::new(None),
        })
    }

    pub(super) fn secure(
        &mut self,
        authorities: &[u8],
        identity: Option<(&[u8], &[u8])>,
    ) -> Result<(), EtcdError> {
        if CertificateDer::pem_slice_iter(authorities).next().is_none() {
            return Err(EtcdError("its authorities hold no certificate in PEM".into()));
        }
        self.client = client(authorities, identity)?;
        Ok(())
    }

    /// After a failure, the next call goes to the next member.
    pub(super) async fn post(
        &self,
        path: &str,
        body: Value,
        timeout: Duration,
    ) -> Result<Value, EtcdError> {
        let current = self.current.load(Relaxed);
        let (url, user) = &self.members[current % self.members.len()];
        let reply = async {
            let known = lock(&self.token).clone();
            if known.is_some() || user.is_empty() {
                match self.send(url, path, &body, known.as_deref(), timeout).await {
                    // It has expired, or predates a restart or a change of roles.
                    Err(Fault::Refused(why)) if !user.is_empty() && is_about_token(&why) => {}
                    reply => return reply,
                }
            }
            let token = self.log_in(url, user).await?;
            self.send(url, path, &body, Some(&token), timeout).await
        };
        reply.await.map_err(|(Fault::Refused(cause) | Fault::Other(cause))| {
            self.current.store(current + 1, Relaxed);
            EtcdError(format!("{}: {cause}{}", url.origin().ascii_serialization(), advice(&cause)))
        })
    }

    async fn log_in(&self, url: &Url, user: &str) -> Result<String, Fault> {
        let unset = || Fault::Other(format!("its URL has a user; set {PASSWORD_VARIABLE}"));
        let body = json!({ "name": user, "password": self.password.as_ref().ok_or_else(unset)? });
        let reply = self.send(url, "auth/authenticate", &body, None, LOGIN_TIMEOUT).await;
        if matches!(&reply, Err(Fault::Refused(why)) if why.contains("authentication failed")) {
            // Trying a wrong password at every poll would keep one of etcd's cores busy.
            tokio::time::sleep(LOGIN_TIMEOUT).await;
        }
        let reply = reply?;
        let token = reply["token"].as_str().ok_or(Fault::Other("it gave no token".into()))?;
        Ok(lock(&self.token).insert(token.into()).clone())
    }

    async fn send(
        &self,
        member: &Url,
        path: &str,
        body: &Value,
        token: Option<&str>,
        timeout: Duration,
    ) -> Result<Value, Fault> {
        let mut url = member.clone();
        url.set_path(&format!("{}/v3/{path}", url.path().trim_end_matches('/')));
        let mut request = self.client.post(url).timeout(timeout).body(body.to_string());
        if let Some(token) = token {
            request = request.header(AUTHORIZATION, token);
        }
        let response = request.send().await?;
        let (status, bytes) = (response.status(), response.bytes().await?);
        let reply: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        // A stream, as of renewals, has its error inside a reply of status 200.
        match reply["message"].as_str().or(reply["error"]["message"].as_str()) {
            Some(why) => Err(Fault::Refused(why.into())),
            None if status.is_success() && reply.is_object() => Ok(reply),
            None => {
                let text = String::from_utf8_lossy(&bytes[..bytes.len().min(200)]);
                Err(Fault::Other(format!("it answered {status}: {}", text.trim())))
            }
        }
    }
}

/// Leaves out the password and the token.
impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.members.iter().map(|(url, _)| url.as_str())).finish()
    }
}

impl From<reqwest::Error> for Fault {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let causes = iter::successors(Some(&error as &dyn Error), |&it| it.source());
        Fault::Other(causes.last().map_or_default(ToString::to_string))
    }
}

/// A member's URL, and the user in it.
fn member(text: &str) -> Result<(Url, String), EtcdError> {
    let url = Url::parse(text.trim()).ok().filter(|it| matches!(it.scheme(), "http" | "https"));
    // What comes before an `@` may be a password.
    let shown = text.rsplit('@').next().unwrap_or_default();
    let mut url =
        url.ok_or_else(|| EtcdError(format!("{shown:?} is not a URL such as http://etcd:2379")))?;
    if url.password().is_some() {
        let problem = format!("others can see a password in a URL; put it in {PASSWORD_VARIABLE}");
        return Err(EtcdError(problem));
    }
    let user = url.username().to_owned();
    if user.contains('%') {
        return Err(EtcdError("choose a user whose name needs no escapes in a URL".into()));
    }
    let _ = url.set_username("");
    Ok((url, user))
}

fn is_about_token(why: &str) -> bool {
    ["invalid auth token", "auth store is old", "user name is empty"]
        .iter()
        .any(|it| why.contains(it))
}

fn advice(cause: &str) -> &'static str {
    if cause.contains("user name is empty") {
        "; name a user, as in http://spanwire@etcd:2379"
    } else if cause.contains("database space exceeded") {
        "; compact it, and start it with --auto-compaction-retention"
    } else {
        ""
    }
}

fn client(authorities: &[u8], identity: Option<(&[u8], &[u8])>) -> Result<Client, EtcdError> {
    let build = || -> Result<Client, Box<dyn Error>> {
        let mut roots = RootCertStore::empty();
        for authority in CertificateDer::pem_slice_iter(authorities) {
            roots.add(authority?)?;
        }
        let tls = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let tls = match identity {
            None => tls.with_no_client_auth(),
            Some((chain, key)) => {
                let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>()?;
                // The parser's own errors may quote a line of the key.
                let key =
                    PrivateKeyDer::from_pem_slice(key).or(Err("the key's PEM is malformed"))?;
                tls.with_client_auth_cert(chain, key)?
            }
        };
        // A redirect would take the password along.
        let client =
            Client::builder().tls_backend_preconfigured(tls).redirect(redirect::Policy::none());
        Ok(client.no_proxy().build()?)
    };
    build().map_err(|error| EtcdError(format!("bad certificates or key: {error}")))
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange; a program may install one")]
fn provider() -> Arc<CryptoProvider> {
    let ring = || Arc::new(rustls::crypto::ring::default_provider());
    CryptoProvider::get_default().cloned().unwrap_or_else(ring)
}
