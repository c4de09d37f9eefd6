use foldhash::{HashMap, HashSet};
use phasegate_module::{
    Text,
    config::{ConfigError, Spanned},
};

use super::Node;

/// Which zones may name which upstream: the `zones` key of each `[upstreams.NAME]` that has one.
#[derive(Debug, Default)]
pub struct UpstreamZones(HashMap<Text, HashSet<Text>>);

impl UpstreamZones {
    /// Reads the lists. `root` is the top table of the main file.
    pub fn read(root: Node<'_>) -> Result<Self, ConfigError> {
        let mut lists = HashMap::default();
        for (upstream, table) in root.child("upstreams").map(Node::entries).transpose()?.into_iter().flatten()
        {
            let Some(list) = table.child("zones") else { continue };
            let zones: Vec<Spanned<Text>> = list.read()?;
            if let Some(pattern) = zones.iter().find(|zone| zone.contains('*')) {
                return Err(
                    pattern.error("* is no wildcard here; list each zone, or leave the key out for all")
                );
            }
            lists.insert(Text::from(*upstream), zones.into_iter().map(Spanned::into_inner).collect());
        }
        Ok(Self(lists))
    }

    /// Whether `zone` may name `upstream`.
    pub fn allows(&self, upstream: &str, zone: &str) -> bool {
        self.0.get(upstream).is_none_or(|zones| zones.contains(zone))
    }
}
