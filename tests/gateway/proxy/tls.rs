//! Listeners with TLS, and their certificates.

use std::os::unix::fs::symlink;

use rustls::crypto::aws_lc_rs::kx_group::{SECP256R1, SECP384R1, X25519, X25519MLKEM768};
use rustls::version::{TLS12, TLS13};
use rustls::{HandshakeKind, ProtocolVersion};
use tokio::net::TcpStream;

use super::kit::http2::{Client, request};
use super::kit::pki::{Ca, Pair, get, presented};
use super::kit::*;
use crate::support::*;

const APART: &str = "[{ cert = 'a.pem', key = 'a.key' }]";

fn secure(api: &Api, tls: &str) -> String {
    config(&[&api.url], &format!("listeners = [{{ address = '127.0.0.1:0', tls = {tls} }}]"))
}

fn folder_with(api: &Api, pair: &Pair) -> Folder {
    let folder = Folder::with_config(&secure(api, APART));
    folder.write("a.pem", &pair.cert);
    folder.write("a.key", &pair.key);
    folder
}

#[tokio::test]
async fn both_versions_of_tls_carry_both_versions_of_http() {
    let (ca, api) = (Ca::new(), Api::start().await);
    let gateway = Gateway::start_in(&folder_with(&api, &ca.issue(&["a.test"]))).await;
    for (tls, version) in [(&TLS12, ProtocolVersion::TLSv1_2), (&TLS13, ProtocolVersion::TLSv1_3)] {
        for alpn in ["", "http/1.1"] {
            let mut stream = ca.client(tls, alpn).connect(gateway.address, "a.test").await;
            assert_eq!(stream.get_ref().1.protocol_version(), Some(version));
            assert!(get(&mut stream).await.ends_with("\r\n\r\nok"));
        }
        let stream = ca.client(tls, "http/1.1 h2").connect(gateway.address, "a.test").await;
        assert_eq!(Client::over(stream).await.call(request("GET", "/")).await.body, "ok");
    }
    assert!(api.seen().iter().all(|seen| seen.headers["x-forwarded-proto"] == "https"));
}

#[tokio::test]
async fn a_client_gets_the_key_exchange_that_it_prefers_in_one_round_trip() {
    let (ca, api) = (Ca::new(), Api::start().await);
    let gateway = Gateway::start_in(&folder_with(&api, &ca.issue(&["a.test"]))).await;
    for (groups, version, expected) in [
        (vec![X25519, SECP256R1, SECP384R1], &TLS13, X25519),
        (vec![X25519, SECP256R1, SECP384R1], &TLS12, X25519),
        (vec![SECP256R1, SECP384R1, X25519], &TLS13, SECP256R1),
        (vec![SECP384R1, X25519], &TLS13, SECP384R1),
        (vec![SECP384R1], &TLS12, SECP384R1),
        (vec![X25519MLKEM768, X25519, SECP384R1], &TLS13, X25519MLKEM768),
        (vec![X25519MLKEM768, SECP384R1], &TLS13, X25519MLKEM768),
    ] {
        let client = ca.client_offering(groups, version, "");
        let stream = client.connect(gateway.address, "a.test").await;
        let session = stream.get_ref().1;
        assert_eq!(session.negotiated_key_exchange_group().unwrap().name(), expected.name());
        assert_eq!(session.handshake_kind(), Some(HandshakeKind::Full));
    }
}

#[tokio::test]
async fn sni_picks_the_exact_name_then_a_wildcard_then_the_first() {
    let (ca, api) = (Ca::new(), Api::start().await);
    let names: [&[&str]; 3] = [&["127.0.0.1", "a.b.x.test"], &["*.x.test"], &["api.x.test"]];
    let pairs = names.map(|names| ca.issue(names));
    let folder =
        Folder::with_config(&secure(&api, "[{ cert = '0' }, { cert = '1' }, { cert = '2' }]"));
    (0..3).for_each(|n| folder.write(&n.to_string(), pairs[n].combined()));
    let gateway = Gateway::start_in(&folder).await;
    for (name, n) in [("API.x.test", 2), ("www.x.test", 1), ("a.b.x.test", 0), ("127.0.0.1", 0)] {
        let stream = ca.client(&TLS13, "").connect(gateway.address, name).await;
        assert!(presented(&stream) == pairs[n].der(), "{name}");
    }
    let stream = TcpStream::connect(gateway.address).await.unwrap();
    let error = ca.client(&TLS13, "").over(stream, "c.d.x.test").await.unwrap_err();
    assert!(error.to_string().contains("a.b.x.test"), "{error}");
}

#[tokio::test]
async fn sessions_resume_even_after_a_reload() {
    let (ca, api) = (Ca::new(), Api::start().await);
    let gateway = Gateway::start_in(&folder_with(&api, &ca.issue(&["a.test"]))).await;
    for version in [&TLS12, &TLS13] {
        let client = ca.client(version, "");
        let resumes = async || {
            let mut stream = client.connect(gateway.address, "a.test").await;
            get(&mut stream).await;
            stream.get_ref().1.handshake_kind() == Some(HandshakeKind::Resumed)
        };
        assert_eq!((resumes().await, resumes().await), (false, true));
        assert!(gateway.reload(&secure(&api, APART)).await);
        assert!(resumes().await);
    }
}

#[tokio::test]
async fn plain_http_on_a_tls_listener_harms_nobody() {
    let (ca, api) = (Ca::new(), Api::start().await);
    let gateway = Gateway::start_in(&folder_with(&api, &ca.issue(&["a.test"]))).await;
    assert!(!gateway.get("/").begin().await.rest().await.contains("200"));
    get(&mut ca.client(&TLS13, "").connect(gateway.address, "a.test").await).await;
    assert_eq!(api.count(), 1);
}

