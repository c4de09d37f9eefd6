//! What a host leads to.

use std::sync::Arc;

use phasegate_engine::Zone;
use phasegate_module::Text;

use crate::settings::ClientCa;

/// What a host leads to.
#[derive(Clone)]
pub enum Site {
    Serving {
        zone: Arc<Zone>,
        client_ca: Option<Arc<ClientCa>>,
    },
    /// It takes connections and no requests.
    Tcp(Arc<Zone>),
    /// The named zone's file is wrong and never was right. Its hosts must not fall to another zone.
    Broken(Text),
}

impl Site {
    pub fn zone(&self) -> Option<&Zone> {
        match self {
            Self::Serving { zone, .. } => Some(zone),
            Self::Tcp(_) | Self::Broken(_) => None,
        }
    }

    pub fn name(&self) -> &Text {
        match self {
            Self::Serving { zone, .. } | Self::Tcp(zone) => &zone.name,
            Self::Broken(name) => name,
        }
    }
}
