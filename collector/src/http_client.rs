//! How the store and the `spanwire` command set up a blocking HTTP client.

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use reqwest::blocking::{Client, ClientBuilder};
use reqwest::{Certificate, Url};

use crate::server::is_loopback;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A client for `url` that trusts the authorities in the PEM file `ca`, or else the system's.
pub fn builder(url: &Url, ca: Option<&Path>) -> Result<ClientBuilder, String> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut client = Client::builder().connect_timeout(CONNECT_TIMEOUT);
    if let Some(file) = ca {
        let trusted =
            authorities(file).map_err(|cause| format!("cannot use {}: {cause}", file.display()));
        client = client.tls_certs_only(trusted?);
    } else if url.scheme() == "http" {
        // The system may have no authorities to load, and none is needed.
        client = client.tls_certs_only([]);
    }
    // A proxy's loopback is not this machine's.
    Ok(if is_loopback(url.authority()) { client.no_proxy() } else { client })
}

fn authorities(file: &Path) -> Result<Vec<Certificate>, Box<dyn Error>> {
    let pem = std::fs::read_to_string(file)?;
    let all = Certificate::from_pem_bundle(pem.trim_start_matches('\u{feff}').as_bytes())?;
    if all.is_empty() { Err("it has no `BEGIN CERTIFICATE` block".into()) } else { Ok(all) }
}
