//! The upstreams for the origins that modules have chosen with `UseOrigin`.

use std::{cell::RefCell, sync::Arc, time::Duration};

use foldhash::HashMap;
use phasegate_config::Settings;
use phasegate_engine::chosen_origin;
use phasegate_module::Text;
use phasegate_net::uptime;
use phasegate_upstream::Upstream;

/// One worker's, kept so that their addresses and their health outlast a request. Zones share none, since each has its own grants.
#[derive(Default)]
pub struct Origins(RefCell<HashMap<(Text, Text), Kept>>);

struct Kept {
    upstream: Arc<Upstream>,
    used_at: Duration,
}

impl Origins {
    /// The upstream that a run of `zone` calls `name`, if that is a chosen origin.
    pub fn get(&self, zone: &Text, name: &Text, settings: &Settings) -> Option<Arc<Upstream>> {
        let key = (zone.clone(), name.clone());
        let mut all = self.0.borrow_mut();
        if let Some(kept) = all.get_mut(&key) {
            kept.used_at = uptime();
            return Some(kept.upstream.clone());
        }
        let upstream = Arc::new(settings.chosen_origin(name, chosen_origin(name)?).ok()?);
        if all.len() < MAX_KEPT {
            all.insert(key, Kept { upstream: upstream.clone(), used_at: uptime() });
        }
        Some(upstream)
    }

    pub fn sweep(&self) {
        let now = uptime();
        self.0.borrow_mut().retain(|_, kept| now < kept.used_at + KEPT_FOR);
    }
}

const MAX_KEPT: usize = 10_000;
const KEPT_FOR: Duration = Duration::from_secs(60);
