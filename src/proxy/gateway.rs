//! One configuration, made ready to serve.

use std::sync::Arc;

use crate::admission::WaitingRoom;
use crate::config::{self, HeaderStyles};
use crate::policy::Policy;
use crate::upstream::{Client, Upstream};

/// What all workers share. A reload makes a new one; requests under way keep the old.
pub(crate) struct Gateway {
    pub(crate) server: config::Server,
    pub(crate) policy: Policy,
    pub(crate) upstreams: Vec<Arc<Upstream>>,
    pub(crate) header_styles: HeaderStyles,
    pub(crate) waiting_room: Arc<WaitingRoom>,
}

/// A gateway as one worker has it, with that worker's connections to the upstreams.
pub(crate) struct Site {
    pub(crate) gateway: Arc<Gateway>,
    pub(crate) clients: Vec<Client>,
}

impl Site {
    pub(crate) fn new(gateway: Arc<Gateway>, old: Option<&Self>) -> Self {
        let client = |upstream: &Arc<Upstream>| {
            let mut client = Client::new(upstream.clone());
            let mut earlier = old.iter().flat_map(|old| &old.clients);
            if let Some(same) =
                earlier.find(|old| old.upstream.settings.name == upstream.settings.name)
            {
                client.inherit(same);
            }
            client
        };
        Self { clients: gateway.upstreams.iter().map(client).collect(), gateway }
    }
}
