//! The kinds of traffic.

use std::fmt;

use crate::Result;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Protocol {
    Plain,
    Tls,
    /// Over TLS.
    Http2,
}

#[derive(Clone, Copy)]
pub(crate) struct Workload {
    pub(crate) protocol: Protocol,
    pub(crate) is_refused: bool,
}

impl Workload {
    /// With no filters, all of them.
    pub(crate) fn matching(filters: &[String]) -> Result<Vec<Self>> {
        let all = [Protocol::Plain, Protocol::Tls, Protocol::Http2]
            .map(|protocol| [false, true].map(|is_refused| Self { protocol, is_refused }))
            .concat();
        let matches = |workload: &Self, filter: &String| workload.to_string().contains(filter);
        if let Some(odd) = filters.iter().find(|filter| !all.iter().any(|w| matches(w, filter))) {
            let names: Vec<_> = all.iter().map(Self::to_string).collect();
            return Err(format!("no workload matches `{odd}`; try {}", names.join(", ")).into());
        }
        let is_wanted = |w: &Self| filters.is_empty() || filters.iter().any(|f| matches(w, f));
        Ok(all.into_iter().filter(is_wanted).collect())
    }

    pub(crate) fn uses_tls(self) -> bool {
        self.protocol != Protocol::Plain
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let protocol = match self.protocol {
            Protocol::Plain => "plain",
            Protocol::Tls => "tls",
            Protocol::Http2 => "h2",
        };
        write!(formatter, "{protocol}-{}", if self.is_refused { "refused" } else { "forwarded" })
    }
}