#[tokio::test]
#[ignore = "needs curl"]
async fn a_self_signed_listener_serves_curl_on_both_protocols() {
    let api = Api::start().await;
    let gateway = Gateway::start(&secure(&api, "'self-signed'")).await;
    let url = format!("https://{}/", gateway.address);
    for (flag, expected) in [("--http1.1", "ok 1.1"), ("--http2", "ok 2")] {
        let arguments = ["-sSk", "--noproxy", "*", flag, "-w", " %{http_version}", &url];
        let output = run(&gateway.folder, "curl", &arguments).await;
        assert_eq!(output.stdout, expected.as_bytes(), "{output:?}");
    }
}

async fn openssl(folder: &Folder, line: &str) {
    let output = run(folder, "openssl", &line.split(' ').collect::<Vec<_>>()).await;
    assert!(output.status.success(), "{output:?}");
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn keys_load_in_every_format_combined_or_apart_and_with_crlf() {
    let (ca, api, scratch) = (Ca::new(), Api::start().await, Folder::new());
    let read = |name| std::fs::read_to_string(scratch.path(name)).unwrap();
    for (label, command) in [
        ("BEGIN RSA PRIVATE", "genrsa -traditional -out key 2048"),
        ("BEGIN EC PRIVATE", "ecparam -genkey -name prime256v1 -out key"),
        ("BEGIN PRIVATE", "genpkey -algorithm ed25519 -out key"),
    ] {
        openssl(&scratch, command).await;
        openssl(&scratch, "pkey -in key -out pkcs8").await;
        let pair = ca.issue_for(&["a.test"], &rcgen::KeyPair::from_pem(&read("pkcs8")).unwrap());
        let (key, chain) = (read("key"), pair.cert.clone() + &ca.pem());
        assert!(key.contains(label));
        let together = "[{ cert = 'a.pem' }]";
        let layouts = [
            (APART, chain.clone()),
            (together, chain.clone() + &key),
            (together, key.clone() + &chain),
        ];
        for ((tls, first), end) in layouts.iter().flat_map(|one| [(one, "\n"), (one, "\r\n")]) {
            let folder = Folder::with_config(&secure(&api, tls));
            folder.write("a.pem", first.replace('\n', end));
            folder.write("a.key", key.replace('\n', end));
            let gateway = Gateway::start_in(&folder).await;
            let stream = ca.client(&TLS13, "").connect(gateway.address, "a.test").await;
            assert!(presented(&stream) == pair.der(), "{label}");
        }
    }
}

fn assert_refused(folder: &Folder, words: &[&str]) {
    for command in ["check", "run"] {
        let Finished { code, stderr, .. } = folder.run(&[command]);
        assert!(code == 1 && words.iter().all(|word| stderr.contains(word)), "{stderr}");
    }
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn an_encrypted_key_is_named_with_the_cure() {
    let (pair, api) = (Ca::new().issue(&["a.test"]), Api::start().await);
    let folder = folder_with(&api, &pair);
    folder.write("plain", &pair.key);
    for format in ["", " -traditional"] {
        openssl(&folder, &format!("pkey -in plain -aes128 -passout pass:word -out a.key{format}"))
            .await;
        assert_refused(&folder, &["a.key is encrypted", "openssl pkey"]);
    }
}

#[tokio::test]
async fn a_mismatched_or_damaged_pair_is_named_with_the_cure() {
    let (ca, api) = (Ca::new(), Api::start().await);
    let pair = ca.issue(&["a.test"]);
    let folder = folder_with(&api, &pair);
    folder.write("a.key", ca.issue(&["a.test"]).key);
    assert_refused(&folder, &["a.key does not match", "a.pem", "use the key that"]);
    folder.write("a.key", &pair.key[..100]);
    assert_refused(&folder, &["a.key holds no whole private key", "BEGIN PRIVATE KEY"]);
    folder.write("a.pem", &pair.cert[..100]);
    assert_refused(&folder, &["a.pem holds no whole certificate", "BEGIN CERTIFICATE"]);
}

#[tokio::test]
async fn certificates_renew_by_a_swapped_symlink_and_a_half_written_pair_keeps_the_old() {
    let (ca, api) = (Ca::new(), Api::start().await);
    let folder = Folder::with_config(&secure(&api, APART));
    let publish = |version: &str| {
        let pair = ca.issue(&["a.test"]);
        std::fs::create_dir(folder.path(version)).unwrap();
        folder.write(&format!("{version}/a.pem"), &pair.cert);
        folder.write(&format!("{version}/a.key"), &pair.key);
        symlink(version, folder.path("..next")).unwrap();
        std::fs::rename(folder.path("..next"), folder.path("..data")).unwrap();
        pair.der()
    };
    let mut expected = publish("first");
    for name in ["a.pem", "a.key"] {
        symlink(format!("..data/{name}"), folder.path(name)).unwrap();
    }
    let gateway = Gateway::start_in(&folder).await;
    let served =
        async || presented(&ca.client(&TLS13, "").connect(gateway.address, "a.test").await);
    for version in ["second", "third"] {
        expected = publish(version);
        eventually("the new certificate is served", async || served().await == expected).await;
    }
    let complaints = || gateway.log().matches("keeping the certificate in use").count();
    let before = complaints();
    folder.write("a.pem", ca.issue(&["a.test"]).cert);
    eventually("the pair is passed over", async || complaints() > before).await;
    assert!(served().await == expected);
}
