//! The exporter's TLS settings. They are built whole, because installing a default provider would
//! take that choice from the program.

use std::fmt::Display;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use super::config::{Config, ConfigError, Setting};

pub(super) fn client_config(config: &Config) -> Result<ClientConfig, ConfigError> {
    let mut roots = RootCertStore::empty();
    if let Some(file) = &config.certificate {
        for certificate in certificates(file)? {
            roots.add(certificate).map_err(|error| unusable(file, error))?;
        }
    } else if config.url.scheme() == "https" {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        if roots.is_empty() {
            let advice = "install them, or name a file in OTEL_EXPORTER_OTLP_CERTIFICATE";
            return Err(ConfigError(format!("this system has no root certificates; {advice}")));
        }
    }
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange; a program may install one"
    )]
    let ring = || Arc::new(rustls::crypto::ring::default_provider());
    let provider = CryptoProvider::get_default().cloned().unwrap_or_else(ring);
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| ConfigError(format!("cannot set up TLS: {error}")))?
        .with_root_certificates(roots);
    let Some((certificate, key_file)) = &config.identity else {
        return Ok(builder.with_no_client_auth());
    };
    let key = PrivateKeyDer::from_pem_slice(&read(key_file)?);
    // The parser's own errors may quote a line of the key.
    let key = key.map_err(|_| unusable(key_file, "it has no sound, unencrypted private key"))?;
    let built = builder.with_client_auth_cert(certificates(certificate)?, key);
    built.map_err(|error| unusable(key_file, error))
}

fn certificates(file: &Setting) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
    match CertificateDer::pem_slice_iter(&read(file)?).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(unusable(file, pem::Error::NoItemsFound)),
        found => found.map_err(|error| unusable(file, error)),
    }
}

fn read(file: &Setting) -> Result<Vec<u8>, ConfigError> {
    let bytes = std::fs::read(&file.value).map_err(|error| unusable(file, error))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

fn unusable(file: &Setting, cause: impl Display) -> ConfigError {
    ConfigError(format!("cannot use the PEM file {} that {} names: {cause}", file.value, file.name))
}
