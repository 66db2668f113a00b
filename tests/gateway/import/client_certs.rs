//! nginx and the gateway let the same certificates in, and tell the upstream the same of them.

use rcgen::{DnType, DnValue};

use super::pair::{Pair, Side, fixture};
use crate::proxy::kit::pki::{Ca, named};
use crate::proxy::kit::run;
use crate::support::*;

#[tokio::test]
#[ignore = "needs nginx and curl"]
async fn client_certificates_are_treated_alike() {
    let (folder, partners, staff) = (Folder::new(), Ca::named("Partners"), Ca::named("Staff"));
    let mut billing = named("");
    billing.distinguished_name.remove(DnType::CommonName);
    for (kind, value) in [
        (DnType::OrganizationName, DnValue::from("#Müller \\ Söhne")),
        (DnType::OrganizationalUnitName, "Billing".into()),
        (DnType::CustomDnType(vec![1, 2, 840, 113_549, 1, 9, 1]), "a@x.test".into()),
        (DnType::CustomDnType(vec![1, 3, 6, 1, 4, 1, 99_999, 1]), "private".into()),
        (DnType::LocalityName, DnValue::BmpString("Köln".try_into().unwrap())),
        (DnType::CommonName, "Odd, \"one\" + <two>;\r\n ".into()),
    ] {
        billing.distinguished_name.push(kind, value);
    }
    billing.serial_number = Some(0x80_01.into());
    let (revoked, team) = (partners.sign(named("gone")), staff.intermediate("Team"));
    let (server, mut expired) = (staff.issue(&["server.test"]), named("old"));
    expired.not_after = rcgen::date_time_ymd(2020, 1, 1);
    for (name, text) in [
        ("server.pem", server.cert),
        ("server.key", server.key),
        ("partners.pem", partners.pem()),
        ("partners.crl", partners.revoking(&[&revoked], 4000)),
        ("staff.pem", staff.pem()),
        ("acme", partners.sign(named("acme")).combined()),
        ("billing", partners.sign(billing).combined()),
        ("revoked", revoked.combined()),
        ("expired", partners.sign(expired).combined()),
        ("alice", staff.sign(named("alice")).combined()),
        ("deep", team.sign(named("deep")).combined()),
        ("deeper", team.intermediate("Group").sign(named("deeper")).combined()),
        ("stranger", Ca::new().sign(named("acme")).combined()),
    ] {
        folder.write(name, text);
    }
    let text = fixture("client_certs.conf").replace("PKI/", folder.path("").to_str().unwrap());
    let pair = Pair::start(&text).await;

    // What the upstream was told, if the request got there.
    let probe = async |side: Side, [cert, name, host, path]: [&str; 4]| {
        let (before, address) = (pair.api.count(), side.0[usize::from(name == "plain")]);
        let scheme = if name == "plain" { "http" } else { "https" };
        let (to, host) = (format!("::{address}"), format!("Host: {host}.test"));
        let url = format!("{scheme}://{name}.test{path}");
        let mut arguments = vec!["-sk", "--noproxy", "*", "--connect-to", &to, "-H", &host, &url];
        arguments.extend(["--cert", cert].into_iter().filter(|_| !cert.is_empty()));
        run(&folder, "curl", &arguments).await;
        (pair.api.count() > before).then(|| pair.api.last().headers["x-probe"].clone())
    };
    for (request, passes) in [
        (["", "www", "www", "/"], true),
        (["acme", "www", "www", "/"], true),
        (["acme", "partners", "partners", "/"], true),
        (["", "partners", "partners", "/"], false),
        (["alice", "partners", "partners", "/"], false),
        (["stranger", "partners", "partners", "/"], false),
        (["revoked", "partners", "partners", "/"], false),
        (["expired", "partners", "partners", "/"], false),
        (["", "www", "partners", "/"], false),
        (["alice", "staff", "partners", "/"], false),
        (["", "plain", "partners", "/"], true),
        (["", "plain", "partners", "/billing"], false),
        (["acme", "partners", "partners", "/billing"], false),
        (["billing", "partners", "partners", "/billing"], true),
        (["acme", "partners", "partners", "/once"], true),
        (["acme", "partners", "partners", "/once"], false),
        (["billing", "partners", "partners", "/once"], true),
        (["", "staff", "staff", "/"], true),
        (["", "staff", "staff", "/admin"], false),
        (["alice", "staff", "staff", "/admin"], true),
        (["deep", "staff", "staff", "/admin"], true),
        (["deeper", "staff", "staff", "/admin"], false),
        (["acme", "staff", "staff", "/admin"], false),
        (["acme", "staff", "staff", "/"], false),
    ] {
        let expected = probe(pair.nginx, request).await;
        assert_eq!(expected.is_some(), passes, "nginx, {request:?}");
        assert_eq!(probe(pair.gateway, request).await, expected, "{request:?}");
    }
}
