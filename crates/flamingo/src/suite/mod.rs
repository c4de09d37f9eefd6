//! Suites. All that can be known wrong is refused on loading, with its place, before any request is sent.

mod expect;
mod step;
pub(crate) mod template;

use std::{collections::BTreeMap, io::Read, path::Path, sync::Arc};

pub(crate) use expect::{Check, Expect, Wanted};
use phasegate_engine::config::Source;
use phasegate_module::config::{ConfigError, Spanned};
use serde::Deserialize;
use step::RequestTable;
pub(crate) use step::{Defaults, Step, Text};
use template::Variables;

use crate::{Fatal, compare::Ignore, in_file, origin::Script, view::check_field};

#[derive(Debug)]
pub(crate) struct Test {
    pub(crate) name: String,
    pub(crate) line: usize,
    pub(crate) tags: Vec<String>,
    pub(crate) ignore: Vec<Ignore>,
    /// Legacy is not asked a second time, because asking changes the answer.
    pub(crate) once: bool,
    pub(crate) steps: Vec<Step>,
    pub(crate) variables: Arc<Variables>,
}

#[derive(Deserialize)]
struct SuiteFile {
    #[serde(default)]
    variables: BTreeMap<String, Text>,
    #[serde(default)]
    tags: Vec<String>,
    #[serde(default)]
    ignore: Vec<Ignore>,
    tests: Vec<TestTable>,
}

#[derive(Deserialize)]
struct TestTable {
    name: Text,
    #[serde(default)]
    tags: Vec<String>,
    #[serde(default)]
    ignore: Vec<Ignore>,
    #[serde(default)]
    once: bool,
    request: Option<Spanned<RequestTable>>,
    origin: Option<Spanned<Script>>,
    expect: Option<Expect>,
    #[serde(default)]
    steps: Vec<Step>,
}

/// Loads suites, and remembers what they took from the environment.
pub(crate) struct Loader<'a> {
    pub(crate) defaults: &'a Defaults,
    pub(crate) overrides: &'a Variables,
    pub(crate) has_origin: bool,
    pub(crate) secrets: Vec<String>,
}

impl Loader<'_> {
    pub(crate) fn load(&mut self, path: &Path) -> Result<Vec<Test>, Fatal> {
        let source = read_source(path)?;
        let file = source.parse()?.root().read::<SuiteFile>();
        file.and_then(|file| self.tests(file, source.text())).map_err(|error| source.diagnose(&error))
    }

    fn tests(&mut self, file: SuiteFile, text: &str) -> Result<Vec<Test>, ConfigError> {
        if file.tests.is_empty() {
            return Err(ConfigError::new("this suite has no test"));
        }
        let mut variables = self.overrides.clone();
        for (name, value) in file.variables.iter().filter(|(name, _)| !self.overrides.contains_key(*name)) {
            let value = template::expand(value, |name| match name.strip_prefix("env.") {
                Some(name) => template::environment(name).inspect(|value| self.secrets.push(value.clone())),
                None => Err(ConfigError::new("a variable's value can only use ${env.NAME}")),
            })?;
            variables.insert(name.clone(), value);
        }
        let variables = Arc::new(variables);
        let line_ends: Vec<usize> = text.match_indices('\n').map(|(at, _)| at).collect();
        let test = |table: TestTable| {
            let steps = match table.request {
                Some(request) if table.steps.is_empty() => {
                    let expect = table.expect.unwrap_or_default();
                    vec![Step { request, origin: table.origin, expect, capture: BTreeMap::new() }]
                }
                None if !table.steps.is_empty() && table.origin.is_none() && table.expect.is_none() => {
                    table.steps
                }
                _ => {
                    return Err(table
                        .name
                        .error("a test has either `request`, with any `expect`, or `steps`"));
                }
            };
            self.check(&steps, &variables)?;
            Ok(Test {
                line: line_ends.partition_point(|&end| end < table.name.span().start) + 1,
                name: table.name.into_inner(),
                tags: [&file.tags[..], &table.tags].concat(),
                ignore: [&file.ignore[..], &table.ignore].concat(),
                once: table.once,
                steps,
                variables: variables.clone(),
            })
        };
        file.tests.into_iter().map(test).collect()
    }

    /// Builds each step once, with a stand-in for every value that is known only when it runs.
    fn check(&self, steps: &[Step], variables: &Variables) -> Result<(), ConfigError> {
        let mut later: Variables = [UNIQUE, EXCHANGE].map(|name| (name.into(), "1".into())).into();
        for step in steps {
            let mut fill =
                |text: &Text| template::expand(text, |name| template::find(name, &[&later, variables]));
            step.texts().try_for_each(|text| fill(text).map(drop))?;
            step.expect.checks(&mut fill)?;
            // A captured value may be a whole URL, for which no stand-in is right.
            let is_open = |text: &Text| later.keys().any(|name| text.starts_with(&format!("${{{name}}}")));
            if let Err(error) = step.request(self.defaults, &mut fill)
                && !step.texts().any(|text| is_open(text) && error.span() == Some(text.span()))
            {
                return Err(error);
            }
            if let Some(status) =
                step.expect.status.as_ref().filter(|status| !(100..600).contains(&***status))
            {
                return Err(status.error("a status is from 100 to 599"));
            }
            if let Some(messages) = step.expect.messages.as_ref().filter(|_| !step.is_websocket()) {
                return Err(
                    messages.error("only a WebSocket has messages; add `websocket = {}` to the request")
                );
            }
            if let Some(upstream) = step.expect.upstream.as_ref().filter(|_| !self.has_origin) {
                return Err(upstream
                    .error("only the built-in origin knows what was sent upstream; add --origin ADDR"));
            }
            for (name, field) in &step.capture {
                check_field(field).map_err(|error| error.at(field))?;
                later.insert(name.clone(), "1".into());
            }
        }
        Ok(())
    }
}

pub(crate) fn read_source(path: &Path) -> Result<Source, Fatal> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes));
    if read.map_err(|error| in_file(path, error))? as u64 > MAX_FILE {
        return Err(in_file(path, "this is over the limit of 64 MiB; split it"));
    }
    Source::decode(&path.display().to_string(), &bytes)
}

/// A variable that is new each time a test is played.
pub(crate) const UNIQUE: &str = "unique";
/// A variable by which a raw request can name itself to the origin.
pub(crate) const EXCHANGE: &str = "exchange";
const MAX_FILE: u64 = 64 << 20;
