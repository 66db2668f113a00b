//! `[shield]`.

use std::net::{IpAddr, Ipv6Addr};

use super::forms::{Flag, Number, PerPeriod};
use super::reader::{Table, Value};
use super::setting::section;
use crate::limit::{Period, Quota, Unit};

section!(SHIELD {
    pace_refusals: Flag = true => "Once an address has had 100 refusals within a second, its refusals are [delayed](floods.md#pacing) for as long as it keeps retrying too early.";
    pace_handshakes: Flag = true => "An address that abandons 100 TLS handshakes within a second gets no more than 100 a second while it goes on.";
    connections_per_ip: Number<usize>(1, 100_000_000), by_default("4,096 for each 256 MiB of `max_buffered`") => "The most connections that one address may have open. At the default, [an unused one makes room](floods.md#connections) for a new one.";
    connection_rate: PerPeriod => "New connections for each address, such as `50/s`, counted before TLS.";
    ipv6_prefix: Number<u32>(1, 128) = 64 => "How many bits of an IPv6 address name one client.";
});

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

pub(super) fn read(table: &Table) -> Shield {
    let read_quota = |value: Value| match value.rate(Unit::Requests)? {
        rate if rate.period == Period::Month => value
            .reject("connections cannot be counted by the month", "write a rate such as `50/s`"),
        rate => Some(Quota::new(rate, rate.count)),
    };
    Shield {
        pace_refusals: table.value(&SHIELD.pace_refusals),
        pace_handshakes: table.value(&SHIELD.pace_handshakes),
        connections_per_ip: table.read(&SHIELD.connections_per_ip),
        connection_rate: table.get(&SHIELD.connection_rate).and_then(read_quota),
        ipv6_prefix: table.value(&SHIELD.ipv6_prefix),
    }
}
