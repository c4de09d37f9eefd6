//! The connection to Redis, and the words of `add.lua`.

use std::io;

use phasegate_engine::{Stored, Tally};
use redis::{AsyncConnectionConfig, aio::MultiplexedConnection};
use tokio::task::JoinSet;

use super::settings::RedisSettings;

/// A connection to Redis. Dropping it closes the socket.
pub(super) struct Store {
    connection: MultiplexedConnection,
    _driver: JoinSet<()>,
    prefix: String,
    /// This process, among the instances.
    name: String,
}

pub(super) struct Answer {
    /// Those that were heard from lately, this one included.
    pub(crate) instances: u64,
    /// One for each tally.
    pub(crate) counters: Vec<Stored>,
}

impl Store {
    pub(crate) async fn open(settings: &RedisSettings, name: u128) -> io::Result<Self> {
        let stream = settings.peer.dial().await?;
        let config = AsyncConnectionConfig::new();
        let opened = MultiplexedConnection::new_with_config(
            &settings.login,
            stream,
            config.set_response_timeout(None),
        );
        let (mut connection, driver) = opened.await.map_err(io::Error::other)?;
        let driver = JoinSet::from_iter([driver]);
        // A user who may not ask finds out from the first batch instead.
        let info = redis::cmd("INFO").arg("cluster").query_async::<String>(&mut connection).await;
        if info.is_ok_and(|info| info.contains("cluster_enabled:1")) {
            return Err(io::Error::other("Redis Cluster is not supported"));
        }
        Ok(Self {
            connection,
            _driver: driver,
            prefix: settings.prefix.clone(),
            name: format!("{name:032x}"),
        })
    }

    /// Adds `tallies` in one round trip. The script goes along each time, so a server that was restarted or
    /// replaced needs no preparing.
    pub(crate) async fn add(&mut self, tallies: &[Tally]) -> io::Result<Answer> {
        let mut command = redis::cmd("EVAL");
        let prefix = &self.prefix;
        command.arg(include_str!("add.lua")).arg(2 * tallies.len() + 1).arg(format!("{prefix}instances"));
        for Tally { zone, key, .. } in tallies {
            command.arg(format!("{prefix}{zone}:{key:032x}")).arg(format!("{prefix}slots/{zone}:{key:032x}"));
        }
        command.arg(&self.name);
        for tally in tallies {
            command.arg(tally.limit).arg(tally.length).arg(tally.waiting.len());
            command.arg(written(&tally.passed)).arg(written(&tally.known));
        }
        let (instances, counters): (u64, Vec<Vec<u64>>) =
            command.query_async(&mut self.connection).await.map_err(io::Error::other)?;
        let stored = |numbers: &Vec<u64>| {
            let (&granted, slots) = numbers.split_first()?;
            Some(Stored { granted, slots: slots.as_chunks().0.to_vec() })
        };
        let counters: Vec<_> = counters.iter().filter_map(stored).collect();
        if counters.len() != tallies.len() {
            return Err(io::Error::other("its answer does not fit the question"));
        }
        Ok(Answer { instances, counters })
    }
}

fn written(slots: &[[u64; 2]]) -> String {
    slots.iter().map(|[millis_left, count]| format!("{millis_left}:{count} ")).collect()
}
