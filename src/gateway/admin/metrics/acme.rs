//! The certificates of `tls = "acme"`. They may live for days only, so they are not among those
//! from files, whose alert gives two weeks' notice.

use super::text::{Family, Page};
use crate::gateway::tls::{CertificateStatus, Managed};

pub(super) fn write(page: &mut Page, managed: &Managed) {
    let all = managed.statuses();
    let each = |family: Family, value: fn(&CertificateStatus) -> u64| {
        family.by("host", all.iter().map(|(host, status)| (&**host, value(status))));
    };
    let help = "When the certificate ends, or 0 without one.";
    each(page.gauge("sluicegate_acme_expiry_timestamp_seconds", help), |it| {
        it.expires.unwrap_or(0)
    });
    let help = "When the certificate is due for renewal, or 0 without one.";
    each(page.gauge("sluicegate_acme_renewal_timestamp_seconds", help), |it| {
        it.renews.unwrap_or(0)
    });
    let help = "Tries that have failed since the last certificate came.";
    each(page.gauge("sluicegate_acme_failures", help), |it| it.failures.into());
}
