//! One `run` or `compare`, from its arguments to its exit code.

use std::{
    cell::RefCell,
    process::ExitCode,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use phasegate_recordings::Options;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{sync::mpsc, task::JoinSet};

use crate::{
    Fatal,
    args::{self, Common, Mode, Pair},
    client::{Client, Limits, Target},
    fallback::{self, Admin},
    finding::Side,
    folder::Folder,
    inputs::{self, Reading, Unit},
    judge::Judge,
    origin::Origin,
    play::{Player, Stage},
    progress::Progress,
    recheck,
    report::{Outputs, Report, Reproducer, Results, Secrets},
    suite::{Defaults, Loader},
    tally::Tally,
};

/// Under [`Mode::Run`], the target is `pair.new`.
pub(crate) async fn run(mode: Mode, pair: Pair, mut common: Common) -> Result<ExitCode, Fatal> {
    let outputs = Outputs::create(&common)?;
    let mut folder = Folder::among(&common.inputs)?;
    common.tls.ca = common.tls.ca.or(folder.settings.ca.take());
    let host = common.host.clone().or(folder.settings.host.take()).unwrap_or("localhost".into());
    let host = args::host(&host).map_err(|error| Fatal::new(format!("{host:?}: {error}")))?;
    let defaults = Defaults { host, protocol: common.protocol };
    let origin = common.origin.or(folder.settings.origin);

    let overrides = common.variables.iter().cloned().collect();
    let mut loader = Loader {
        defaults: &defaults,
        overrides: &overrides,
        has_origin: origin.is_some(),
        secrets: Vec::new(),
    };
    let units: Arc<[Unit]> = inputs::units(&common.inputs, &common.tags, &mut loader)?.into();
    let secrets = Secrets::new(common.show_secrets, loader.secrets);
    allow_descriptors(common.concurrency)?;

    let origin = origin.map(Origin::start).transpose()?;
    folder.variables.extend(origin.as_ref().map(|origin| ("origin".into(), origin.address.to_string())));
    let stage = Rc::new(Stage { origin, defaults, body_limit: limits(&common).body });
    // The folder's admin port is that of the folder's new.
    let admin = match pair.new_admin {
        None if pair.new.is_none() => folder.new_admin()?,
        admin => admin,
    };
    let (legacy, side) = match mode {
        Mode::Compare => {
            (Some(player(Side::Legacy, pair.legacy, &mut folder, &common, &stage).await?), Side::New)
        }
        Mode::Run => (None, Side::Target),
    };
    let new = player(side, pair.new, &mut folder, &common, &stage).await?;
    let admin = match admin {
        Some(admin) => {
            let limits = Limits { body: 64 << 20, ..limits(&common) };
            Some(Admin::watch(Client::reach(&admin, &common.tls, limits).await?).await?)
        }
        None => None,
    };

    let ignore = [pair.ignore, std::mem::take(&mut folder.settings.ignore)].concat();
    let reproducer = Reproducer { files: common.tls.clone() };
    let tally = RefCell::new(Tally::new(&ignore, units.len())?);
    let judge =
        Rc::new(Judge { legacy, new, ignore, secrets, reproducer, tally, coverage: RefCell::default() });
    let started = Instant::now();
    let mut reading = play_all(&judge, &units, &common).await?;
    let elapsed = started.elapsed();

    let mut gaps = std::mem::take(&mut reading.gaps);
    gaps.extend(judge.coverage.borrow().gaps(&units));
    // The built-in origin may stand in for both, to try suites out before there is a proxy.
    let is_origin = stage.origin.as_ref().is_some_and(|origin| origin.address == judge.new.client.address);
    if judge.legacy.as_ref().is_some_and(|legacy| legacy.client.address == judge.new.client.address)
        && !is_origin
    {
        gaps.push("legacy and new are the same server, so this run shows only its noise".into());
    }
    let fallback = match admin {
        Some(admin) => {
            let answers = judge.new.figures.borrow().statuses.values().sum();
            Some(admin.fallback(answers, &mut gaps).await)
        }
        None if mode == Mode::Compare => {
            let answered = judge.new.figures.borrow().authority.clone();
            match answered {
                Some(authority) => Some(fallback::uncounted(&judge.new.client, &authority, &mut gaps).await),
                None => None,
            }
        }
        None => None,
    };
    recheck::settle_all(&judge, &units, common.concurrency as usize).await?;

    let mut tally = judge.tally.borrow_mut();
    let (causes, counts) = (tally.take_causes(), std::mem::take(&mut tally.counts));
    let report = Report::new(Results {
        mode,
        players: judge.players().collect(),
        units: &units,
        counts,
        causes,
        noise: &tally.noise,
        ignored: &tally.ignored,
        secrets: &judge.secrets,
        reading,
        fallback,
        gaps,
        elapsed,
    });
    outputs.write(&report)?;
    Ok(report.verdict.exit_code())
}

async fn player(
    side: Side,
    given: Option<Target>,
    folder: &mut Folder,
    common: &Common,
    stage: &Rc<Stage>,
) -> Result<Player, Fatal> {
    let missing =
        || Fatal::new(format!("give --{} URL, or a folder whose flamingo.toml names it", side.name()));
    let target = match given {
        Some(target) => target,
        None => folder.target(side).await?.ok_or_else(missing)?,
    };
    let client = Client::reach(&target, &common.tls, limits(common)).await;
    let client = client.map_err(|error| Fatal::new(format!("{}: {error}", side.name())))?;
    Ok(Player { side, client, stage: stage.clone(), figures: RefCell::default() })
}

async fn play_all(judge: &Rc<Judge>, units: &Arc<[Unit]>, common: &Common) -> Result<Reading, Fatal> {
    let mut options = Options::default();
    options.unsafe_methods = common.unsafe_methods;
    options.credentials = common.send_credentials;
    let (sender, mut cases) = mpsc::channel(256);
    let (to_feed, defaults) = (units.clone(), judge.new.stage.defaults.clone());
    let feeding = tokio::task::spawn_blocking(move || inputs::feed(&to_feed, &defaults, options, &sender));

    let mut progress =
        Progress::new(units.iter().all(|unit| unit.test.is_some()).then_some(units.len() as u64));
    let (mut playing, mut done) = (JoinSet::new(), 0);
    let broken = |error: tokio::task::JoinError| Fatal::new(error.to_string());
    loop {
        tokio::select! {
            Some(case) = cases.recv(), if playing.len() < common.concurrency as usize => {
                playing.spawn_local(judge.clone().try_case(case));
            }
            Some(outcome) = playing.join_next() => {
                outcome.map_err(broken)??;
                done += 1;
                progress.show(done);
            }
            else => return feeding.await.map_err(broken)?,
        }
    }
}

fn limits(common: &Common) -> Limits {
    Limits {
        timeout: common.timeout.0,
        body: common.max_body.0.min(1 << 30) as usize,
        idle_connections: common.concurrency as usize,
        interval: common.rate.map(|rate| Duration::from_secs(1) / rate.get()),
    }
}

/// A case holds one connection at a time, and leaves one idle at each target; the origin accepts theirs.
fn allow_descriptors(concurrency: u32) -> Result<(), Fatal> {
    let (needed, limit) = (u64::from(concurrency) * 3 + 64, getrlimit(Resource::Nofile));
    let most = limit.maximum.unwrap_or(u64::MAX);
    if most < needed {
        return Err(Fatal::new(format!(
            "--concurrency {concurrency} needs {needed} open files, and the limit is {most}"
        )));
    }
    let wanted = (needed * 2).min(most);
    if limit.current.is_some_and(|current| current < wanted) {
        _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit });
    }
    Ok(())
}
