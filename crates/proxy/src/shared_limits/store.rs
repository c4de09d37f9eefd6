use std::{io, time::Duration};

use phasegate_engine::Tally;
use phasegate_module::effect::Counted;
use redis::{AsyncConnectionConfig, aio::MultiplexedConnection};
use tokio::task::JoinSet;

use crate::config::RedisSettings;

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
    pub(super) instances: u64,
    /// One for each tally.
    pub(super) totals: Vec<Counted>,
}

impl Store {
    pub(super) async fn open(settings: &RedisSettings, name: u128) -> io::Result<Self> {
        let (stream, config) = (settings.peer.dial().await?, AsyncConnectionConfig::new());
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
    pub(super) async fn add(&mut self, tallies: &[Tally]) -> io::Result<Answer> {
        let (mut command, prefix) = (redis::cmd("EVAL"), &self.prefix);
        command.arg(include_str!("add.lua")).arg(tallies.len() + 1).arg(format!("{prefix}instances"));
        for Tally { zone, key, .. } in tallies {
            command.arg(format!("{prefix}{zone}:{key:032x}"));
        }
        command.arg(&self.name);
        for tally in tallies {
            command.arg(tally.add).arg(tally.at_least).arg(tally.millis_left);
        }
        let numbers: Vec<u64> = command.query_async(&mut self.connection).await.map_err(io::Error::other)?;
        let Some((&instances, totals)) =
            numbers.split_first().filter(|(_, rest)| rest.len() == 2 * tallies.len())
        else {
            return Err(io::Error::other("its answer does not fit the question"));
        };
        let total = |&[count, millis]: &[u64; 2]| Counted::new(count, Duration::from_millis(millis));
        Ok(Answer { instances, totals: totals.as_chunks().0.iter().map(total).collect() })
    }
}
