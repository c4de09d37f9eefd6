//! A worker's main task.

use std::{sync::Arc, time::Duration};

use crate::datagram::Station;
use tokio::{sync::mpsc, task::JoinSet};

use super::{accept::accept, spawn};
use crate::worker::{Command, Shared, Worker};

/// Makes this thread a worker, and carries out commands until told to exit.
pub async fn run_worker(index: usize, shared: Arc<Shared>, mut commands: mpsc::UnboundedReceiver<Command>) {
    let worker = Worker::enter(index, shared);
    let station = Station::start(&worker);
    let mut accepting = JoinSet::new();
    let mut tick = tokio::time::interval(Duration::from_secs(1));
    loop {
        let command = tokio::select! {
            command = commands.recv() => command,
            _ = tick.tick() => { worker.tidy(); continue }
        };
        match command {
            Some(Command::Serve(accepted)) => spawn(&worker, accepted),
            Some(Command::Listen(sockets, _done)) => {
                accepting.shutdown().await;
                for socket in sockets {
                    accepting.spawn_local(accept(worker.clone(), socket));
                }
            }
            Some(Command::Read(ports, _done)) => station.read(ports).await,
            Some(Command::AdoptFlows(ports, flows, _done)) => station.adopt(&ports, &flows),
            Some(Command::SaveFlows(saved)) => station.flows.save(|flow| _ = saved.send(flow)),
            Some(Command::Retire) => station.retire(),
            Some(Command::Drain(grace)) => worker.start_draining(grace),
            Some(Command::Exit) | None => break,
        }
    }
    Worker::leave();
}
