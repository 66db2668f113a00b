//! Arithmetic on sets of addresses, which turns ordered rules into plain lists.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Subnets, Ipv6Subnets};

use super::toml::Value;

/// The first and the last address.
type Span = (u128, u128);
const LAST: [u128; 2] = [u32::MAX as u128, u128::MAX];

/// Sorted spans with gaps between them, for IPv4 and for IPv6.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Addresses([Vec<Span>; 2]);

impl Addresses {
    pub(super) fn all() -> Self {
        Self::default().others()
    }

    pub(super) fn of(networks: impl IntoIterator<Item = IpNet>) -> Self {
        Self::spanning(networks.into_iter().map(|network| (network.network(), network.broadcast())))
    }

    pub(super) fn spanning(ranges: impl IntoIterator<Item = (IpAddr, IpAddr)>) -> Self {
        let mut families = [Vec::new(), Vec::new()];
        for range in ranges.into_iter().filter(|(first, last)| first <= last) {
            match range {
                (IpAddr::V4(first), IpAddr::V4(last)) => {
                    families[0].push((first.to_bits().into(), last.to_bits().into()));
                }
                (IpAddr::V6(first), IpAddr::V6(last)) => {
                    families[1].push((first.to_bits(), last.to_bits()));
                }
                _ => {}
            }
        }
        Self(families.map(merged))
    }

    pub(super) fn others(&self) -> Self {
        Self([0, 1].map(|family| {
            let (mut gaps, mut next) = (Vec::new(), Some(0));
            for (first, last) in &self.0[family] {
                gaps.extend(next.filter(|next| next < first).map(|next| (next, first - 1)));
                next = (*last < LAST[family]).then(|| last + 1);
            }
            gaps.extend(next.map(|next| (next, LAST[family])));
            gaps
        }))
    }

    pub(super) fn or(&self, other: &Self) -> Self {
        Self([0, 1].map(|family| merged([&self.0[family][..], &other.0[family]].concat())))
    }

    pub(super) fn without(&self, other: &Self) -> Self {
        self.others().or(other).others()
    }

    pub(super) fn and(&self, other: &Self) -> Self {
        self.without(&other.others())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.iter().all(Vec::is_empty)
    }

    pub(super) fn networks(&self) -> Vec<IpNet> {
        let v4 = |bits: u128| Ipv4Addr::from_bits(bits as u32);
        let v6 = Ipv6Addr::from_bits;
        let old = self.0[0].iter().flat_map(|(from, to)| Ipv4Subnets::new(v4(*from), v4(*to), 0));
        let new = self.0[1].iter().flat_map(|(from, to)| Ipv6Subnets::new(v6(*from), v6(*to), 0));
        old.map(IpNet::V4).chain(new.map(IpNet::V6)).collect()
    }

    pub(super) fn to_toml(&self) -> Value {
        let written = |network: IpNet| match network.prefix_len() == network.max_prefix_len() {
            true => Value::Text(network.addr().to_string()),
            false => Value::Text(network.to_string()),
        };
        Value::List(self.networks().into_iter().map(written).collect())
    }
}

fn merged(mut spans: Vec<Span>) -> Vec<Span> {
    spans.sort();
    spans.dedup_by(|(first, last), (_, kept_last)| {
        let touches = *first <= kept_last.saturating_add(1);
        if touches {
            *kept_last = (*kept_last).max(*last);
        }
        touches
    });
    spans
}
