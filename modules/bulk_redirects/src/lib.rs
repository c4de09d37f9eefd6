//! Redirects by table: a CSV file with a source, a target and perhaps a status in each row.
//!
//! ```toml
//! [[zones.shop.modules.bulk_redirects.rules]]
//! file = "redirects.csv"
//! ```
//!
//! One phase: [`Redirect`], at `answer`.

#![no_std]
#![forbid(unsafe_code)]

mod columns;
mod loops;
mod table;
mod url;

use phasegate_module::prelude::*;
use phasegate_rules::When;

use crate::table::Table;

/// One zone's tables of redirects.
pub struct BulkRedirects {
    rules: Box<[Rule]>,
}

/// The `bulk_redirects` table.
#[derive(Deserialize)]
#[doc(hidden)]
pub struct Config {
    /// The first whose file has a row for the request answers.
    #[serde(default)]
    rules: Vec<Spanned<RuleConfig>>,
}

#[derive(Deserialize)]
struct RuleConfig {
    /// By default every request is looked up.
    when: Option<Spanned<String>>,
    file: Spanned<String>,
    /// For rows without their own: 301 by default.
    status: Option<Spanned<StatusCode>>,
    /// For rows without their own: whether the request's query is added to the target. Off by default.
    #[serde(default)]
    preserve_query: bool,
    /// The titles of columns that mean nothing to a redirect.
    #[serde(default)]
    ignore_columns: Vec<String>,
}

struct Rule {
    when: When,
    table: Arc<Table>,
    marks: RuleMarks,
    status: u16,
    preserve_query: bool,
}

impl Module for BulkRedirects {
    const NAME: &str = "bulk_redirects";
    const ON_FAILURE: Fail = Fail::Closed;
    type Config = Config;
    type Phases = (Redirect,);

    fn compile(config: Config, setup: &mut Setup) -> Result<Self, ConfigError> {
        if let Some(extra) = config.rules.get(MAX_FILES) {
            return Err(extra.error(format!("a zone may have {MAX_FILES} files of redirects")));
        }
        Ok(Self {
            rules: config.rules.iter().map(|rule| Rule::compile(rule, setup)).collect::<Result<_, _>>()?,
        })
    }
}

impl Rule {
    fn compile(config: &RuleConfig, setup: &mut Setup) -> Result<Self, ConfigError> {
        let status = config.status.as_ref().map_or(Ok(301), |written| {
            columns::status(&u16::from(**written).to_string()).map_err(|why| written.error(why))
        })?;
        let file = setup.read(&config.file)?;
        file.refuse_failed_download()?;
        let recipe = format!("{:?}{}", config.ignore_columns, file.text());
        Ok(Self {
            when: When::compile::<stage::Answer>(config.when.as_ref(), setup)?,
            table: setup.shared(recipe, |_| Table::read(&file, &config.ignore_columns))?,
            marks: setup.file_marks(&file),
            status,
            preserve_query: config.preserve_query,
        })
    }

    fn answer(&self, cx: &Cx<Redirect>) -> Option<Respond> {
        let (position, rest) = self.table.find(cx.get(Host), cx.get(Path), cx.get(Query))?;
        let row = self.table.row(position);
        let query = if row.preserve_query.unwrap_or(self.preserve_query) { cx.get(Query) } else { "" };
        let rest = if row.is_prefix { url::rest_as_sent(rest, cx) } else { String::new() };
        let location = url::location(self.table.target(row), &rest, query);
        // A row without a host can name one of the zone's own in its target, which its file does not show.
        if url::leads_back(&location, cx) {
            return None;
        }
        self.marks.matched(row.line as usize, cx.get(Fields));
        Some(Respond::new(row.status.unwrap_or(self.status)).header(LOCATION, HeaderValue::escape(location)))
    }
}

/// Answers with the most specific row of the first file that has any.
#[doc(hidden)]
pub struct Redirect;

impl Phase for Redirect {
    type Module = BulkRedirects;
    type Stage = stage::Answer;
    type Inputs = (Fields, Secure, Host, Path, RawPath, Query);
    type Outputs = (Respond, Metric);
    const FILTERS: &[Filter<Self>] = &[Filter::Zone("has rules", |zone| !zone.rules.is_empty())];

    fn run(zone: &BulkRedirects, mut cx: Cx<Self>) {
        let facts = cx.get(Fields);
        let mut rules = zone.rules.iter().filter(|rule| rule.when.holds(facts));
        if let Some(response) = rules.find_map(|rule| rule.answer(&cx)) {
            cx.emit(response);
            cx.emit(Metric("redirected"));
        }
    }
}

const LOCATION: HeaderName = HeaderName::from_static("Location");
const MAX_FILES: usize = 16;
