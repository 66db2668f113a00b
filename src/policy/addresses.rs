//! Sets of networks.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};
use prefix_trie::joint::JointPrefixSet;

#[derive(Clone, Default)]
pub(crate) struct AddressSet {
    networks: JointPrefixSet<IpNet>,
    is_filled: bool,
}

impl AddressSet {
    pub(crate) fn insert(&mut self, network: IpNet) {
        self.networks.insert(network.trunc());
        self.is_filled = true;
    }

    pub(crate) fn is_empty(&self) -> bool {
        !self.is_filled
    }

    pub(crate) fn contains(&self, address: IpAddr) -> bool {
        self.is_filled && self.networks.get_spm(&IpNet::from(address)).is_some()
    }

    pub(crate) fn has_everyone(&self) -> bool {
        self.networks.iter().any(|network| network.prefix_len() == 0)
    }
}

/// A network, or one address.
pub(crate) fn parse_network(text: &str) -> Option<IpNet> {
    let network = text.parse().or_else(|_| text.parse().map(|one: IpAddr| one.into())).ok()?;
    // Clients' addresses are compared in their IPv4 form, where they have one.
    let IpNet::V6(v6) = network else { return Some(network) };
    match v6.addr().to_ipv4_mapped().zip(v6.prefix_len().checked_sub(96)) {
        Some((v4, prefix)) => Ipv4Net::new(v4, prefix).ok().map(IpNet::V4),
        None => Some(network),
    }
}
