//! Replaces a running server with a new process without refusing or dropping a connection.
//!
//! Internal to Phasegate: nothing here is promised to other crates, and any release may change it.
//!
//! This crate owns the listening sockets, the control socket, the talk with systemd, and the signals
//! SIGTERM, SIGINT, SIGHUP, SIGUSR1 and SIGCHLD. What is said over a connection is left to the
//! [`Application`]. It needs Linux 5.3, and runs on one thread of a tokio runtime with IO and time.
//!
//! ```no_run
//! use phasegate_restart::{Address, Application, Error, Generations, Listener, Options, Socket, Startup};
//!
//! async fn run<A: Application>(start: fn(Vec<Socket>, Generations) -> A) -> Result<u8, Error> {
//!     let mut options = Options::new("/run/proxy/control.sock");
//!     options.check_args = vec!["check".into()];
//!     options.run_args = vec!["run".into()];
//!     let listeners = [Listener::new("http", Address::Tcp(([127, 0, 0, 1], 8080).into()))];
//!
//!     let mut startup = Startup::new(options, &listeners).await?;
//!     // Start the workers and probe them, but accept nothing yet.
//!     let application = start(startup.take_sockets(&listeners[0]), startup.generations());
//!     let exit = startup.serve(&application).await?;
//!     drop(application);
//!     Ok(exit.code().await)
//! }
//! ```
//!
//! A command line reaches the process through a [`Client`].
//!
//! # The hand-over
//!
//! Each process is a *generation*. One is current, and any number may be draining.
//!
//! | Step | Old process | New process | Who accepts | If the new one fails |
//! |---|---|---|---|---|
//! | check | runs the new binary with `check_args` | validates, exits | old | nothing has changed |
//! | start | runs it with `run_args`, sends the sockets | [`Startup::new`] | old | it is killed |
//! | probe | waits | probes itself, calls [`Startup::serve`] | old | it is killed |
//! | state | `pause`, `export_state` | `import_state` | nobody; the kernel queues | it is killed; `accept` |
//! | switch | sends the table of draining generations | `accept` | new | it is killed; `accept` |
//! | commit | sends MAINPID, answers the caller | takes the control socket | new | it is a crash |
//! | drain | `drain`, with a `report` five times a second | keeps the last report | new | the old one drains on |
//! | end | sends its last report, exits | `generation_ended` | new | |
//!
//! One deadline covers every step before the commit, and a shorter one covers *state* and *switch*.
//!
//! Until the commit, another restart or a command is told to retry, a stop aborts the restart, and the new
//! process dies if the old one does. SIGHUP and SIGUSR1 reach whichever process is current afterwards.
//!
//! The new process's stderr is a pipe until the switch: the old process copies it to the real stderr and
//! quotes it in a failure. A duplicate of it made before then stays that pipe.
//!
//! A listener that is removed or moved loses the connections that were still queued on its old socket.
//!
//! # Supervisors
//!
//! **systemd** is the parent of the new process before it hears MAINPID, so it sees a crash at once. The unit
//! needs `Type=notify` and `NotifyAccess=all`. With `KillMode=mixed`, draining generations do not delay the
//! start that follows a crash; on a stop the current one passes the word on and waits for them.
//!
//! **Anything that watches the first pid** (a container, a shell) needs that process to live on. It becomes
//! the *anchor*: it forwards signals to the current generation, reaps every child, also any that the
//! application started, and exits with the current generation's status once none is left. If the anchor is
//! killed, the others stop. See [`Options::anchor`].

mod anchor;
mod application;
mod child;
mod client;
mod control;
mod error;
mod foreign;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod generations;
mod handover;
mod listeners;
mod output;
mod process;
mod protocol;
mod signals;
mod socket_file;
mod startup;
mod systemd;
mod takeover;
mod wire;

pub use anchor::Exit;
pub use application::{Application, Report};
pub use client::{Client, ClientError};
pub use error::Error;
pub use foreign::listening_sockets;
pub use generations::{Draining, Generations};
pub use listeners::{Address, Listener, Socket};
pub use protocol::{DrainingStatus, Restarted, Status};
pub use startup::{Options, Startup, pin};
