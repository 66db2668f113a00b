//! Client certificates: whom a listener trusts, and whether an open connection is still trusted.

mod authority;
mod failures;
mod names;
mod proof;
mod tickets;
mod trust;

pub(super) use failures::is_missing;
pub(crate) use names::read_cert;
pub(crate) use proof::{Proof, Validity};
pub(super) use trust::{ClientTrust, Trusts};
