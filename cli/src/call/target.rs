//! The server to call: its address, how to connect, and what goes with every call.

use std::time::Duration;

use spanwire::{Call, Channel, ChannelBuilder};

use crate::tls::TlsOptions;

#[derive(Debug, clap::Args)]
pub(super) struct Target {
    /// The server: HOST:PORT or unix:PATH, after grpc:// or grpcs:// if it speaks gRPC
    #[arg(value_name = "ADDR")]
    pub(super) address: String,
    /// Send this metadata. May be repeated
    #[arg(short = 'H', long, value_name = "KEY: VALUE", value_parser = parse_metadata)]
    metadata: Vec<(String, String)>,
    /// Give up after this long, such as 500ms or 2m [default: 30s, and no limit for a stream]
    #[arg(short, long, value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    /// The largest reply to accept [default: 8 MiB]
    #[arg(long, value_name = "BYTES")]
    max_message_size: Option<usize>,
    #[command(flatten)]
    tls: TlsOptions,
}

impl Target {
    pub(super) fn channel(&self) -> anyhow::Result<ChannelBuilder> {
        let mut channel = Channel::builder(&self.address);
        if let Some(bytes) = self.max_message_size {
            channel = channel.max_message_size(bytes);
        }
        if let Some(tls) = self.tls.client()? {
            channel = channel.tls(tls);
        }
        Ok(channel)
    }

    /// `call` with the metadata and the timeout.
    pub(super) fn prepare<T>(&self, call: Call<T>) -> Call<T> {
        let call =
            self.metadata.iter().fold(call, |call, (key, value)| call.metadata(key, &**value));
        self.timeout.into_iter().fold(call, Call::timeout)
    }
}

fn parse_metadata(entry: &str) -> Result<(String, String), &'static str> {
    let (key, value) = entry.split_once([':', '=']).ok_or("expected `KEY: VALUE`")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}
