//! Reads and writes single keys in etcd.

use std::{io, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::{EtcdSettings, gateway::Gateway, messages::Page};

/// The keys under a prefix, by their names without it. Each call tries one endpoint after another. Use it on one runtime.
pub struct Keys {
    settings: Arc<EtcdSettings>,
    /// The endpoint that is tried first, and the connection to it.
    current: Mutex<(usize, Option<Gateway>)>,
}

/// The keys that were written with it go when it ends.
#[derive(Clone)]
pub struct Lease(String);

impl Keys {
    pub fn new(settings: Arc<EtcdSettings>) -> Self {
        Self { settings, current: Mutex::default() }
    }

    /// The value that a quorum has.
    pub async fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        let page: Page = self.call("/v3/kv/range", json!({ "key": self.encoded(key) })).await?;
        Ok(page.kvs.into_iter().next().map(|found| found.value))
    }

    pub async fn put(&self, key: &str, value: &[u8], lease: Option<&Lease>) -> io::Result<()> {
        self.call::<Value>("/v3/kv/put", self.putting(key, value, lease)).await.map(drop)
    }

    /// Like [`Self::put`], unless the key exists. Returns whether it was written.
    pub async fn create(&self, key: &str, value: &[u8], lease: Option<&Lease>) -> io::Result<bool> {
        let transaction = json!({
            "compare": [{ "key": self.encoded(key), "target": "CREATE", "result": "EQUAL", "create_revision": 0 }],
            "success": [{ "request_put": self.putting(key, value, lease) }],
        });
        Ok(self.call::<Value>("/v3/kv/txn", transaction).await?["succeeded"] == true)
    }

    /// A lease that ends after `time`, unless it is renewed.
    pub async fn lease(&self, time: Duration) -> io::Result<Lease> {
        let granted: Value = self.call("/v3/lease/grant", json!({ "TTL": time.as_secs() })).await?;
        granted["ID"]
            .as_str()
            .map(|id| Lease(id.into()))
            .ok_or_else(|| io::Error::other("it granted no lease"))
    }

    pub async fn renew(&self, lease: &Lease) -> io::Result<()> {
        self.call::<Value>("/v3/lease/keepalive", json!({ "ID": lease.0 })).await.map(drop)
    }

    pub async fn revoke(&self, lease: &Lease) -> io::Result<()> {
        self.call::<Value>("/v3/lease/revoke", json!({ "ID": lease.0 })).await.map(drop)
    }

    async fn call<T: DeserializeOwned>(&self, path: &str, body: Value) -> io::Result<T> {
        let (endpoint, gateway) = &mut *self.current.lock().await;
        let endpoints = &self.settings.endpoints;
        let mut tries_left = endpoints.len();
        loop {
            let calling = async {
                let mut open = match gateway.take() {
                    Some(open) => open,
                    None => Gateway::open(self.settings.clone(), endpoints[*endpoint].clone()).await?,
                };
                let answer = open.call(path, &body).await?;
                *gateway = Some(open);
                Ok(answer)
            };
            let outcome: io::Result<T> = calling.await;
            tries_left -= 1;
            if outcome.is_ok() || tries_left == 0 {
                return outcome;
            }
            *endpoint = (*endpoint + 1) % endpoints.len();
        }
    }

    fn putting(&self, key: &str, value: &[u8], lease: Option<&Lease>) -> Value {
        json!({ "key": self.encoded(key), "value": BASE64_STANDARD.encode(value), "lease": lease.map_or("0", |lease| &lease.0) })
    }

    fn encoded(&self, key: &str) -> String {
        BASE64_STANDARD.encode([&self.settings.prefix, key].concat())
    }
}
