//! The server's end of the control socket.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Serialize;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use crate::process::{Phase, Process, RestartOrder};
use crate::protocol::{Orders, Request, Response};
use crate::{Application, Status, wire};

/// Answers requests until this process is replaced or has stopped.
pub(crate) async fn serve<A: Application>(process: &Process<'_, A>, listener: UnixListener) {
    let mut connections = FuturesUnordered::new();
    loop {
        let phase = process.phase();
        if matches!(phase, Phase::Draining | Phase::Stopped) {
            break;
        }
        let open = phase != Phase::Switching && connections.len() < CONNECTION_LIMIT;
        tokio::select! {
            biased;
            () = process.until(|now| now != phase) => {}
            Some(()) = connections.next() => {}
            stream = accept(&listener), if open => connections.push(converse(process, stream)),
        }
    }
    drop(listener);
    let _ = timeout(IO_TIMEOUT, connections.collect::<()>()).await;
}

async fn accept(listener: &UnixListener) -> UnixStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            // Most likely out of descriptors; the client keeps its place in the queue.
            Err(_) => sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn converse<A: Application>(process: &Process<'_, A>, mut stream: UnixStream) {
    let own = rustix::process::geteuid().as_raw();
    let response = if stream.peer_cred().is_ok_and(|peer| peer.uid() == own || peer.uid() == 0) {
        match timeout(IO_TIMEOUT, wire::receive(&mut stream)).await {
            // It has waited in the queue until its sender gave up, and would now come as a surprise.
            Ok(Ok(Request::Restart { .. })) if has_hung_up(&stream) => return,
            Ok(Ok(request)) => with_signs_of_life(&mut stream, answer(process, request)).await,
            Ok(Err(error)) if error.kind() == ErrorKind::InvalidData => failed(error),
            Ok(Err(_)) => return,
            Err(_) => failed(format_args!("no request came within {IO_TIMEOUT:?}")),
        }
    } else {
        failed(format_args!("only root and uid {own} may use the control socket"))
    };
    let send = async {
        if let Err(error) = wire::send(&mut stream, &response).await
            && error.kind() == ErrorKind::InvalidData
        {
            let _ = wire::send(&mut stream, &failed(format_args!("cannot send the answer: {error}"))).await;
        }
    };
    let _ = timeout(IO_TIMEOUT, send).await;
}

fn has_hung_up(stream: &UnixStream) -> bool {
    let mut watched = [PollFd::new(stream, PollFlags::empty())];
    poll(&mut watched, Some(&Timespec::default())).is_ok() && watched[0].revents().contains(PollFlags::HUP)
}

/// Lets the client tell slow work from a hung process. The work goes on if the client leaves.
async fn with_signs_of_life(stream: &mut UnixStream, work: impl Future<Output = Response>) -> Response {
    let mut work = pin!(work);
    loop {
        if let Ok(response) = timeout(HEARTBEAT, &mut work).await {
            return response;
        }
        if !matches!(timeout(HEARTBEAT, wire::send(stream, &Response::Working)).await, Ok(Ok(()))) {
            return work.await;
        }
    }
}

async fn answer<A: Application>(process: &Process<'_, A>, request: Request) -> Response {
    let phase = process.phase();
    let stopping = process.signals.stop_asked();
    match request {
        _ if matches!(phase, Phase::Switching | Phase::Draining) => Response::Again,
        Request::Status => done(status(process)),
        Request::Progress(progress) => {
            let reopen_logs = process.generations.record(progress);
            process.fold_ended();
            done(reopen_logs.map(|reopen_logs| Orders { stop: stopping, reopen_logs }).unwrap_or_default())
        }
        Request::Stop => {
            process.signals.ask_stop();
            done(())
        }
        _ if stopping => failed("the process is stopping"),
        _ if phase != Phase::Serving => {
            Response::Busy { message: "a restart is in progress; try again when it has ended".to_owned() }
        }
        Request::Restart { binary, timeout } => restart(process, binary, timeout).await,
        Request::Command { command } => {
            let _turn = process.turn.lock().await;
            process.application.command(command).await.map_or_else(failed, |result| Response::Done { result })
        }
    }
}

fn status<A: Application>(process: &Process<'_, A>) -> Status {
    process.fold_ended();
    Status {
        pid: std::process::id(),
        generation: process.generation,
        binary: process.binary.to_string_lossy().into_owned().into(),
        restarting: process.is_restarting(),
        stopping: process.signals.stop_asked(),
        holding: process.application.report().holding,
        draining: process.generations.status(),
    }
}

async fn restart<A: Application>(
    process: &Process<'_, A>,
    binary: Option<PathBuf>,
    timeout: Option<Duration>,
) -> Response {
    let (answer, outcome) = oneshot::channel();
    process.order_restart(RestartOrder { binary, timeout, answer });
    match outcome.await {
        Ok(result) => result.map_or_else(failed, done),
        Err(_) => failed("the process is stopping"),
    }
}

fn done(result: impl Serialize) -> Response {
    serde_json::to_value(result).map_or_else(failed, |result| Response::Done { result })
}

fn failed(message: impl ToString) -> Response {
    Response::Failed { message: message.to_string() }
}

/// Further clients wait in the socket's queue.
const CONNECTION_LIMIT: usize = 256;
/// The time that a client has to send its request, and again to read the answer.
const IO_TIMEOUT: Duration = Duration::from_secs(2);
const HEARTBEAT: Duration = Duration::from_secs(1);
