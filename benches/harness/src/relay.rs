//! What the `Relay` handler does before it returns its request, the same for every subject.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use crate::load::Client;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub enum Relay {
    /// Lets other tasks run once.
    #[default]
    Yield,
    Sleep(Duration),
    /// Makes this many calls at once to the next server, if there is one.
    Forward(usize),
}

impl Relay {
    pub async fn run(self, next: Option<impl Client>, data: Bytes) -> Result<Bytes> {
        match (self, next) {
            (Relay::Yield, _) => tokio::task::yield_now().await,
            (Relay::Sleep(time), _) => tokio::time::sleep(time).await,
            (Relay::Forward(_), None) => {}
            (Relay::Forward(1), Some(mut next)) => return next.relay(data).await,
            (Relay::Forward(copies), Some(next)) => {
                let call = |_| {
                    let (mut next, data) = (next.clone(), data.clone());
                    async move { next.relay(data).await }
                };
                let mut replies = try_join_all((0..copies).map(call)).await?;
                ensure!(replies.iter().all(|reply| *reply == data), "a reply differs");
                return replies.pop().context("no call was made");
            }
        }
        Ok(data)
    }
}
