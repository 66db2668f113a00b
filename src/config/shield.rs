//! `[shield]`.

use std::net::{IpAddr, Ipv6Addr};

use super::reader::{Table, Value};
use crate::limit::{Period, Quota};

#[derive(Clone, Copy)]
pub(crate) struct Shield {
    pub(crate) pace_refusals: bool,
    pub(crate) pace_handshakes: bool,
    pub(crate) connections_per_ip: Option<usize>,
    pub(crate) connection_rate: Option<Quota>,
    ipv6_prefix: u32,
}

impl Shield {
    /// One customer has a whole IPv6 prefix, as another has one IPv4 address.
    pub(crate) fn network_of(&self, address: IpAddr) -> IpAddr {
        match address.to_canonical() {
            IpAddr::V6(address) => {
                let mask = u128::MAX.unbounded_shl(128 - self.ipv6_prefix);
                Ipv6Addr::from_bits(address.to_bits() & mask).into()
            }
            address => address,
        }
    }
}

pub(super) fn read(root: &Table) -> Shield {
    let table = root.get("shield").and_then(Value::table);
    let get = |name| table.as_ref()?.get(name);
    let read_quota = |value: Value| match value.rate()? {
        rate if rate.period == Period::Month => value
            .reject("connections cannot be counted by the month", "write a rate such as `50/s`"),
        rate => Some(Quota::new(rate, rate.count)),
    };
    Shield {
        pace_refusals: get("pace_refusals").and_then(Value::flag).unwrap_or(true),
        pace_handshakes: get("pace_handshakes").and_then(Value::flag).unwrap_or(true),
        connections_per_ip: get("connections_per_ip").and_then(|n| n.number(1..=100_000_000)),
        connection_rate: get("connection_rate").and_then(read_quota),
        ipv6_prefix: get("ipv6_prefix").and_then(|bits| bits.number(1..=128)).unwrap_or(64),
    }
}
