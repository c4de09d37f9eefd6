//! `phasegate explain`: one request's way through a config, for a URL or a capture.

mod args;
mod render;
mod suite;

use std::{io::Read, path::Path, sync::Arc};

pub(super) use args::ExplainArgs;
use phasegate_config::ConfigSource;
use phasegate_engine::{Registry, config::Source};
use phasegate_explain::{Capture, Offline};
pub(super) use render::printable;
use serde_json::json;

use super::{Failure, complain, print};

pub(super) fn run(args: &ExplainArgs, registry: Arc<Registry>) -> Result<u8, Failure> {
    let mut offline = Offline::load(registry, ConfigSource::File(args.file.path.clone()))?;
    offline.shares = offline.stored_shares().map_err(Failure::unable)?;
    for error in &offline.summary.zone_errors {
        complain(
            "warning",
            format_args!("{error}\na running proxy may still serve this zone's last good config"),
        );
    }
    if let Some((place, inputs)) = args.connection()? {
        let (told, servers) =
            offline.explain_connection(place, &inputs, &args.assumptions()).map_err(Failure::unable)?;
        print(if args.json { format!("{:#}\n", json!(told)) } else { render::explanation(&told, servers) })?;
        return Ok(0);
    }
    let requests = match &args.capture {
        None => vec![(args.inputs(offline.only_host())?, None)],
        Some(path) => {
            let amended = |capture: Capture| Ok((args.amend(capture.inputs.clone())?, Some(capture)));
            read_captures(path)?.into_iter().map(amended).collect::<Result<_, Failure>>()?
        }
    };

    let assumed = args.assumptions();
    let mut code = 0;
    for (at, (inputs, capture)) in requests.iter().enumerate() {
        let mut explanation = offline.explain(inputs, &assumed);
        let replay =
            capture.as_ref().map(|capture| (capture, capture.differences(inputs, &explanation.outcome)));
        let differs = replay.as_ref().is_some_and(|(_, lines)| lines.iter().any(|lines| !lines.is_empty()));
        code |= u8::from(differs);
        if !args.show_secrets {
            explanation.redact(inputs, offline.last());
        }
        if args.json {
            let mut told = json!(explanation);
            if let Some((capture, [live, replayed])) = &replay {
                told["replay"] = json!({
                    "is_same": !differs, "only_live": live, "only_replayed": replayed, "redacted": capture.redacted,
                });
            }
            print(format!("{told:#}\n"))?;
        } else {
            let gap = if at == 0 { "" } else { "\n" };
            let verdict = replay.map(|(capture, lines)| render::replay(capture, &lines)).unwrap_or_default();
            print(format!("{gap}{}{verdict}", render::explanation(&explanation, offline.last_servers())))?;
        }
        if let Some(path) = &args.save_test {
            match suite::test(
                &mut offline,
                inputs,
                capture.as_ref().map_or(&explanation.outcome, |it| &it.outcome),
            ) {
                Ok(test) => suite::append(path, &test)?,
                Err(why) => {
                    complain("error", format_args!("no test was saved: {why}"));
                    code = 1;
                }
            }
        }
    }
    Ok(code)
}

fn read_captures(path: &Path) -> Result<Vec<Capture>, Failure> {
    const LIMIT: u64 = 64 << 20;
    let source = if path == Path::new("-") {
        let mut bytes = Vec::new();
        if std::io::stdin().take(LIMIT + 1).read_to_end(&mut bytes).map_err(Failure::unable)? as u64 > LIMIT {
            return Err(Failure::unable("standard input is over the limit of 64 MiB"));
        }
        Source::decode("standard input", &bytes)
    } else {
        phasegate_config_reader::read_source(path)
    };
    let source = source.map_err(Failure::unable)?;
    match Capture::read_all(source.text()) {
        Ok(captures) if captures.is_empty() => {
            Err(Failure::unable(format!("{} has no capture", source.name())))
        }
        read => read.map_err(|why| Failure::unable(format!("{}: {why}", source.name()))),
    }
}
