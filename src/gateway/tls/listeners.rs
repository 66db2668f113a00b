//! What each listener of one configuration asks of its clients.

use super::client_auth::{Proof, Validity};
use super::server::Acceptor;
use crate::config;
use crate::limit::Key;
use crate::policy::ClientCert;

/// By each listener's id, with its acceptor if it asks for certificates. Empty if none does.
#[derive(Default)]
pub(crate) struct ListenerRules(Vec<(Key, Option<Acceptor>)>);

/// Where a connection came in, and with what.
pub(crate) struct Opening {
    pub(crate) listener: Key,
    pub(crate) proof: Proof,
}

impl ListenerRules {
    pub(crate) fn new(listeners: &[config::Listener], acceptors: &[Option<Acceptor>]) -> Self {
        let all = listeners.iter().zip(acceptors).map(|(listener, acceptor)| {
            (listener.id, acceptor.clone().filter(|_| listener.client_auth.is_some()))
        });
        let any_asks = listeners.iter().any(|listener| listener.client_auth.is_some());
        Self(all.filter(|_| any_asks).collect())
    }

    /// Whether a connection, which may be older than this configuration, would be let in now.
    pub(crate) fn validity(&self, opening: &Opening, cert: Option<&ClientCert>) -> Validity {
        match self.0.iter().find(|(id, _)| *id == opening.listener) {
            Some((_, Some(acceptor))) => acceptor.validity(&opening.proof, cert),
            // Its listener is gone, maybe to leave only those that ask.
            None if !self.0.is_empty() => Validity::Void,
            _ => opening.proof.validity(None, cert),
        }
    }

    pub(crate) fn acceptors(&self) -> Vec<Acceptor> {
        self.0.iter().filter_map(|(_, acceptor)| acceptor.clone()).collect()
    }
}
