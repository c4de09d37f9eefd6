//! Finds the URLs that a zone's modules will fetch, so that a host can judge them at load.

use phasegate_module::{
    config::{Spanned, Url},
    host::PhaseInfo,
};

use super::Node;
use crate::Zone;

/// The values of the keys `url` and `NAME_url`, in those modules of `zone` that declare `Fetch` or `Dispatch`. `table` is what
/// the zone was compiled from.
///
/// A module can make up any URL at run time, so this only makes a refusal early. Each connection is checked too.
pub fn fetched_urls(zone: &Zone, table: Node<'_>) -> Vec<Spanned<Url>> {
    let fetches =
        |phase: &PhaseInfo| phase.outputs.iter().any(|it| it.name == "Fetch" || it.name == "Dispatch");
    let mut modules: Vec<_> =
        zone.plan.declarations().filter(|(_, phase)| fetches(phase)).map(|(module, _)| module).collect();
    modules.dedup();
    let mut urls = Vec::new();
    for config in modules.into_iter().filter_map(|module| table.child("modules")?.child(module)) {
        collect(config, &mut urls);
    }
    urls
}

fn collect(node: Node<'_>, urls: &mut Vec<Spanned<Url>>) {
    node.items().for_each(|item| collect(item, urls));
    if !node.is_table() {
        return;
    }
    for (key, value) in node.entries().into_iter().flatten() {
        if key.rsplit('_').next().is_some_and(|word| word.eq_ignore_ascii_case("url")) {
            urls.extend(value.read::<Spanned<Url>>());
        } else {
            collect(value, urls);
        }
    }
}
