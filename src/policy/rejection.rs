//! Why a request is turned away before any limit counts it.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rejection {
    Malformed(&'static str),
    /// A limit needs a field of the body, which is in a form that is not read.
    Unsupported(&'static str),
    NoRoute,
    Forbidden,
    /// What its route finds wrong with its client certificate.
    ClientCert(&'static str),
    BodyTooLarge,
    /// The limit with this id requires a key that the request lacks.
    MissingKey(usize),
}
