//! The networks that have sent the most of late, whatever the limits count by.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use parking_lot::Mutex;

use super::heaviest::{self, Heavy, Label, Sketch};
use crate::gateway::counters::PerThread;
use crate::limit::{Key, Nanos};
use crate::policy::{IPV4_NETWORK, IPV6_NETWORK};

const IPV4: u64 = 1 << IPV6_NETWORK;
const IPV6: u64 = 2 << IPV6_NETWORK;
const IPV4_HOST: u8 = 32 - IPV4_NETWORK;
const IPV6_HOST: u8 = 128 - IPV6_NETWORK;

/// A network's prefix, with a bit above it for its family.
#[derive(Clone, Copy)]
pub(super) struct Network(u64);

impl Network {
    pub(super) fn of(address: IpAddr) -> Self {
        Self(match address.to_canonical() {
            IpAddr::V4(address) => IPV4 | u64::from(address.to_bits() >> IPV4_HOST),
            IpAddr::V6(address) => IPV6 | (address.to_bits() >> IPV6_HOST) as u64,
        })
    }

    fn label(self) -> Label {
        let text = if self.0 & IPV4 != 0 {
            format!("{}/{IPV4_NETWORK}", Ipv4Addr::from_bits((self.0 as u32) << IPV4_HOST))
        } else {
            format!("{}/{IPV6_NETWORK}", Ipv6Addr::from_bits(u128::from(self.0) << IPV6_HOST))
        };
        Label { text, ..Label::default() }
    }
}

pub(crate) struct Networks {
    sketches: PerThread<Mutex<Sketch>>,
    /// Odd, so that no two networks get one key, and random, so that none can choose its set.
    multiplier: u64,
}

impl Default for Networks {
    fn default() -> Self {
        Self { sketches: PerThread::default(), multiplier: fastrand::u64(..) | 1 }
    }
}

impl Networks {
    pub(super) fn count(&self, network: Network, is_refused: bool, now: Nanos) {
        // A product's top bits are its best, and the sketch picks a set by those from 32 up.
        let key = Key::from_bits(network.0.wrapping_mul(self.multiplier).rotate_right(27));
        self.sketches.mine().lock().count(key, is_refused, now, || network.label());
    }

    /// The heaviest first.
    pub(crate) fn heaviest(&self, now: Nanos) -> Vec<Heavy> {
        heaviest::ranked(|all| self.sketches.all().for_each(|lane| lane.lock().add_to(all, now)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_network_stands_out_though_each_of_its_addresses_is_seen_once() {
        let networks = Networks { multiplier: 0x9e37_79b9_7f4a_7c15, ..Networks::default() };
        let mut random = fastrand::Rng::with_seed(1);
        for sent in 0..200_000 {
            let address = match sent % 50 {
                0 | 1 => IpAddr::from([198, 51, 100, random.u8(..)]),
                2 => Ipv6Addr::from_bits(0x2001_0db8_0007 << 80 | random.u128(..1 << 80)).into(),
                _ => Ipv4Addr::from_bits(random.u32(..)).into(),
            };
            networks.count(Network::of(address), false, 0);
        }
        let all = networks.heaviest(0);
        let first: Vec<_> = all[..2].iter().map(|one| &*one.label.text).collect();
        assert_eq!(first, ["198.51.100.0/24", "2001:db8:7::/48"]);
        assert!(all[0].requests > 7000 && all[1].requests > 3000 && all[2].requests < 5);
    }
}
