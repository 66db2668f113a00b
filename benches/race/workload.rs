//! The kinds of traffic.

use std::fmt;

use crate::dial::Protocol;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Work {
    Forwarded,
    Refused,
    Large,
    /// One forwarded request on each connection.
    Handshake {
        is_resumed: bool,
    },
    /// Forwarded, at half of full load.
    Latency,
}

#[derive(Clone, Copy)]
pub(crate) struct Workload {
    pub(crate) protocol: Protocol,
    pub(crate) work: Work,
}

impl Workload {
    pub(crate) fn all() -> Vec<Self> {
        let each = |work| {
            [Protocol::Plain, Protocol::Tls, Protocol::Http2]
                .map(|protocol| Self { protocol, work })
        };
        let handshakes = [false, true].map(|is_resumed| Self {
            protocol: Protocol::Tls,
            work: Work::Handshake { is_resumed },
        });
        let requests = [Work::Forwarded, Work::Refused, Work::Large].map(each).concat();
        [&requests[..], &handshakes, &each(Work::Latency)[..2]].concat()
    }

    pub(crate) fn uses_tls(self) -> bool {
        self.protocol != Protocol::Plain
    }

    pub(crate) fn is_refused(self) -> bool {
        self.work == Work::Refused
    }

    /// For readers. `Display` gives the name for filters.
    pub(crate) fn title(self) -> String {
        let protocol = match self.protocol {
            Protocol::Plain => "Plain",
            Protocol::Tls => "TLS",
            Protocol::Http2 => "HTTP/2",
        };
        let work = match self.work {
            Work::Forwarded => "forwarded",
            Work::Refused => "refused",
            Work::Large => "1 MB responses",
            Work::Handshake { is_resumed: false } => "new connections",
            Work::Handshake { is_resumed: true } => "resumed connections",
            Work::Latency => "p99 at half load",
        };
        format!("{protocol}, {work}")
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let protocol = match self.protocol {
            Protocol::Plain => "plain",
            Protocol::Tls => "tls",
            Protocol::Http2 => "h2",
        };
        let work = match self.work {
            Work::Forwarded => "forwarded",
            Work::Refused => "refused",
            Work::Large => "large",
            Work::Handshake { is_resumed: false } => "handshake-full",
            Work::Handshake { is_resumed: true } => "handshake-resumed",
            Work::Latency => "latency",
        };
        write!(formatter, "{protocol}-{work}")
    }
}
