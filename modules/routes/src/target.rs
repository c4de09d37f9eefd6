//! The routes that may give their upstream another target than the request's. The zone's protection judges that too.

use phasegate_module::{path, prelude::*};

use crate::{Destination, Routes, RuleConfig};

/// How a route finds its target.
pub(crate) enum Target {
    /// `try_files`, in this folder.
    Files(UpstreamName, Box<[Candidate]>),
    /// `strip_prefix`, without its closing slash.
    Stripped(UpstreamName, Box<str>),
}

/// One entry of `try_files`, as it stands in a URL.
pub(crate) struct Candidate {
    start: String,
    /// Set if the request's path follows the start, to what follows that.
    end: Option<String>,
}

impl Target {
    /// `None` if the route leaves the target alone.
    pub(crate) fn compile(
        config: &RuleConfig,
        upstream: &Spanned<String>,
        is_internal: bool,
        setup: &mut Setup,
    ) -> Result<Option<Self>, ConfigError> {
        Ok(Some(match (&config.try_files, &config.strip_prefix) {
            (None, None) => return Ok(None),
            (Some(_), Some(prefix)) => {
                return Err(prefix.error(r#"give "try_files" or "strip_prefix", not both"#));
            }
            (Some(files), None) if !(1..=MAX_FILES).contains(&files.len()) => {
                return Err(files.error(format_args!("list from 1 to {MAX_FILES} paths")));
            }
            (Some(files), None) => Self::Files(
                setup.folder(upstream)?,
                files.iter().map(Candidate::parse).collect::<Result<_, _>>()?,
            ),
            (None, Some(prefix)) if !is_internal => {
                return Err(prefix.error(
                    "this needs internal = true; to change a client's path, use the rewrites module",
                ));
            }
            (None, Some(prefix)) if !prefix.starts_with('/') => {
                return Err(prefix.error(r#"write a path's start, such as "/protected/""#));
            }
            (None, Some(prefix)) => {
                Self::Stripped(setup.upstream(upstream)?, escape(prefix.trim_end_matches('/')).into())
            }
        }))
    }
}

impl Candidate {
    fn parse(written: &Spanned<String>) -> Result<Self, ConfigError> {
        let (start, end) =
            written.split_once(PATH).map_or((&***written, None), |(start, end)| (start, Some(end)));
        let mut own_text = end.into_iter().chain([start]);
        let is_strange =
            |text: &str| text.contains(['$', '?', '{']) || text.split('/').any(|segment| segment == "..");
        if !(written.starts_with('/') || written.starts_with(PATH)) || own_text.any(is_strange) {
            return Err(written.error(
                r#"write a path in the folder, with {{path}} for the request's, such as "{{path}}.html"; a request without a file goes on to the next route"#,
            ));
        }
        let start = if end.is_some() { start.trim_end_matches('/') } else { start };
        Ok(Self { start: escape(start), end: end.map(escape) })
    }

    fn path(&self, request: &str) -> String {
        let start = &self.start;
        match &self.end {
            None => start.clone(),
            Some(end) if end.starts_with('/') => format!("{start}{}{end}", request.trim_end_matches('/')),
            Some(end) => format!("{start}{request}{end}"),
        }
    }
}

fn escape(text: &str) -> String {
    let mut escaped = String::new();
    path::encode(text, &mut escaped);
    escaped
}

/// Redirects the request internally, if the first route that applies has a [`Target`].
#[doc(hidden)]
pub struct ChooseTarget;

/// A candidate, by its position and its rule's.
#[derive(Clone, Copy, Default)]
#[doc(hidden)]
pub struct Place {
    rule: usize,
    candidate: usize,
}

impl Phase for ChooseTarget {
    type Module = Routes;
    type Stage = stage::Route;
    type Inputs = (Fields, IsInternal, Method, RawPath, phasegate_module::input::Target);
    type Outputs = (FindFile, InternalRedirect);
    const FILTERS: &[Filter<Self>] = &[Filter::Zone("tries files or strips a prefix", |zone| {
        zone.rules.iter().any(|rule| matches!(rule.to, Destination::Target(_)))
    })];

    fn run(zone: &Routes, cx: Cx<Self>) {
        search(zone, cx, Place::default());
    }
}

impl Resume<FindFile> for ChooseTarget {
    /// Where the search stands, and what it has asked for.
    type Carry = (Place, UpstreamName, String);

    fn resume(zone: &Routes, cx: Cx<Self>, (place, folder, path): Self::Carry, file: Option<Bytes>) {
        match file {
            Some(_) => redirect(cx, folder, &path),
            None => search(zone, cx, Place { candidate: place.candidate + 1, ..place }),
        }
    }
}

fn search(zone: &Routes, cx: Cx<ChooseTarget>, from: Place) {
    let facts = cx.get(Fields);
    for position in zone.conditions.matches_from(from.rule, facts) {
        let rule = &zone.rules[position];
        let Destination::Target(target) = &rule.to else { return };
        match target {
            _ if rule.is_internal && !cx.get(IsInternal) => return,
            Target::Stripped(upstream, prefix) => {
                let rest = cx.get(RawPath).strip_prefix(&**prefix).filter(|rest| rest.starts_with('/'));
                return rest.map_or((), |rest| redirect(cx, upstream.clone(), rest));
            }
            // A file could only refuse it, and the application may have a use for it.
            Target::Files(..) if !matches!(cx.get(Method), "GET" | "HEAD") => {}
            Target::Files(folder, candidates) => {
                let place = if position == from.rule { from } else { Place { rule: position, candidate: 0 } };
                if let Some(candidate) = candidates.get(place.candidate) {
                    let path = candidate.path(cx.get(RawPath));
                    return cx
                        .ask(FindFile::new(folder.clone(), path.clone()), (place, folder.clone(), path));
                }
            }
        }
    }
}

/// The request keeps its query.
fn redirect(mut cx: Cx<ChooseTarget>, upstream: UpstreamName, path: &str) {
    let query = &cx.get(phasegate_module::input::Target)[cx.get(RawPath).len()..];
    cx.emit(InternalRedirect::to([path, query].concat()).at(upstream));
}

const PATH: &str = "{{path}}";
const MAX_FILES: usize = 8;
