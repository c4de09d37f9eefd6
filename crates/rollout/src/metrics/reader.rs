//! Fetches metrics from an instance or from Prometheus.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use ureq::{
    Agent,
    tls::{Certificate, PemItem, RootCerts, TlsConfig},
};

use super::{BUCKETS, CPU, FALLBACKS, MEMORY, REQUESTS, Reading, SECONDS, SHADOW, Series, text};
use crate::plan::{Bounds, FiguresFrom, Plan, read_file};

/// Asks only the addresses that the plan names: it follows no redirect, and uses no proxy.
pub(crate) struct Reader<'a> {
    plan: &'a Plan,
    agent: Agent,
}

/// A reading, with the moment at which the instance gave it.
pub(crate) struct Taken {
    pub(crate) reading: Reading,
    pub(crate) at: Instant,
    /// Prometheus's own time of it, which tells a new scrape from the same one again.
    pub(crate) scrape: Option<String>,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(plan: &'a Plan) -> Result<Self, String> {
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
            .root_certs(RootCerts::new_with_certs(&roots(plan)?));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(None)
            .max_redirects(0)
            .max_idle_connections(0)
            .http_status_as_error(false)
            .timeout_global(Some(TIMEOUT));
        Ok(Self { plan, agent: config.build().into() })
    }

    /// Reads several instances at nearly the same moment.
    pub(crate) fn read_all(&self, names: &[&str], bounds: &Bounds) -> Vec<Result<Taken, String>> {
        let read_batch = |names: &[&str]| {
            std::thread::scope(|scope| {
                let threads =
                    Vec::from_iter(names.iter().map(|name| scope.spawn(|| self.read(name, bounds))));
                Vec::from_iter(
                    threads.into_iter().map(|it| it.join().unwrap_or(Err("a reader panicked".into()))),
                )
            })
        };
        names.chunks(AT_ONCE).flat_map(read_batch).collect()
    }

    fn read(&self, name: &str, bounds: &Bounds) -> Result<Taken, String> {
        let taken = match &self.plan.instances[name].figures {
            FiguresFrom::Url(url) => self.scrape(url, bounds),
            FiguresFrom::Prometheus(labels) => {
                self.ask(labels, bounds).map_err(|why| format!("Prometheus: {why}"))
            }
        };
        taken.map_err(|why| format!("cannot read the metrics of {name}: {why}"))
    }

    fn scrape(&self, url: &str, bounds: &Bounds) -> Result<Taken, String> {
        let at = Instant::now();
        let series = text::parse(&body(self.agent.get(url).call())?)?;
        Ok(Taken { reading: Reading::of(&series, bounds), at, scrape: None })
    }

    /// Takes the raw values of the latest scrape. `rate()` would blend in figures from before the change.
    fn ask(&self, labels: &BTreeMap<String, String>, bounds: &Bounds) -> Result<Taken, String> {
        // JSON's strings are PromQL's too.
        let labels =
            Vec::from_iter(labels.iter().map(|(name, value)| format!("{name}={}", json!(value)))).join(",");
        let asked = Instant::now();
        let found = self.query(&format!("timestamp({CPU}{{{labels}}})"), None)?;
        let [latest] = &found[..] else {
            return Err(format!("{} series match {CPU}{{{labels}}}, and exactly one must", found.len()));
        };
        let scrape = latest["value"][1].as_str().unwrap_or_default();
        let age = latest["value"][0].as_f64().zip(scrape.parse::<f64>().ok()).map(|(now, then)| now - then);
        let age = age.and_then(|age| Duration::try_from_secs_f64(age.max(0.0)).ok());
        let at = age.and_then(|age| asked.checked_sub(age)).ok_or("its answer has no usable time")?;

        let mut names = vec![REQUESTS, BUCKETS, SECONDS, FALLBACKS, SHADOW, CPU, MEMORY];
        names.extend(bounds.counters().map(|selector| &*selector.metric));
        let found = self.query(&format!(r#"{{__name__=~"{}",{labels}}}"#, names.join("|")), Some(scrape))?;
        let series: Option<Vec<_>> = found.iter().map(series).collect();
        let reading = Reading::of(&series.ok_or("a series in its answer is unreadable")?, bounds);
        Ok(Taken { reading, at, scrape: Some(scrape.into()) })
    }

    fn query(&self, query: &str, time: Option<&str>) -> Result<Vec<Value>, String> {
        let prometheus = self.plan.prometheus.as_ref().ok_or("the plan names none")?;
        let mut request = self.agent.get(format!("{}/api/v1/query", prometheus.url)).query("query", query);
        if let Some(time) = time {
            request = request.query("time", time);
        }
        if let Some(path) = &prometheus.token_file {
            let token =
                read_file(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
            let (token, ..) = encoding_rs::UTF_8.decode(&token);
            request = request.header("authorization", format!("Bearer {}", token.trim()));
        }
        let answer: Value = serde_json::from_str(&body(request.call())?).unwrap_or_default();
        answer["data"]["result"].as_array().cloned().ok_or_else(|| "the answer is not that of its API".into())
    }
}

fn series(found: &Value) -> Option<Series> {
    let mut labels: BTreeMap<String, String> = serde_json::from_value(found["metric"].clone()).ok()?;
    Some(Series {
        name: labels.remove("__name__")?,
        labels,
        value: found["value"][1].as_str()?.parse().ok()?,
    })
}

fn body(response: Result<ureq::http::Response<ureq::Body>, ureq::Error>) -> Result<String, String> {
    let mut response = response.map_err(|error| error.to_string())?;
    if response.status() != 200 {
        return Err(format!("the answer is {}", response.status()));
    }
    response.body_mut().with_config().limit(MAX_BODY).read_to_string().map_err(|error| error.to_string())
}

fn roots(plan: &Plan) -> Result<Vec<Certificate<'static>>, String> {
    let Some(path) = &plan.ca else {
        let urls = plan.instances.values().filter_map(|instance| match &instance.figures {
            FiguresFrom::Url(url) => Some(url),
            FiguresFrom::Prometheus(_) => plan.prometheus.as_ref().map(|it| &it.url),
        });
        let has_tls = urls.map(|url| url.to_ascii_lowercase()).any(|url| url.starts_with("https:"));
        let system = if has_tls { rustls_native_certs::load_native_certs().certs } else { Vec::new() };
        return Ok(system.iter().map(|der| Certificate::from_der(der).to_owned()).collect());
    };
    let pem = read_file(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    let certificates = Vec::from_iter(ureq::tls::parse_pem(&pem).filter_map(|item| match item {
        Ok(PemItem::Certificate(certificate)) => Some(certificate),
        _ => None,
    }));
    if certificates.is_empty() {
        return Err(format!("{} holds no PEM certificate", path.display()));
    }
    Ok(certificates)
}

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BODY: u64 = 32 << 20;
const AT_ONCE: usize = 32;
