//! An upstream whose own certificate is named in `ca`.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair, date_time_ymd};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};

use super::kit::pki::Pair;
use super::kit::*;
use crate::support::*;

/// As `openssl req -x509` makes it.
fn made(common_name: &str, names: &[&str], (from, until): (i32, i32)) -> Pair {
    let names: Vec<String> = names.iter().map(|name| name.to_string()).collect();
    let (mut params, key) = (CertificateParams::new(names).unwrap(), KeyPair::generate().unwrap());
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, common_name);
    (params.not_before, params.not_after) = (date_time_ymd(from, 1, 1), date_time_ymd(until, 1, 1));
    Pair { cert: params.self_signed(&key).unwrap().pem(), key: key.serialize_pem() }
}

/// With a complaint, the request must fail and the log must say so.
async fn assert_verdict(served: &Pair, ca: &str, complaint: Option<&str>) {
    let key = PrivateKeyDer::from_pem_slice(served.key.as_bytes()).unwrap();
    let tls = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![served.der()], key)
        .unwrap();
    let (api, port) = (Api::start().await, Port::new());
    let _server = port.serve(&api, Some(Arc::new(tls).into()));
    let settings = "upstreams.api.ca = 'ca.pem'\nupstreams.api.server_name = 'api.test'";
    let folder = Folder::with_config(&config(&[&format!("https://{}", port.address)], settings));
    folder.write("ca.pem", ca);
    let gateway = Gateway::start_in(&folder).await;
    assert_eq!(gateway.get("/").await.status, if complaint.is_some() { 502 } else { 200 });
    gateway.wait_for_log(complaint.unwrap_or_default()).await;
}

#[tokio::test]
async fn it_is_taken_under_its_own_name_and_within_its_dates() {
    let now = (2000, 3000);
    for (pair, complaint) in [
        (made("a", &["api.test"], now), None),
        (made("API.test", &[], now), None),
        (made("api.test", &["other.test"], now), Some("set `server_name`")),
        (made("api.test", &["192.0.2.1"], now), Some("set `server_name`")),
        (made("api.test.other", &[], now), Some("subjectAltName")),
        (made("api.test", &["api.test"], (2000, 2001)), Some("expired")),
        (made("api.test", &[], (2999, 3000)), Some("not valid yet")),
    ] {
        assert_verdict(&pair, &pair.cert, complaint).await;
    }
    let [served, other] = [(); 2].map(|()| made("api.test", &["api.test"], now));
    assert_verdict(&served, &other.cert, Some("name that certificate in `ca`")).await;
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn one_from_openssl_is_taken() {
    let command = "req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj";
    for rest in ["/O=a/CN=api.test", "/CN=a -addext subjectAltName=DNS:api.test"] {
        let (folder, arguments) = (Folder::new(), format!("{command} {rest}"));
        run(&folder, "openssl", &arguments.split(' ').collect::<Vec<_>>()).await;
        let [cert, key] =
            ["cert", "key"].map(|it| std::fs::read_to_string(folder.path(it)).unwrap());
        assert_verdict(&Pair { cert: cert.clone(), key }, &cert, None).await;
    }
}
