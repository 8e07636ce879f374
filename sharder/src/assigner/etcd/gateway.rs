//! The calls to etcd, through its JSON gateway, where bytes are base64 and 64-bit numbers strings.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::EtcdError;
use super::connection::Connection;

/// Short enough to try another member within one lease.
const TIMEOUT: Duration = Duration::from_millis(700);

#[derive(Debug)]
pub(super) struct Gateway(pub(super) Connection);

/// A lease's ID, as etcd writes it.
#[derive(Debug)]
pub(super) struct Lease(String);

impl Gateway {
    /// The values of the keys that start with `prefix`, which is ASCII.
    pub(super) async fn values(&self, prefix: &str) -> Result<Vec<Vec<u8>>, EtcdError> {
        let end = [prefix.as_bytes(), &[0xff]].concat();
        let range = json!({ "key": encode(prefix), "range_end": encode(end) });
        let reply = self.0.post("kv/range", range, TIMEOUT * 10).await?;
        let pairs = reply["kvs"].as_array().into_iter().flatten();
        Ok(pairs.filter_map(|pair| STANDARD.decode(pair["value"].as_str()?).ok()).collect())
    }

    pub(super) async fn exists(&self, key: &str) -> Result<bool, EtcdError> {
        Ok(self.0.post("kv/range", json!({ "key": encode(key) }), TIMEOUT).await?["kvs"].is_array())
    }

    /// A lease, and the time that etcd has given it, which may be more than was asked.
    pub(super) async fn grant(&self, seconds: u64) -> Result<(Lease, Duration), EtcdError> {
        let reply = self.0.post("lease/grant", json!({ "TTL": seconds }), TIMEOUT).await?;
        let lease = reply["ID"].as_str().map(|id| Lease(id.into())).zip(time_to_live(&reply));
        lease.ok_or_else(|| EtcdError("it granted no lease".into()))
    }

    /// The lease's new time, or `None` if it has expired.
    pub(super) async fn renew(&self, lease: &Lease) -> Result<Option<Duration>, EtcdError> {
        let reply = self.0.post("lease/keepalive", json!({ "ID": lease.0 }), TIMEOUT).await?;
        let result = reply.get("result").ok_or_else(|| EtcdError(format!("it said {reply}")))?;
        Ok(time_to_live(result))
    }

    pub(super) async fn revoke(&self, lease: &Lease) -> Result<(), EtcdError> {
        self.0.post("lease/revoke", json!({ "ID": lease.0 }), TIMEOUT).await.map(drop)
    }

    /// Makes `key` under the lease, and returns whether it was free.
    pub(super) async fn claim(&self, key: &str, lease: &Lease) -> Result<bool, EtcdError> {
        let free = json!({ "key": encode(key), "target": "CREATE", "create_revision": "0" });
        self.put_if(free, json!({ "key": encode(key), "lease": lease.0 })).await
    }

    /// Stores a value, unless `claimed` is no longer under the lease.
    pub(super) async fn store(
        &self,
        key: &str,
        value: &[u8],
        claimed: &str,
        lease: &Lease,
    ) -> Result<bool, EtcdError> {
        let held = json!({ "key": encode(claimed), "target": "LEASE", "lease": lease.0 });
        self.put_if(held, json!({ "key": encode(key), "value": encode(value) })).await
    }

    async fn put_if(&self, condition: Value, put: Value) -> Result<bool, EtcdError> {
        let transaction = json!({ "compare": [condition], "success": [{ "request_put": put }] });
        Ok(self.0.post("kv/txn", transaction, TIMEOUT * 2).await?["succeeded"] == true)
    }
}

fn time_to_live(reply: &Value) -> Option<Duration> {
    let seconds: u32 = reply["TTL"].as_str()?.parse().ok()?;
    (seconds > 0).then(|| Duration::from_secs(seconds.into()))
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    STANDARD.encode(bytes)
}
