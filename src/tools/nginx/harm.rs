//! What would go wrong in a switch.

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Harm {
    Unread,
    Refuses,
    Fails,
    Files,
    Unreachable,
    Certificates,
    Limits,
    Features,
}

impl Harm {
    pub(super) fn heading(self) -> &'static str {
        match self {
            Self::Unread => "Part of the configuration was not read",
            Self::Refuses => "Requests that nginx serves would get 403",
            Self::Fails => "Requests that nginx passes on would get 501 or 502",
            Self::Files => "The gateway serves no files",
            Self::Unreachable => "Some clients would not reach their server",
            Self::Certificates => "Certificates would be missing or would expire",
            Self::Limits => "Limits would count other clients together",
            Self::Features => "nginx does work that the gateway does not",
        }
    }
}
