//! Sets of networks.

use std::net::IpAddr;

use ipnet::IpNet;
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
