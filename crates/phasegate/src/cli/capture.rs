//! `phasegate capture`: sets a trap in the running process, and prints what it catches.

use std::time::{Duration, Instant};

use clap::Args;
use phasegate_config::control_path;
use phasegate_module::config::TimeSpan;
use phasegate_proxy::CaptureCommand;
use phasegate_restart::{Client, ClientError};
use phasegate_server::ControlCommand;
use serde_json::{Value, json};

use super::{Failure, args::ConfigFile, complain, count, print};

#[derive(Args)]
#[command(after_help = "Each capture is a line of JSON on stdout, with its credentials redacted.\n\
                        Exit codes: 0 something was captured; 1 nothing was; 2 the command could not run.")]
pub(super) struct CaptureArgs {
    #[command(flatten)]
    file: ConfigFile,
    /// Which requests, in the language of `when`, such as 'http.response.code ge 500'
    expression: String,
    /// How many requests
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=100))]
    count: u8,
    /// How long to wait for them
    #[arg(long, value_name = "DURATION", default_value = "60s")]
    timeout: TimeSpan,
}

pub(super) fn run(args: CaptureArgs) -> Result<u8, Failure> {
    let client = Client::new(control_path(&args.file.path)?);
    let ask = |step| {
        client.command(json!(ControlCommand::Capture(step))).map_err(|error| match error {
            ClientError::Failed(why) => Failure::unable(why),
            error => Failure::unable(error),
        })
    };
    let trap = ask(CaptureCommand::Set { expression: args.expression, count: args.count.into() })?;
    let trap = trap.as_u64().ok_or_else(|| Failure::unable("the running process gave no trap"))?;
    let wanted = u64::from(args.count);
    let timeout = args.timeout.0;
    complain("info", format_args!("waiting up to {timeout:?} for {}", count(wanted, "request")));

    let started = Instant::now();
    let mut caught = 0;
    while caught < wanted {
        match ask(CaptureCommand::Collect { trap })? {
            Value::Null if started.elapsed() >= timeout => break,
            Value::Null => std::thread::sleep(Duration::from_millis(50)),
            capture => {
                print(format!("{capture}\n"))?;
                caught += 1;
            }
        }
    }
    // If this fails, the trap goes away by itself.
    _ = ask(CaptureCommand::Remove { trap });
    if caught == 0 {
        return Err(Failure::wrong(format!("no request matched within {timeout:?}")));
    } else if caught < wanted {
        complain("warning", format_args!("only {caught} of {wanted} came within {timeout:?}"));
    }
    Ok(0)
}
