//! The `Call` effect: questions that the binary's own tower services answer.

use std::{pin::Pin, time::Duration};

use foldhash::HashMap;
use phasegate_module::{
    effect::{Failed, OwnEffect},
    host::{Called, Reply},
};
use phasegate_telemetry::log;
use tokio::task::JoinSet;
use tower::{BoxError, Service, ServiceExt};

/// The services, by the names of their effects.
#[derive(Default)]
pub struct OwnEffects {
    services: HashMap<&'static str, Erased>,
    given_twice: Option<&'static str>,
}

/// From a question in JSON to its reply.
struct Erased {
    call: Box<dyn Fn(Called) -> Answering + Send + Sync>,
    deadline: Duration,
}

type Answering = Pin<Box<dyn Future<Output = Result<Vec<u8>, BoxError>>>>;

impl OwnEffects {
    pub fn add<E: OwnEffect, S>(&mut self, service: S, deadline: Duration)
    where
        S: Service<E, Response = E::Reply, Error: Into<BoxError>> + Clone + Send + Sync + 'static,
    {
        let call = move |called: Called| -> Answering {
            let service = service.clone();
            Box::pin(async move {
                let reply =
                    service.oneshot(serde_json::from_slice(&called.json)?).await.map_err(Into::into)?;
                Ok(serde_json::to_vec(&reply)?)
            })
        };
        if self.services.insert(E::NAME, Erased { call: Box::new(call), deadline }).is_some() {
            self.given_twice = Some(E::NAME);
        }
    }

    /// `calls` are the effects that modules ask for, each after its module.
    pub fn check(&self, mut calls: impl Iterator<Item = (&'static str, &'static str)>) -> Result<(), String> {
        if let Some(effect) = self.given_twice {
            return Err(format!("two services are given for the effect {effect:?}"));
        }
        calls.find(|(_, effect)| !self.services.contains_key(effect)).map_or(Ok(()), |(module, effect)| {
            Err(format!("the module {module:?} calls the effect {effect:?}, which has no service; add one with `Phasegate::effect`"))
        })
    }

    pub async fn perform(&self, zone: &str, called: Called) -> Reply {
        let name = called.name;
        let Some(service) = self.services.get(name) else { return Reply::Failed(Failed::Refused) };
        // In a task of its own, a panic costs only this effect. Dropping the set ends the task.
        let mut task = JoinSet::new();
        task.spawn_local((service.call)(called));
        let (failed, why) = match tokio::time::timeout(service.deadline, task.join_next()).await {
            Ok(Some(Ok(Ok(json)))) if json.len() <= MAX_REPLY => return Reply::Called(json.into()),
            Ok(Some(Ok(Ok(_)))) => (Failed::TooLarge, "its reply is over 16 MiB".into()),
            Ok(Some(Ok(Err(error)))) => (Failed::Unreachable, error.to_string()),
            Ok(_) => (Failed::Unreachable, format!("it panicked{}", log::take_panic_place())),
            Err(_) => (Failed::TimedOut, format!("no reply within {:?}", service.deadline)),
        };
        log::warn(format_args!("zone {zone:?}: the effect {name} failed: {why}"));
        Reply::Failed(failed)
    }
}

const MAX_REPLY: usize = 16 << 20;
